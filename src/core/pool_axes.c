/* Pooling as two passes, along the width and then along the other axes. Where windows overlap that takes the
 * sum of their sides for each output, and not the product. */
#include "core/parts.h"
#include "core/tensor.h"

/* With fewer, a second pass over memory costs more than it saves. */
enum { LEAST_OVERLAP = 4 };

static bool overlaps_much(const wk_conv_axis *axis)
{
    return axis->filter >= LEAST_OVERLAP * axis->stride && axis->out > 1;
}

static void leave_axis_alone(wk_problem *pass, int axis, int64_t length)
{
    *WK_CONV_AXIS(&pass->conv, axis) = wk_pointwise_axis(length);
    pass->pool.counted_before[axis - WK_AXIS_DEPTH] = pass->pool.counted_after[axis - WK_AXIS_DEPTH] = 0;
}

/* A maximum is one of x's values. Averages stay in f32, so that they are rounded to y's type only once. */
static wk_tensor interim_of(const wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X];
    wk_tensor lines = *x;
    lines.shape[WK_AXIS_WIDTH] = problem->conv.width.out;
    return wk_gapless_like(&lines, problem->pool.kind == WK_POOL_MAX ? x->dtype : WK_F32,
                           x->strides[WK_AXIS_CHANNEL] == 1, 1);
}

void wk_divide_pool_by_axes(const wk_problem *problem, wk_parts *parts)
{
    const wk_conv_geometry *conv = &problem->conv;
    const double lines = (double)wk_tensor_elements(&problem->operand[WK_X]) / (double)conv->width.in;
    if (problem->compute_capability == 0 || wk_problem_has(problem, WK_SECOND_OUTPUT) ||
        !overlaps_much(&conv->width) || !overlaps_much(&conv->height) ||
        lines * (double)conv->width.out > 0x1p48)
        return;
    wk_part along = {.problem = *problem, .in_interim = 1U << WK_Y};
    wk_part down = {.problem = *problem, .in_interim = 1U << WK_X};
    leave_axis_alone(&along.problem, WK_AXIS_DEPTH, conv->depth.in);
    leave_axis_alone(&along.problem, WK_AXIS_HEIGHT, conv->height.in);
    leave_axis_alone(&down.problem, WK_AXIS_WIDTH, conv->width.out);
    along.problem.operand[WK_Y] = down.problem.operand[WK_X] = interim_of(problem);
    wk_parts_set_interim(parts, &along.problem.operand[WK_Y]);
    wk_parts_add(parts, &along);
    wk_parts_add(parts, &down);
}
