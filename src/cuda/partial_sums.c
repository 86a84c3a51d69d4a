#include "cuda/partial_sums.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/fitted.h"

#include <math.h>

/* Microseconds, and bytes for one multiprocessor in one microsecond. Sums that are worth splitting
 * are few, so they stay in the L2 cache. */
typedef struct {
    double launch, byte_rate;
} adding_model;

/* Estimates. */
static const adding_model usual_model = {.launch = 2, .byte_rate = 30e3};

/* Fitted on an H100. */
FITTED adding_model wk_gradient_adding_model = {
    .launch = 0.0648,
    .byte_rate = 1.75e+04,
};

enum { MANY_SPLITS = 16, VERY_MANY_SPLITS = 64, FEW_PAIRS = 4096 };

static int64_t rows_of(const wk_problem *problem)
{
    return wk_tensor_elements(&problem->operand[WK_Y]) / problem->conv.k;
}

static int64_t pairs_in_row(const wk_problem *problem)
{
    const int64_t stretches = wk_epilogue_has_group_skews(problem) ? problem->conv.groups : 1;
    return stretches * wk_divide_up(problem->conv.k / stretches, 2);
}

static int64_t pairs_of(const wk_problem *problem)
{
    return rows_of(problem) * pairs_in_row(problem);
}

/* Many parts would keep one thread waiting for load after load, and few pairs leave threads to spare. */
static int sharers_of(const wk_problem *problem, int splits)
{
    if (splits >= VERY_MANY_SPLITS && pairs_of(problem) <= FEW_PAIRS)
        return 32;
    return splits >= MANY_SPLITS ? 8 : 1;
}

static bool has_adjacent_rows(const wk_tensor *y)
{
    for (int axis = WK_AXIS_WIDTH; axis >= WK_AXIS_DEPTH; axis--)
        if (y->shape[axis] > 1)
            return y->strides[axis] == 1;
    return y->strides[0] == 1;
}

/* Sums are loaded along their rows. If y runs the other way, a warp takes a sector of each of several rows,
 * so that its stores fill sectors too. */
static int band_bits_of(const wk_problem *problem, int sharers)
{
    enum { PAIRS_IN_SECTOR = 4, WARP = 32 };
    const int64_t most =
        wk_min(wk_min(PARTIAL_SUMS_THREADS / sharers, WARP) / PAIRS_IN_SECTOR, rows_of(problem));
    /* Whole bands have under twice the pairs. */
    if (!has_adjacent_rows(&problem->operand[WK_Y]) ||
        pairs_of(problem) > INT32_MAX / 2 - PARTIAL_SUMS_THREADS)
        return 0;
    int bits = 0;
    while (2 << bits <= most)
        bits++;
    return bits;
}

int wk_partial_sums_rounds(const wk_problem *problem, int splits)
{
    return (int)wk_divide_up(splits, (int64_t)PARTIAL_SUMS_BATCH * sharers_of(problem, splits));
}

bool wk_needs_partial_sums(const wk_problem *problem, int splits)
{
    const wk_conv_geometry *conv = &problem->conv;
    return splits > 1 ||
           (problem->operand[WK_Y].dtype == WK_S4 && conv->groups > 1 && conv->k / conv->groups % 2 != 0);
}

int64_t wk_partial_sums_bytes(const wk_problem *problem, int splits)
{
    const wk_conv_geometry *conv = &problem->conv;
    if (pairs_of(problem) > INT32_MAX - PARTIAL_SUMS_THREADS)
        return -1;
    return splits * rows_of(problem) * conv->groups * wk_round_up(conv->k / conv->groups, 2) * 4;
}

wk_problem wk_gradient_as_rows(const wk_problem *problem)
{
    wk_problem result = wk_gradient_by_taps(problem);
    result.conv.groups = 1;
    return result;
}

int64_t wk_gradient_workspace_bound(const wk_problem *problem)
{
    const wk_tensor *operand = problem->operand;
    const double bytes = wk_tensor_element_bytes(&operand[WK_X]) + wk_tensor_element_bytes(&operand[WK_W]) +
                         wk_tensor_element_bytes(&operand[WK_Y]);
    return (int64_t)fmin(fmax(2 * bytes, 64e6), 0x1p62);
}

double wk_adding_microseconds(const wk_device *device, int64_t bytes, bool is_like_gradient)
{
    const adding_model *model = is_like_gradient ? &wk_gradient_adding_model : &usual_model;
    const double written_and_read = 2 * (double)bytes;
    return model->launch + written_and_read / (model->byte_rate * device->info.processors);
}

double wk_partial_sums_microseconds(const wk_problem *problem, const wk_device *device, int splits)
{
    return wk_adding_microseconds(device, wk_partial_sums_bytes(problem, splits),
                                  problem->op == WK_OP_WEIGHT_GRADIENT);
}

wk_kernel_spec wk_partial_sums_spec(const wk_problem *problem)
{
    const bool skews = wk_epilogue_has_group_skews(problem);
    wk_kernel_spec spec = wk_spec_with_epilogue("add_partial_sums", problem,
                                                skews ? wk_pairs_are_aligned_in_groups(problem)
                                                      : wk_pairs_are_aligned(problem));
    wk_add_defines(&spec, (wk_define[]){{"GROUP_SKEWS", skews}, {0}});
    return spec;
}

wk_status wk_partial_sums_prepare(const wk_problem *problem, wk_device *device, int splits, bool overlap,
                                  wk_partial_sums *prepared)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int sharers = sharers_of(problem, splits), band_bits = band_bits_of(problem, sharers);
    const int64_t pairs = wk_round_up(rows_of(problem), 1 << band_bits) * pairs_in_row(problem);
    prepared->args = (add_partial_sums_args){
        .splits = splits,
        .rows = (int)rows_of(problem),
        .output_channels = (int)conv->k,
        .sharers = sharers,
        .band_bits = band_bits,
        .pairs_in_block = wk_divisor(PARTIAL_SUMS_THREADS / sharers),
        .pairs_in_row = wk_divisor(pairs_in_row(problem)),
        .pairs_in_group = wk_divisor(wk_divide_up(conv->k / conv->groups, 2)),
        .skews = wk_group_skew_args(problem),
        .filters = wk_divisor(conv->k / conv->groups),
        .conv = wk_conv_geometry_args(problem, &problem->operand[WK_W]),
        .epilogue = wk_epilogue_args(problem),
    };
    prepared->launch = (wk_launch_shape){
        .blocks = wk_divide_up(pairs, PARTIAL_SUMS_THREADS / sharers),
        .threads = PARTIAL_SUMS_THREADS,
        .shared_bytes = sharers > 1 ? 8 * PARTIAL_SUMS_THREADS : 0,
        .overlap = overlap,
    };
    const wk_kernel_spec spec = wk_partial_sums_spec(problem);
    return wk_cuda_kernel_get(device, &spec, &prepared->kernel);
}

wk_status wk_partial_sums_add(const wk_partial_sums *prepared, const wk_buffers *buffers, wk_stream stream)
{
    add_partial_sums_args args = prepared->args;
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    return wk_cuda_launch(prepared->kernel, &prepared->launch, &args, stream);
}
