/* Matrix products with any number of axes, as pointwise convolutions. An axis along which w stays the same
 * becomes one of the pixels; of the others one becomes the groups, and the rest are loops. */
#include "core/parts.h"
#include "core/tensor.h"

#include <stdlib.h>

static const wk_operand channel_vectors[] = {WK_BIAS, WK_SCALE, WK_OUT_SCALE, WK_W_ZERO_POINT};
enum { CHANNEL_VECTORS = sizeof channel_vectors / sizeof *channel_vectors };

/* In the order in which they are given out. */
static const int pixel_axes[] = {WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_DEPTH, WK_AXIS_BATCH};
enum { PIXEL_AXES = sizeof pixel_axes / sizeof *pixel_axes };

static bool is_of_pixels(const wk_loop *axis)
{
    for (int index = 0; index < CHANNEL_VECTORS; index++)
        if (axis->stride[channel_vectors[index]] != 0)
            return false;
    return axis->stride[WK_W] == 0;
}

static int compare_in_y(const void *a, const void *b)
{
    const int64_t first = ((const wk_loop *)a)->stride[WK_Y], second = ((const wk_loop *)b)->stride[WK_Y];
    return (first > second) - (first < second);
}

/* An axis that joins another is left with length 1. */
static void merge_axes(wk_loop *axes, int count, bool keeps_channels)
{
    qsort(axes + 1, (size_t)count - 1, sizeof *axes, compare_in_y);
    for (int inner = keeps_channels; inner < count; inner++)
        for (int outer = inner + 1; outer < count && axes[inner].length > 1; outer++)
            if (wk_loop_continues(&axes[inner], &axes[outer])) {
                axes[inner].length *= axes[outer].length;
                axes[outer].length = 1;
            }
}

static void start_product(wk_problem *product, const wk_loop *terms, const wk_loop *channels)
{
    product->op = WK_OP_CONV_FORWARD;
    product->conv = wk_pointwise_geometry(1, terms->length, channels->length);
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        wk_tensor *tensor = &product->operand[operand];
        product->group_skew[operand] = 0;
        if (!wk_problem_has(product, operand))
            continue;
        tensor->rank = tensor->rank == 1 ? 1 : WK_CONV_RANK;
        for (int axis = 0; axis < WK_MAX_RANK; axis++)
            wk_tensor_set_axis(tensor, axis, axis < tensor->rank, 0);
        if (operand != WK_X)
            wk_tensor_set_axis(tensor, wk_grouped_axis(operand), channels->length, channels->stride[operand]);
        if (operand == WK_X || operand == WK_W)
            wk_tensor_set_axis(tensor, WK_AXIS_CHANNEL, terms->length, terms->stride[operand]);
    }
}

static void set_pixels(wk_problem *product, int axis, const wk_loop *pixels)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (wk_problem_has(product, operand) && wk_grouped_axis(operand) == WK_AXIS_CHANNEL)
            wk_tensor_set_axis(&product->operand[operand], axis, pixels->length, pixels->stride[operand]);
    if (axis == WK_AXIS_BATCH)
        product->conv.n = pixels->length;
    else
        WK_CONV_AXIS(&product->conv, axis)->in = WK_CONV_AXIS(&product->conv, axis)->out = pixels->length;
}

/* Groups of s4 must start on bytes, and the channels of all of them must be few enough for every family. */
static bool can_be_groups(const wk_problem *product, const wk_loop *axis)
{
    const wk_conv_geometry *conv = &product->conv;
    return product->op == WK_OP_CONV_FORWARD && !product->batch_invariant &&
           !(product->operand[WK_X].dtype == WK_S4 && conv->c % 2 != 0) &&
           !(product->operand[WK_Y].dtype == WK_S4 && conv->k % 2 != 0) &&
           axis->length <= INT32_MAX / 2 / (conv->c > conv->k ? conv->c : conv->k);
}

static void set_groups(wk_problem *product, const wk_loop *groups)
{
    product->conv.groups = groups->length;
    product->conv.c *= groups->length;
    product->conv.k *= groups->length;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        product->operand[operand].shape[wk_grouped_axis(operand)] *= groups->length;
        wk_set_group_stride(product, operand, groups->stride[operand]);
    }
}

/* batch_invariant knows the batch axis alone, so there all that may vary is that or a loop. */
void wk_parts_add_product(wk_parts *parts, const wk_problem *problem, const wk_loop *terms, wk_loop *axes,
                          int count)
{
    wk_part part = {.problem = *problem};
    wk_loop *longest = NULL;
    merge_axes(axes, count, problem->batch_invariant);
    start_product(&part.problem, terms, &axes[0]);
    if (terms->length == 0)
        wk_make_blanks(&part.problem);

    int given = problem->batch_invariant ? PIXEL_AXES - 1 : 0;
    for (wk_loop *axis = axes + 1; axis < axes + count; axis++) {
        if (axis->length > 1 && is_of_pixels(axis) && given < PIXEL_AXES) {
            set_pixels(&part.problem, pixel_axes[given++], axis);
            axis->length = 1;
        }
        if (axis->length > (longest ? longest->length : 1) && can_be_groups(&part.problem, axis))
            longest = axis;
    }
    for (const wk_loop *axis = axes + 1; axis < axes + count; axis++)
        if (axis == longest)
            set_groups(&part.problem, axis);
        else
            wk_part_add_loop(&part, axis);
    if (terms->length == 0)
        for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++)
            WK_CONV_AXIS(&part.problem.conv, axis)->in = 0;
    wk_parts_add(parts, &part);
}

/* The axes of y, last first. x and w stay the same along one of the last two each. */
static int list_axes(const wk_problem *problem, wk_loop axes[WK_MAX_RANK])
{
    const int rank = problem->operand[WK_Y].rank;
    for (int index = 0; index < rank; index++) {
        axes[index] = (wk_loop){.length = problem->operand[WK_Y].shape[rank - 1 - index]};
        for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
            const wk_tensor *tensor = &problem->operand[operand];
            axes[index].stride[operand] =
                index < tensor->rank ? tensor->strides[tensor->rank - 1 - index] : 0;
        }
    }
    axes[0].stride[WK_X] = axes[1].stride[WK_W] = 0;
    return rank;
}

void wk_divide_gemm(const wk_problem *problem, wk_parts *parts)
{
    const wk_tensor *a = &problem->operand[WK_X], *b = &problem->operand[WK_W];
    const wk_loop terms = {a->shape[a->rank - 1],
                           {[WK_X] = a->strides[a->rank - 1], [WK_W] = b->strides[b->rank - 2]}};
    wk_loop axes[WK_MAX_RANK] = {0};
    wk_parts_add_product(parts, problem, &terms, axes, list_axes(problem, axes));
}

bool wk_problem_lacks_terms(const wk_problem *problem)
{
    return wk_is_sum_of_products(problem->op) && wk_tensor_elements(&problem->operand[WK_X]) == 0;
}

void wk_divide_without_terms(const wk_problem *problem, wk_parts *parts)
{
    wk_loop axes[WK_MAX_RANK] = {0};
    const int count = list_axes(problem, axes);
    for (int index = 0; index < count; index++)
        axes[index].stride[WK_X] = axes[index].stride[WK_W] = 0;
    wk_parts_add_product(parts, problem, &(wk_loop){0}, axes, count);
}
