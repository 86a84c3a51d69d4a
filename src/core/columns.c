/* A transposed convolution in two passes. The first takes the taps along the width, and along any axis where
 * they do not overlap, for more output channels, or "columns", and leaves their sums in the interim. The
 * second adds each to its output.
 *
 * That pays where a tile of the other ways would have only a few adjacent outputs: with few channels, or with
 * patches that are channels-first. */
#include "core/arithmetic.h"
#include "core/parts.h"
#include "core/tensor.h"

enum { FEW_CHANNELS = 16, LONG_RUN = 8, ALIGNED_SUMS = WK_USEFUL_ALIGNMENT / 4 };

static bool joins_columns(const wk_conv_geometry *conv, int axis)
{
    const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
    return along->dilation == 1 && (axis == WK_AXIS_WIDTH || along->filter <= along->stride);
}

static bool suits(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *y = &problem->operand[WK_Y];
    const bool scatters = conv->width.stride > 1 && y->strides[WK_AXIS_WIDTH] == 1;
    double sums = (double)conv->n * (double)conv->k;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        sums *= joins_columns(conv, axis) ? (double)along->in * (double)along->filter : (double)along->out;
    }
    return problem->compute_capability > 0 && conv->groups == 1 && conv->width.filter > 1 &&
           joins_columns(conv, WK_AXIS_WIDTH) && !wk_problem_has_zero_points(problem) && y->dtype != WK_S4 &&
           (conv->k < FEW_CHANNELS || scatters) && sums <= INT32_MAX;
}

/* Numbers the columns in the order of w's memory, and gives `numbers` the step of each axis. False unless
 * they are evenly spaced there. */
static bool number_columns(const wk_problem *problem, wk_loop *columns, wk_tensor *numbers)
{
    const wk_tensor *w = &problem->operand[WK_W];
    unsigned left = 0;
    *numbers = (wk_tensor){.rank = WK_CONV_RANK, .shape = {1, 1, 1, 1, 1}, .alignment = WK_USEFUL_ALIGNMENT};
    *columns = (wk_loop){.length = 1, .stride[WK_W] = INT64_MAX};
    for (int axis = 0; axis < WK_CONV_RANK; axis++)
        if (w->shape[axis] > 1 &&
            (axis == 0 || (axis >= WK_AXIS_DEPTH && joins_columns(&problem->conv, axis)))) {
            left |= 1U << axis;
            columns->stride[WK_W] = wk_min(columns->stride[WK_W], w->strides[axis]);
        }
    for (int turn = 0; turn < WK_CONV_RANK * WK_CONV_RANK; turn++) {
        const int axis = turn % WK_CONV_RANK;
        if (left >> axis & 1 && w->strides[axis] == columns->length * columns->stride[WK_W]) {
            wk_tensor_set_axis(numbers, axis, w->shape[axis], columns->length);
            columns->length *= w->shape[axis];
            left &= ~(1U << axis);
        }
    }
    return left == 0;
}

/* Of adjacent outputs whose sums are adjacent columns. */
static int64_t run_of_outputs(const wk_problem *problem, const wk_tensor *numbers)
{
    const wk_conv_axis *width = &problem->conv.width;
    const int64_t channels = problem->operand[WK_Y].strides[WK_AXIS_CHANNEL] == 1 ? problem->conv.k : 1;
    if (channels > 1 && numbers->strides[0] != 1)
        return 1;
    return channels *
           (numbers->strides[WK_AXIS_WIDTH] == channels ? wk_min(width->filter, width->stride) : 1);
}

/* The second pass wants adjacent outputs to find their sums side by side: in one pixel, or in a few planes.
 */
static wk_tensor interim_of(const wk_problem *first, bool channels_last)
{
    const wk_conv_geometry *conv = &first->conv;
    const wk_tensor sums = {.rank = WK_CONV_RANK,
                            .shape = {conv->n, conv->k, conv->depth.out, conv->height.out, conv->width.out}};
    wk_tensor interim = wk_gapless_like(&sums, first->operand[WK_Y].dtype, channels_last, ALIGNED_SUMS);
    interim.shape[WK_AXIS_CHANNEL] = conv->k;
    return interim;
}

void wk_divide_into_columns(const wk_problem *problem, wk_parts *parts)
{
    wk_loop columns;
    wk_tensor numbers;
    if (!suits(problem) || !number_columns(problem, &columns, &numbers))
        return;
    wk_problem first = *problem;
    wk_part second = {.problem = *problem, .in_interim = 1U << WK_X};
    wk_drop_epilogue(&first);
    first.conv.k = columns.length;
    wk_tensor_set_axis(&first.operand[WK_W], 0, columns.length, columns.stride[WK_W]);
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        if (joins_columns(&problem->conv, axis)) {
            *WK_CONV_AXIS(&first.conv, axis) = wk_pointwise_axis(along->in);
            wk_tensor_set_axis(&first.operand[WK_W], axis, 1, 0);
        } else
            *WK_CONV_AXIS(&second.problem.conv, axis) = wk_pointwise_axis(along->out);
    }
    const wk_tensor interim = interim_of(&first, run_of_outputs(problem, &numbers) >= LONG_RUN);
    first.operand[WK_Y] = interim;
    wk_divide_into_phases(&first, parts);
    if (parts->count == 0)
        return;
    for (int index = 0; index < parts->count; index++)
        parts->items[index].in_interim = 1U << WK_Y;
    wk_parts_set_interim(parts, &interim);

    wk_problem *adding = &second.problem;
    for (int axis = 0; axis < WK_CONV_RANK; axis++)
        numbers.strides[axis] *= interim.strides[WK_AXIS_CHANNEL];
    numbers.dtype = interim.dtype;
    adding->op = WK_OP_OVERLAP_ADD;
    adding->operand[WK_X] = interim;
    adding->operand[WK_W] = numbers;
    adding->conv.c = 1;
    adding->math = WK_MATH_DEFAULT;
    adding->tensor_cores = WK_TENSOR_CORES_AUTO;
    wk_parts_add(parts, &second);
}
