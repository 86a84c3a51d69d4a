/* The weight gradient on Hopper, as a product for kernels/conv_wgmma.cu. Its rows are the filters, its
 * columns the taps with their channels, and its terms the output pixels. Both operands lie transposed. */
#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/families/conv_wgmma_operands.h"
#include "cuda/gpu.h"
#include "cuda/runs.h"

/* No load straddles two taps, and it has at least this many columns. */
enum { LEAST_BLOCK_COLUMNS = 32, ALIGNED_CHANNELS = 8 };

static int64_t taps_of(const wk_conv_geometry *conv)
{
    return conv->depth.filter * conv->height.filter * conv->width.filter;
}

/* Gives the tensor as the kernel will find it. */
static wk_tensor channels_last(const wk_tensor *tensor, bool is_fit, bool *repacked, wk_repack_job *job)
{
    *repacked = !is_fit;
    *job = wk_wgmma_padded_copy(tensor);
    return is_fit ? *tensor : job->to;
}

/* Turns dw, or its addend, into a row for each filter. False unless the taps follow one another as the
 * columns do. */
static bool join_taps(wk_tensor *dw, int64_t tap_columns, int64_t columns)
{
    const wk_tensor given = *dw;
    wk_tensor joined = given;
    for (int axis = 0; axis < WK_CONV_RANK; axis++)
        wk_tensor_set_axis(dw, axis, 1, 0);
    wk_tensor_set_axis(dw, WK_AXIS_CHANNEL, columns, 1);
    wk_tensor_set_axis(dw, WK_AXIS_WIDTH, given.shape[0], given.strides[0]);
    return given.shape[WK_AXIS_CHANNEL] == tap_columns && given.strides[WK_AXIS_CHANNEL] == 1 &&
           wk_join_pixels(&joined) &&
           (columns == tap_columns || joined.strides[WK_AXIS_WIDTH] == tap_columns);
}

bool wk_wgmma_arrange_gradient(const wk_problem *problem, wk_wgmma_operands *operands)
{
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    const int64_t filters = problem->conv.k, pixels = wk_tensor_elements(dy) / filters;
    operands->filter.form = FILTER_WINDOWS;
    operands->filter_bytes = (double)(problem->conv.n * problem->conv.c) * wk_pixels_read(&problem->conv) *
                             wk_dtype_bits(x->dtype) / 8;
    operands->layer = *problem;
    operands->images = channels_last(x, wk_fits_copy_engine(x), &operands->w.repacked, &operands->w.job);
    operands->tap_columns = wk_round_up(problem->conv.c, LEAST_BLOCK_COLUMNS);

    wk_problem *product = &operands->problem;
    const int64_t columns = taps_of(&problem->conv) * operands->tap_columns;
    const wk_tensor rows =
        channels_last(dy, wk_reach_of(dy) == WK_REACH_MATRIX, &operands->x.repacked, &operands->x.job);
    product->operand[WK_X] = (wk_tensor){
        dy->dtype,
        WK_CONV_RANK,
        {1, pixels, 1, 1, filters},
        {[WK_AXIS_CHANNEL] = pixels > 1 ? wk_pixel_stride(&rows) : ALIGNED_CHANNELS, [WK_AXIS_WIDTH] = 1},
        WK_USEFUL_ALIGNMENT};
    product->op = WK_OP_CONV_FORWARD;
    product->conv = wk_pointwise_geometry(1, pixels, columns);
    product->conv.width.in = product->conv.width.out = filters;
    operands->must_meet_in_memory = !join_taps(&product->operand[WK_Y], operands->tap_columns, columns);
    if (wk_problem_has(problem, WK_ADDEND) &&
        !join_taps(&product->operand[WK_ADDEND], operands->tap_columns, columns))
        operands->must_meet_in_memory = true;
    return wk_fits_im2col(&problem->conv) && wk_has_strips(&product->operand[WK_X]);
}

wk_problem wk_gradient_as_output(const wk_problem *problem)
{
    wk_problem result = *problem;
    result.conv.n = problem->conv.k;
    result.conv.k = problem->conv.c;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++)
        WK_CONV_AXIS(&result.conv, axis)->out = WK_CONV_AXIS(&problem->conv, axis)->filter;
    return result;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    if (problem->compute_capability != 90 || device->info.compute_capability != 90)
        return "needs compute capability 9.0";
    if ((wk_dtype_bits(x->dtype) != 16 && (x->dtype != WK_F32 || problem->math != WK_MATH_TF32)) ||
        conv->groups > 1)
        return "needs f16, bf16 or tf32, and one group";
    if (wk_max(wk_tensor_elements(x) / conv->c, wk_tensor_elements(&problem->operand[WK_W]) / conv->k) >
            WK_WGMMA_MAX_INDEX / 4 ||
        wk_tensor_elements(&problem->operand[WK_Y]) / conv->c >
            WK_WGMMA_MAX_INDEX / 2 / wk_round_up(conv->c, LEAST_BLOCK_COLUMNS))
        return "needs fewer than 2^29 pixels and 2^30 weights";
    wk_wgmma_operands operands;
    if (!wk_wgmma_arrange(problem, WK_AS_STRIPS, &operands) &&
        !wk_wgmma_arrange(problem, WK_AS_WINDOWS, &operands))
        return "needs strides of at most 8, and the padding and the dilated filter to reach at most 128 "
               "pixels (16 in 3D)";
    return NULL;
}

const wk_family wk_weight_gradient_wgmma = {
    .name = "weight_gradient_wgmma",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .knobs = wk_wgmma_knobs,
    .supports = supports,
    .candidates = wk_wgmma_candidates,
    .specialise = wk_wgmma_specialise,
    .prepare = wk_wgmma_prepare,
    .run = wk_wgmma_run,
};
