/* An arranged convolution as the matrix product that the wgmma tier's search and model know. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "cuda/epilogue.h"
#include "cuda/families/conv_wgmma_operands.h"
#include "cuda/runs.h"

static void find_pixel_runs(const wk_problem *problem, wk_wgmma_product *product)
{
    wk_tensor y = problem->operand[WK_Y], addend = problem->operand[product->has_addend ? WK_ADDEND : WK_Y];
    wk_tensor line = y;
    if (y.dtype == WK_S4 || (wk_join_pixels(&line) ? line : y).strides[WK_AXIS_WIDTH] != 1)
        return;
    product->image_run = product->line_run = wk_output_run(problem, WK_AXIS_WIDTH, y.shape[WK_AXIS_WIDTH]);
    if (wk_join_pixels(&y) && wk_join_pixels(&addend))
        product->image_run = (int)wk_min(wk_run_along(&y, WK_AXIS_WIDTH, y.shape[WK_AXIS_WIDTH]),
                                         wk_run_along(&addend, WK_AXIS_WIDTH, y.shape[WK_AXIS_WIDTH]));
}

int64_t wk_wgmma_block_side(int loader, int axis)
{
    return loader == LOADER_PATCH                            ? PATCH_SIDE
           : loader == LOADER_STRIP && axis == WK_AXIS_WIDTH ? SLAB_ROWS
                                                             : 1;
}

static bool turns_windows(const wk_wgmma_operands *operands)
{
    return operands->filter.form == FILTER_WINDOWS && operands->images.dtype == WK_F32;
}

static int block_columns(const wk_wgmma_operands *operands)
{
    if (operands->filter.form == FILTER_WINDOWS)
        return operands->tap_columns % 64 == 0 && !turns_windows(operands) ? 64 : 32;
    return operands->filter.form == FILTER_TRANSPOSED ? 64 : 0;
}

wk_wgmma_product wk_wgmma_product_of(const wk_wgmma_operands *operands)
{
    const wk_problem *problem = &operands->problem;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *y = &problem->operand[WK_Y];
    const int bits = wk_dtype_bits(x->dtype);
    const int padding_loader = operands->loaders >> LOADER_STRIP & 1 ? LOADER_STRIP : LOADER_PATCH;
    const int64_t slabs =
        conv->n * conv->depth.out *
        wk_divide_up(conv->height.out, wk_wgmma_block_side(padding_loader, WK_AXIS_HEIGHT)) *
        wk_divide_up(conv->width.out, wk_wgmma_block_side(padding_loader, WK_AXIS_WIDTH));
    /* Folded pixels overlap. */
    const int64_t new_channels = conv->width.in > 1 && padding_loader != LOADER_STRIP
                                     ? wk_min(conv->c, x->strides[WK_AXIS_WIDTH])
                                     : conv->c;
    wk_wgmma_product product = {
        .rows = (int)(conv->n * conv->depth.out * conv->height.out * conv->width.out),
        .columns = (int)conv->k,
        .channels = (int)(conv->c / conv->groups),
        .taps = (int)(conv->depth.filter * conv->height.filter * conv->width.filter),
        .groups = (int)conv->groups,
        .x_bits = bits,
        .w_bits = (int)wk_max(bits, 8),
        .y_bits = wk_dtype_bits(y->dtype),
        .loaders =
            operands->loaders & ~((unsigned)(slabs * SLAB_ROWS > WK_WGMMA_MAX_INDEX) << padding_loader),
        .gather_bytes = operands->gather_bytes,
        .patch_taps = (int)(conv->height.filter * conv->width.filter),
        .slabs = (int)slabs,
        .patch_width = (int)wk_patch_side(&conv->width),
        .patch_height = (int)wk_patch_side(&conv->height),
        .promotes = wk_dtype_is_fp8(x->dtype) && problem->math != WK_MATH_FAST_ACCUMULATE,
        .filter_images = operands->has_filter_per_image ? (int)conv->n : 0,
        .w_block_columns = block_columns(operands),
        .is_like_gradient =
            operands->filter.form == FILTER_WINDOWS ||
            (operands->filter.form == FILTER_TRANSPOSED && padding_loader == LOADER_STRIP && conv->n == 1),
        .turns_windows = turns_windows(operands),
        .must_meet_in_memory = operands->must_meet_in_memory,
        .y_reach = wk_reach_of(y),
        .channel_run = y->strides[WK_AXIS_CHANNEL] > 1 ? 0 : wk_output_run(problem, WK_AXIS_CHANNEL, conv->k),
        .has_addend = wk_problem_has(problem, WK_ADDEND),
        .addend_reach =
            wk_problem_has(problem, WK_ADDEND) ? wk_reach_of(&problem->operand[WK_ADDEND]) : WK_REACH_NONE,
        .channel_vectors = wk_problem_has(problem, WK_BIAS) + wk_problem_has(problem, WK_SCALE) +
                           wk_problem_has(problem, WK_OUT_SCALE),
        .input_bytes =
            (double)(conv->n * new_channels) * wk_pixels_read(conv) * bits / 8 + operands->filter_bytes,
    };
    if (operands->gather_bytes > 0 && operands->x.job.window[0].stride == 1)
        product.gather_line_bytes = (int)(operands->x.job.window[0].length * bits / 8);
    find_pixel_runs(problem, &product);
    return product;
}
