#include "reference/activation.h"

#include <float.h>
#include <math.h>

static const double rounding = 0x1p-24; /* the relative error of one operation in f32 */

/* factor * sigmoid(t). In f32, t and its conversion to base 2 take up to 8 roundings, constants included,
 * which the exponential magnifies by |t| and the sigmoid damps by 1 - sigmoid(t). A fast exponential is worth
 * 4 more, a fast reciprocal 2, and the addition and the product 1 each. Both may flush subnormals to 0. */
static ref_activated gated(double factor, double t)
{
    const double open = 1 / (1 + exp(-t)), value = factor * open;
    const double roundings = 8 + (open > 0 && open < 1 ? 8 * fabs(t) * (1 - open) : 0);
    const double error = fabs(value) * roundings * rounding + (1 + fabs(factor)) * FLT_MIN;
    return (ref_activated){value, isfinite(factor) ? error : 0};
}

/* 1 + erf cancels for negative v, so the error goes with v and not with the result: 8 roundings for erf, 2
 * for its argument, 2 for the addition and 2 for the product, all times v / 2. */
static ref_activated gelu(double v)
{
    return (ref_activated){v / 2 * erfc(-v / M_SQRT2), isfinite(v) ? fabs(v) * 7 * rounding + FLT_MIN : 0};
}

static float piecewise_linear(const wk_epilogue *epilogue, float v)
{
    const float *parameter = epilogue->parameter;
    if (epilogue->activation == WK_RELU && v < 0)
        return 0;
    if (epilogue->activation == WK_LEAKY_RELU && v < 0)
        return parameter[0] * v;
    if (epilogue->activation == WK_CLAMP && !isnan(v))
        return fminf(fmaxf(v, parameter[0]), parameter[1]);
    return v;
}

ref_activated ref_activate(const wk_epilogue *epilogue, float v)
{
    const double x = v;
    switch (epilogue->activation) {
    case WK_GELU:
        return gelu(x);
    case WK_GELU_TANH: /* (1 + tanh(u)) / 2 = sigmoid(2 u) */
        return gated(x, 2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
    case WK_GELU_SIGMOID:
        return gated(x, 1.702 * x);
    case WK_SILU:
        return gated(x, x);
    case WK_SIGMOID:
        return gated(1, x);
    default:
        return (ref_activated){piecewise_linear(epilogue, v), 0};
    }
}

float ref_turning_point(wk_activation activation)
{
    switch (activation) {
    case WK_GELU:
        return -0.7517915F;
    case WK_GELU_TANH:
        return -0.7524614F;
    case WK_GELU_SIGMOID:
        return -0.7511543F;
    case WK_SILU:
        return -1.2784645F;
    default:
        return 0; /* where a leaky ReLU with a negative slope turns */
    }
}
