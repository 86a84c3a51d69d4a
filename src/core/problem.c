#include "core/problem.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/tensor.h"

#include <string.h>

const char *wk_tensor_cores_name(wk_tensor_cores rule)
{
    static const char *const names[] = {"unset", "auto", "require", "forbid"};
    return names[rule];
}

bool wk_epilogue_has_group_skews(const wk_problem *problem)
{
    for (wk_operand operand = WK_W + 1; operand < WK_OPERANDS; operand++)
        if (problem->group_skew[operand] != 0)
            return true;
    return false;
}

bool wk_problem_has_group_skews(const wk_problem *problem)
{
    return problem->group_skew[WK_X] != 0 || problem->group_skew[WK_W] != 0 ||
           wk_epilogue_has_group_skews(problem);
}

int64_t wk_group_stride(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    const int axis = wk_grouped_axis(operand);
    return tensor->shape[axis] / problem->conv.groups * tensor->strides[axis] + problem->group_skew[operand];
}

void wk_set_group_stride(wk_problem *problem, wk_operand operand, int64_t stride)
{
    wk_tensor *tensor = &problem->operand[operand];
    const int axis = wk_grouped_axis(operand);
    problem->group_skew[operand] = 0;
    if (problem->conv.groups == 1 || !wk_problem_has(problem, operand))
        return;
    if (tensor->shape[axis] == problem->conv.groups)
        tensor->strides[axis] = stride;
    problem->group_skew[operand] = stride - wk_group_stride(problem, operand);
    if (problem->group_skew[operand] != 0)
        wk_tensor_allow_offset(tensor, stride);
}

wk_tensor wk_operand_elements(const wk_problem *problem, wk_operand operand)
{
    wk_tensor elements = problem->operand[operand];
    if (problem->group_skew[operand] == 0)
        return elements;
    elements.shape[wk_grouped_axis(operand)] /= problem->conv.groups;
    elements.shape[elements.rank] = problem->conv.groups;
    elements.strides[elements.rank++] = wk_group_stride(problem, operand);
    return elements;
}

wk_conv_geometry wk_pointwise_geometry(int64_t n, int64_t c, int64_t k)
{
    const wk_conv_axis point = wk_pointwise_axis(1);
    return (wk_conv_geometry){n, c, k, 1, point, point, point, false};
}

void wk_normalise_axis(wk_conv_axis *axis)
{
    if (axis->filter == 1)
        axis->dilation = 1;
    if (axis->out == 1)
        axis->stride = 1;
    axis->pad_after =
        wk_max(0, (axis->out - 1) * axis->stride + wk_axis_reach(axis) - axis->in - axis->pad_before);
}

int64_t wk_pixel_stride(const wk_tensor *tensor)
{
    int64_t stride = 0, pixels = 1;
    for (int axis = WK_AXIS_WIDTH; axis >= 0; axis--) {
        if (axis == WK_AXIS_CHANNEL || tensor->shape[axis] == 1)
            continue;
        stride = pixels == 1 ? tensor->strides[axis] : stride;
        if (tensor->strides[axis] != stride * pixels)
            return -1;
        pixels *= tensor->shape[axis];
    }
    return stride;
}

wk_tensor wk_channels_last_like(const wk_tensor *tensor, wk_dtype dtype, int64_t multiple)
{
    wk_tensor padded = *tensor;
    padded.shape[WK_AXIS_CHANNEL] = wk_round_up(padded.shape[WK_AXIS_CHANNEL], multiple);
    padded = wk_tensor_channels_last(dtype, padded.rank, padded.shape);
    for (int axis = 0; axis < padded.rank; axis++)
        wk_tensor_set_axis(&padded, axis, padded.shape[axis], padded.strides[axis]);
    return padded;
}

wk_tensor wk_gapless_like(const wk_tensor *tensor, wk_dtype dtype, bool channels_last, int64_t multiple)
{
    if (channels_last)
        return wk_channels_last_like(tensor, dtype, multiple);
    wk_tensor planes = wk_tensor_contiguous(dtype, tensor->rank, tensor->shape);
    for (int axis = 0; axis < planes.rank; axis++)
        wk_tensor_set_axis(&planes, axis, planes.shape[axis], planes.strides[axis]);
    return planes;
}

wk_tensor wk_plain_filter(const wk_problem *problem)
{
    return wk_channels_last_like(&problem->operand[WK_W], problem->operand[WK_W].dtype, 1);
}

wk_tensor wk_filter_as_given(const wk_problem *problem)
{
    return problem->filter_is_packed ? wk_plain_filter(problem) : problem->operand[WK_W];
}

int64_t wk_problem_terms(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    return conv->c / conv->groups * conv->depth.filter * conv->height.filter * conv->width.filter;
}

void wk_drop_epilogue(wk_problem *problem)
{
    problem->operand[WK_Y].dtype = wk_dtype_is_integer(problem->operand[WK_X].dtype) ? WK_S32 : WK_F32;
    for (wk_operand operand = WK_BIAS; operand <= WK_OUT_SCALE; operand++)
        problem->operand[operand] = (wk_tensor){0};
    problem->alpha = 1;
    problem->beta = problem->parameter[0] = problem->parameter[1] = 0;
    problem->activation = WK_IDENTITY;
    problem->out_zero_point = 0;
    problem->addend_defaults_to_y = false;
    memset(problem->expression, 0, sizeof problem->expression);
}

bool wk_problem_stores_exact_sums(const wk_problem *problem)
{
    return wk_dtype_is_integer(problem->operand[WK_X].dtype) && problem->operand[WK_Y].dtype == WK_S32 &&
           problem->alpha == 1 && !wk_problem_has(problem, WK_ADDEND) && !wk_problem_has(problem, WK_SCALE) &&
           !wk_problem_has(problem, WK_OUT_SCALE) && problem->out_zero_point == 0 &&
           problem->activation == WK_IDENTITY && !problem->expression[0] &&
           (!wk_problem_has(problem, WK_BIAS) || problem->operand[WK_BIAS].dtype == WK_S32);
}
