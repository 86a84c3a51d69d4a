#include "ops/epilogue.h"

#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LARGEST_ZERO_POINT = 1 << 24 }; /* f32 holds it exactly */

wk_status wk_check_channel_values(const char *name, const wk_tensor *values, int64_t channels)
{
    char text[WK_SHAPE_TEXT_BYTES];
    WK_TRY(wk_tensor_check(name, values));
    if (values->rank != 1 || (values->shape[0] != channels && values->shape[0] != 1))
        return wk_fail(WK_ERR_INVALID, "%s has shape %s; it must be %" PRId64 ", or 1 to serve every channel",
                       name, values->rank ? wk_shape_text(values->rank, values->shape, text) : "()",
                       channels);
    return WK_OK;
}

static wk_status check_bias(const wk_tensor *bias, const wk_tensor *x, int64_t channels)
{
    WK_TRY(wk_check_channel_values("the bias", bias, channels));
    if (!wk_dtype_is_wide_float(bias->dtype) && !(bias->dtype == WK_S32 && wk_dtype_is_integer(x->dtype)))
        return wk_fail(
            WK_ERR_INVALID,
            "the bias is %s and x is %s; a bias must be f32, f16 or bf16, or s32 with integer inputs",
            wk_dtype_name(bias->dtype), wk_dtype_name(x->dtype));
    return WK_OK;
}

static wk_status check_scale(const char *name, const wk_tensor *scale, int64_t channels)
{
    WK_TRY(wk_check_channel_values(name, scale, channels));
    if (scale->dtype != WK_F32)
        return wk_fail(WK_ERR_INVALID, "%s is %s; it must be f32", name, wk_dtype_name(scale->dtype));
    return WK_OK;
}

static wk_status check_addend(const wk_tensor *addend, const wk_tensor *y)
{
    WK_TRY(wk_tensor_check_shape("the addend", addend, y->rank, y->shape));
    if (addend->dtype != y->dtype)
        return wk_fail(WK_ERR_INVALID, "the addend is %s but y is %s; they must have the same type",
                       wk_dtype_name(addend->dtype), wk_dtype_name(y->dtype));
    return WK_OK;
}

static wk_status read_operands(const wk_epilogue *epilogue, int64_t channels,
                               const wk_tensor *operands[WK_OPERANDS])
{
    const wk_tensor *y = operands[WK_Y];
    if (y->dtype == WK_S64 || y->dtype == WK_BOOL)
        return wk_fail(WK_ERR_INVALID,
                       "the output is %s; a sum of products is stored in any type but s64 and bool",
                       wk_dtype_name(y->dtype));
    if (epilogue->bias)
        WK_TRY(check_bias(epilogue->bias, operands[WK_X], channels));
    if (epilogue->addend)
        WK_TRY(check_addend(epilogue->addend, y));
    if (epilogue->scale)
        WK_TRY(check_scale("the scale", epilogue->scale, channels));
    if (epilogue->out_scale)
        WK_TRY(check_scale("the out_scale", epilogue->out_scale, channels));
    operands[WK_BIAS] = epilogue->bias;
    operands[WK_SCALE] = epilogue->scale;
    operands[WK_OUT_SCALE] = epilogue->out_scale;
    if (epilogue->beta != 0)
        operands[WK_ADDEND] = epilogue->addend ? epilogue->addend : y;
    return WK_OK;
}

wk_status wk_read_activation(wk_activation activation, const float parameter[2], wk_problem *problem)
{
    const double first = parameter[0], second = parameter[1];
    problem->activation = activation;
    if ((unsigned)activation > WK_SIGMOID)
        return wk_fail(WK_ERR_INVALID,
                       "the activation is %d; it must be from WK_IDENTITY (0) to WK_SIGMOID (%d)",
                       (int)activation, WK_SIGMOID);
    if (activation == WK_CLAMP && !(first <= second))
        return wk_fail(WK_ERR_INVALID, "the clamp is from %g to %g; the first must be at most the second",
                       first, second);
    if (activation == WK_LEAKY_RELU && !isfinite(first))
        return wk_fail(WK_ERR_INVALID, "the slope of the leaky ReLU is %g; it must be finite", first);
    if (activation == WK_CLAMP || activation == WK_LEAKY_RELU)
        problem->parameter[0] = parameter[0];
    if (activation == WK_CLAMP)
        problem->parameter[1] = parameter[1];
    return WK_OK;
}

/* The rest is for the compiler to judge. */
wk_status wk_read_expression(const char *expression, wk_problem *problem)
{
    const size_t length = strlen(expression);
    if (length >= WK_EXPRESSION_BYTES)
        return wk_fail(WK_ERR_INVALID, "the expression has %zu characters; at most %d are allowed", length,
                       WK_EXPRESSION_BYTES - 1);
    if (strspn(expression, " \t") == length)
        return wk_fail(WK_ERR_INVALID, "the expression is empty; it must be C, such as \"%s\"",
                       problem->op == WK_OP_MAP ? "a * b + 1" : "v > 0 ? v : 0");
    for (size_t index = 0; index < length; index++)
        if (iscntrl((unsigned char)expression[index]) && expression[index] != '\t')
            return wk_fail(WK_ERR_INVALID,
                           "the expression has the control character %d at offset %zu; it must be one line",
                           expression[index], index);
    memcpy(problem->expression, expression, length + 1);
    return WK_OK;
}

wk_status wk_check_zero_point(const char *name, int32_t zero_point)
{
    if (zero_point < -LARGEST_ZERO_POINT || zero_point > LARGEST_ZERO_POINT)
        return wk_fail(WK_ERR_INVALID, "%s is %d; it must be from -2^24 to 2^24", name, zero_point);
    return WK_OK;
}

wk_status wk_read_epilogue(const wk_epilogue *given, int64_t channels, const wk_tensor *operands[WK_OPERANDS],
                           wk_problem *problem)
{
    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    if (given)
        WK_TRY(wk_read_struct("the epilogue", given, &epilogue));
    WK_TRY(read_operands(&epilogue, channels, operands));
    WK_TRY(wk_read_activation(epilogue.activation, epilogue.parameter, problem));
    if (epilogue.expression && epilogue.activation != WK_IDENTITY)
        return wk_fail(WK_ERR_INVALID,
                       "the epilogue has both an activation and an expression; give only one");
    if (epilogue.expression)
        WK_TRY(wk_read_expression(epilogue.expression, problem));
    WK_TRY(wk_check_zero_point("out_zero_point", epilogue.out_zero_point));

    problem->alpha = epilogue.alpha;
    problem->beta = epilogue.beta;
    problem->out_zero_point = epilogue.out_zero_point;
    problem->addend_defaults_to_y = epilogue.beta != 0 && !epilogue.addend;
    return WK_OK;
}
