#include "core/problem_text.h"

#include "core/operations.h"
#include "core/tensor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

/* 64-bit FNV-1a. Records hold it for good, so it depends on nothing but the text. */
static uint64_t fingerprint(const char *text)
{
    uint64_t hash = UINT64_C(0xCBF29CE484222325);
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001B3);
    return hash;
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
        append(text, " expression=%016" PRIx64, fingerprint(problem->expression));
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

static void append_geometry(char *text, const wk_conv_geometry *conv)
{
    append_axis(text, "d", &conv->depth);
    append_axis(text, "h", &conv->height);
    append_axis(text, "w", &conv->width);
}

static void append_sum_of_products(char *text, const wk_problem *problem)
{
    append_geometry(text, &problem->conv);
    if (problem->filter_is_packed)
        append(text, " packed");
    append_arithmetic(text, problem);
}

static void append_map(char *text, const wk_problem *problem)
{
    static const char *const ops[] = {"copy", "add", "multiply", "square", "expression"};
    if (problem->map != WK_MAP_EXPRESSION)
        append(text, " %s", ops[problem->map]);
    append_arithmetic(text, problem);
}

static void append_reduce(char *text, const wk_problem *problem)
{
    static const char *const ops[] = {"sum", "sum_of_magnitudes", "min", "max", "argmax", "mean"};
    append(text, " %s", ops[problem->reduce.op]);
}

static void append_pool(char *text, const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    append(text, " %s window=%" PRId64 "x%" PRId64 "x%" PRId64,
           problem->pool.kind == WK_POOL_MAX ? "max" : "average", conv->depth.filter, conv->height.filter,
           conv->width.filter);
    append_geometry(text, conv);
}

static void append_rows(char *text, const wk_problem *problem)
{
    const char *separator = " axes=";
    for (int axis = 0; axis < WK_MAX_RANK; axis++)
        if (problem->rows.axes >> axis & 1) {
            append(text, "%s%d", separator, axis);
            separator = ",";
        }
    append(text, "%s%s", problem->rows.logarithm ? " log" : "", problem->rows.centres ? " centred" : "");
}

static void append_attention(char *text, const wk_problem *problem)
{
    if (problem->attention.causal)
        append(text, " causal");
}

/* Records hold these names, whatever the entry point calls its operands. */
static const struct {
    const char *name;
    const char *operands[WK_OPERANDS];
    void (*append_settings)(char *text, const wk_problem *problem);
} operations[] = {
    [WK_OP_CONV_FORWARD] = {"conv", WK_SUM_OPERANDS("x", "w", "y"), append_sum_of_products},
    [WK_OP_CONV_TRANSPOSED] = {"conv_transposed", WK_SUM_OPERANDS("x", "w", "y"), append_sum_of_products},
    [WK_OP_BLANKS] = {"blanks", WK_SUM_OPERANDS("x", "w", "y"), append_sum_of_products},
    [WK_OP_OVERLAP_ADD] = {"overlap_add", WK_SUM_OPERANDS("x", "w", "y"), append_sum_of_products},
    [WK_OP_WEIGHT_GRADIENT] = {"weight_gradient", WK_SUM_OPERANDS("x", "dy", "dw"), append_sum_of_products},
    [WK_OP_CHANNEL_SUMS] = {"channel_sums", WK_SUM_OPERANDS("x", "w", "y"), append_arithmetic},
    [WK_OP_GEMM] = {"gemm", WK_SUM_OPERANDS("a", "b", "y"), append_arithmetic},
    [WK_OP_MAP] = {"map", WK_MAP_OPERANDS, append_map},
    [WK_OP_REDUCE] = {"reduce", WK_REDUCE_OPERANDS, append_reduce},
    [WK_OP_HISTOGRAM] = {"histogram", WK_HISTOGRAM_OPERANDS, append_arithmetic},
    [WK_OP_POOL] = {"pool", WK_POOL_OPERANDS, append_pool},
    [WK_OP_SOFTMAX] = {"softmax", WK_SOFTMAX_OPERANDS, append_rows},
    [WK_OP_SOFTMAX_GRADIENT] = {"softmax_gradient", WK_SOFTMAX_GRADIENT_OPERANDS, append_rows},
    [WK_OP_NORM] = {"norm", WK_NORM_OPERANDS, append_rows},
    [WK_OP_NORM_GRADIENT] = {"norm_gradient", WK_NORM_GRADIENT_OPERANDS, append_rows},
    [WK_OP_ATTENTION] = {"attention", WK_ATTENTION_OPERANDS, append_attention},
    [WK_OP_ATTENTION_GRADIENT] = {"attention_gradient", WK_ATTENTION_GRADIENT_OPERANDS, append_attention},
};

void wk_problem_text(const wk_problem *problem, const wk_device_info *device,
                     char text[WK_PROBLEM_TEXT_BYTES])
{
    text[0] = '\0';
    append(text, "%s", operations[problem->op].name);
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (wk_problem_has(problem, operand))
            append_operand(text, operations[problem->op].operands[operand], &problem->operand[operand]);
        if (problem->group_skew[operand] != 0)
            append(text, ":group_stride:%" PRId64, wk_group_stride(problem, operand));
    }
    operations[problem->op].append_settings(text, problem);
    append_options(text, problem, device);
}
