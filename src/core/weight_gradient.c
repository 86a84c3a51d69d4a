/* A weight gradient in terms of a forward convolution. */
#include "core/arithmetic.h"
#include "core/parts.h"
#include "core/tensor.h"

static void swap_leading_axes(wk_tensor *tensor)
{
    const wk_tensor before = *tensor;
    for (int axis = 0; axis < 2; axis++)
        wk_tensor_set_axis(tensor, axis, before.shape[1 - axis], before.strides[1 - axis]);
}

/* The convolution of x with the filter dy, whose channels are the batch. The taps are not mirrored. */
static wk_part as_forward(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    wk_part part = {.problem = *problem};
    wk_problem *forward = &part.problem;
    wk_tensor *x = &forward->operand[WK_X];
    forward->op = WK_OP_CONV_FORWARD;
    forward->conv.n = conv->c / conv->groups;
    forward->conv.c = conv->n * conv->groups;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        swap_leading_axes(&forward->operand[operand]);
    wk_tensor_set_axis(x, WK_AXIS_BATCH, forward->conv.n, x->strides[WK_AXIS_BATCH]);
    x->shape[WK_AXIS_CHANNEL] = forward->conv.c;
    wk_set_group_stride(forward, WK_X, wk_group_stride(problem, WK_X));

    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        wk_conv_axis *turned = WK_CONV_AXIS(&forward->conv, axis);
        const int64_t read = (along->out - 1) * along->stride + wk_axis_reach(along) - along->pad_before;
        *turned = (wk_conv_axis){.in = wk_max(wk_min(along->in, read), 1),
                                 .filter = along->out,
                                 .out = along->filter,
                                 .stride = along->dilation,
                                 .dilation = along->stride,
                                 .pad_before = along->pad_before};
        wk_normalise_axis(turned);
        wk_part_narrow(&part, WK_X, axis, 0, 1, turned->in);
    }
    return part;
}

/* The pixels of all images as one axis. False unless the layer is pointwise and they are evenly spaced. */
static bool join_pixels(const wk_problem *problem, wk_loop *pixels)
{
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++)
        if (!wk_axis_is_pointwise(WK_CONV_AXIS(&problem->conv, axis)))
            return false;
    *pixels = (wk_loop){wk_tensor_elements(dy) / problem->conv.k,
                        {[WK_X] = wk_pixel_stride(x), [WK_W] = wk_pixel_stride(dy)}};
    return pixels->stride[WK_X] >= 0 && pixels->stride[WK_W] >= 0;
}

static void add_as_product(const wk_problem *problem, const wk_loop *pixels, wk_parts *parts)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *operand = problem->operand;
    wk_loop filters = {conv->k / conv->groups, {[WK_W] = operand[WK_W].strides[WK_AXIS_CHANNEL]}};
    wk_loop channels = {conv->c / conv->groups, {[WK_X] = operand[WK_X].strides[WK_AXIS_CHANNEL]}};
    wk_loop groups = {.length = conv->groups};
    for (wk_operand each = 0; each < WK_OPERANDS; each++) {
        if (each == WK_Y || each == WK_ADDEND) {
            filters.stride[each] = operand[each].strides[0];
            channels.stride[each] = operand[each].strides[WK_AXIS_CHANNEL];
        }
        groups.stride[each] =
            each == WK_X ? channels.length * channels.stride[each] : filters.length * filters.stride[each];
    }
    wk_parts_add_product(parts, problem, pixels, (wk_loop[]){filters, channels, groups}, 3);
}

/* Moves the batch to the width, and the two spatial axes that there are outwards. */
static void make_batch_fastest(wk_problem *forward)
{
    wk_conv_geometry *conv = &forward->conv;
    conv->depth = conv->height;
    conv->height = conv->width;
    conv->width = wk_pointwise_axis(conv->n);
    conv->n = 1;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        wk_tensor *tensor = &forward->operand[operand];
        if (!wk_problem_has(forward, operand))
            continue;
        for (int axis = WK_AXIS_DEPTH; axis < WK_AXIS_WIDTH; axis++)
            wk_tensor_set_axis(tensor, axis, tensor->shape[axis + 1], tensor->strides[axis + 1]);
        wk_tensor_set_axis(tensor, WK_AXIS_WIDTH, operand == WK_W ? 1 : conv->width.in,
                           tensor->strides[WK_AXIS_BATCH]);
        if (operand != WK_W)
            wk_tensor_set_axis(tensor, WK_AXIS_BATCH, 1, 0);
    }
}

static bool may_use_tensor_cores(const wk_problem *problem)
{
    return problem->tensor_cores != WK_TENSOR_CORES_FORBID &&
           (problem->operand[WK_X].dtype != WK_F32 || problem->math == WK_MATH_TF32);
}

/* Forward families expect x's channels or its pixels to adjoin. A view that has neither is slower than their
 * models know, so it is offered only where nothing else meets the rule on Tensor Cores. */
void wk_divide_weight_gradient(const wk_problem *problem, wk_parts *parts)
{
    const wk_conv_axis *depth = &problem->conv.depth;
    wk_loop pixels;
    if (problem->compute_capability == 0)
        return;
    if (join_pixels(problem, &pixels)) {
        add_as_product(problem, &pixels, parts);
        return;
    }
    if (problem->conv.mirrored || !may_use_tensor_cores(problem))
        return;
    wk_part part = as_forward(problem);
    const bool batch_adjoins = part.problem.operand[WK_X].strides[WK_AXIS_BATCH] == 1;
    if (batch_adjoins && depth->in == 1 && wk_axis_is_pointwise(depth))
        make_batch_fastest(&part.problem);
    else if (batch_adjoins && problem->tensor_cores != WK_TENSOR_CORES_REQUIRE)
        return;
    wk_parts_add(parts, &part);
}

wk_problem wk_gradient_by_taps(const wk_problem *problem)
{
    static const int from[WK_CONV_RANK] = {WK_AXIS_DEPTH, 0, WK_AXIS_HEIGHT, WK_AXIS_WIDTH, WK_AXIS_CHANNEL};
    wk_problem result = *problem;
    for (int axis = 0; axis < WK_CONV_RANK; axis++) {
        const int64_t length = problem->operand[WK_Y].shape[from[axis]];
        wk_tensor_set_axis(&result.operand[WK_Y], axis, length, problem->operand[WK_Y].strides[from[axis]]);
        wk_tensor_set_axis(&result.operand[WK_ADDEND], axis, length,
                           problem->operand[WK_ADDEND].strides[from[axis]]);
        if (axis >= WK_AXIS_DEPTH)
            WK_CONV_AXIS(&result.conv, axis)->out = length;
    }
    result.conv.n = problem->conv.depth.filter;
    return result;
}
