#include "core/problem.h"

#include "core/dtype.h"
#include "core/hash.h"
#include "core/tensor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *wk_operand_name(wk_operand operand)
{
    static const char *const names[] = {[WK_X] = "x",
                                        [WK_W] = "w",
                                        [WK_BIAS] = "bias",
                                        [WK_ADDEND] = "addend",
                                        [WK_SCALE] = "scale",
                                        [WK_OUT_SCALE] = "out_scale",
                                        [WK_W_ZERO_POINT] = "w_zero_point",
                                        [WK_Y] = "y"};
    return names[operand];
}

const char *wk_tensor_cores_name(wk_tensor_cores rule)
{
    static const char *const names[] = {"unset", "auto", "require", "forbid"};
    return names[rule];
}

wk_tensor wk_plain_filter(const wk_problem *problem)
{
    const wk_tensor *w = &problem->operand[WK_W];
    wk_tensor plain = wk_tensor_channels_last(w->dtype, w->rank, w->shape);
    for (int axis = 0; axis < plain.rank; axis++)
        plain.strides[axis] *= plain.shape[axis] > 1;
    return plain;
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

bool wk_problem_stores_exact_sums(const wk_problem *problem)
{
    return wk_dtype_is_integer(problem->operand[WK_X].dtype) && problem->operand[WK_Y].dtype == WK_S32 &&
           problem->alpha == 1 && !wk_problem_has(problem, WK_ADDEND) && !wk_problem_has(problem, WK_SCALE) &&
           !wk_problem_has(problem, WK_OUT_SCALE) && problem->out_zero_point == 0 &&
           problem->activation == WK_IDENTITY && !problem->expression[0] &&
           (!wk_problem_has(problem, WK_BIAS) || problem->operand[WK_BIAS].dtype == WK_S32);
}

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...)
{
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text + length, WK_PROBLEM_TEXT_BYTES - length, format, arguments);
    va_end(arguments);
}

static void append_operand(char *text, const char *name, const wk_tensor *tensor)
{
    char numbers[WK_SHAPE_TEXT_BYTES];
    append(text, " %s=%s:%s", name, wk_dtype_name(tensor->dtype),
           wk_shape_text(tensor->rank, tensor->shape, numbers));
    const wk_tensor usual = wk_tensor_channels_last(tensor->dtype, tensor->rank, tensor->shape);
    if (!wk_tensor_same_layout(tensor, &usual))
        append(text, ":strides:%s", wk_shape_text(tensor->rank, tensor->strides, numbers));
    if (tensor->alignment != usual.alignment)
        append(text, ":aligned:%" PRId64, tensor->alignment);
}

static void append_axis(char *text, const char *name, const wk_conv_axis *axis)
{
    if (axis->stride != 1)
        append(text, " stride_%s=%" PRId64, name, axis->stride);
    if (axis->dilation != 1)
        append(text, " dilation_%s=%" PRId64, name, axis->dilation);
    if (axis->pad_before != 0 || axis->pad_after != 0)
        append(text, " pad_%s=%" PRId64 ",%" PRId64, name, axis->pad_before, axis->pad_after);
}

static void append_arithmetic(char *text, const wk_problem *problem)
{
    static const char *const activations[] = {
        [WK_RELU] = "relu", [WK_CLAMP] = "clamp",         [WK_LEAKY_RELU] = "leaky_relu",
        [WK_GELU] = "gelu", [WK_GELU_TANH] = "gelu_tanh", [WK_GELU_SIGMOID] = "gelu_sigmoid",
        [WK_SILU] = "silu", [WK_SIGMOID] = "sigmoid"};
    if (problem->math != WK_MATH_DEFAULT)
        append(text, " %s", problem->math == WK_MATH_TF32 ? "tf32" : "fast_accumulate");
    if (problem->x_zero_point != 0)
        append(text, " x_zero_point");
    if (problem->activation != WK_IDENTITY)
        append(text, " %s", activations[problem->activation]);
    if (problem->expression[0])
        append(text, " expression=%016" PRIx64, wk_hash(0, problem->expression, WK_EXPRESSION_BYTES));
    if (problem->out_zero_point != 0)
        append(text, " out_zero_point");
}

static void append_options(char *text, const wk_problem *problem, const wk_device_info *device)
{
    if (problem->tensor_cores != WK_TENSOR_CORES_AUTO)
        append(text, " tensor_cores=%s", wk_tensor_cores_name(problem->tensor_cores));
    if (problem->batch_invariant)
        append(text, " batch_invariant");
    if (problem->compute_capability != device->compute_capability)
        append(text, " sm_%d", problem->compute_capability);
}

void wk_problem_text(const wk_problem *problem, const wk_device_info *device,
                     char text[WK_PROBLEM_TEXT_BYTES])
{
    text[0] = '\0';
    append(text, "conv");
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (wk_problem_has(problem, operand))
            append_operand(text, wk_operand_name(operand), &problem->operand[operand]);
    append_axis(text, "d", &problem->conv.depth);
    append_axis(text, "h", &problem->conv.height);
    append_axis(text, "w", &problem->conv.width);
    if (problem->filter_is_packed)
        append(text, " packed");
    append_arithmetic(text, problem);
    append_options(text, problem, device);
}
