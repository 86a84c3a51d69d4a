/* Max pooling as two passes, along the width and then along the other axes. Where windows overlap that takes
 * the sum of their sides for each output, and not the product. An average of averages would be rounded twice,
 * and so miss a result that f32 holds exactly. */
#include "core/parts.h"
#include "core/tensor.h"

/* With fewer, a second pass over memory costs more than it saves. */
enum { LEAST_OVERLAP = 4 };

static bool overlaps_much(const wk_conv_axis *axis)
{
    return axis->filter >= LEAST_OVERLAP * axis->stride && axis->out > 1;
}

void wk_divide_pool_by_axes(const wk_problem *problem, wk_parts *parts)
{
    const wk_conv_geometry *conv = &problem->conv;
    wk_tensor lines = problem->operand[WK_X];
    const double elements =
        (double)wk_tensor_elements(&lines) / (double)conv->width.in * (double)conv->width.out;
    if (problem->compute_capability == 0 || problem->pool.kind != WK_POOL_MAX ||
        wk_problem_has(problem, WK_SECOND_OUTPUT) || !overlaps_much(&conv->width) ||
        !overlaps_much(&conv->height) || elements > 0x1p48)
        return;
    lines.shape[WK_AXIS_WIDTH] = conv->width.out;
    lines = wk_gapless_like(&lines, lines.dtype, lines.strides[WK_AXIS_CHANNEL] == 1, 1);

    wk_part along = {.problem = *problem, .in_interim = 1U << WK_Y};
    wk_part down = {.problem = *problem, .in_interim = 1U << WK_X};
    along.problem.conv.depth = wk_pointwise_axis(conv->depth.in);
    along.problem.conv.height = wk_pointwise_axis(conv->height.in);
    down.problem.conv.width = wk_pointwise_axis(conv->width.out);
    along.problem.operand[WK_Y] = down.problem.operand[WK_X] = lines;
    wk_parts_set_interim(parts, &lines);
    wk_parts_add(parts, &along);
    wk_parts_add(parts, &down);
}
