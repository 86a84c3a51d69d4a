#include "core/activation.h"

#include <math.h>

static float sigmoid(float v)
{
    return 1 / (1 + expf(-v));
}

static float smooth(wk_activation activation, float v)
{
    switch (activation) {
    case WK_GELU: /* erfc(-u) is 1 + erf(u), without the cancellation */
        return 0.5F * v * erfcf(v * -0.707106781F);
    case WK_GELU_TANH: /* likewise, sigmoid(2 u) is (1 + tanh(u)) / 2 */
        return v * sigmoid(v * (1.59576912F + 0.0713548163F * v * v));
    case WK_GELU_SIGMOID:
        return v * sigmoid(1.702F * v);
    case WK_SILU:
        return v * sigmoid(v);
    default:
        return sigmoid(v);
    }
}

/* Comparisons rather than minima and maxima, which would drop NaN. */
void wk_activate(wk_activation activation, const float parameter[2], float *values, int64_t count)
{
    const float first = parameter[0], second = parameter[1];
    if (activation == WK_RELU)
        for (int64_t i = 0; i < count; i++)
            values[i] = values[i] < 0 ? 0 : values[i];
    else if (activation == WK_CLAMP)
        for (int64_t i = 0; i < count; i++) {
            const float raised = values[i] < first ? first : values[i];
            values[i] = raised > second ? second : raised;
        }
    else if (activation == WK_LEAKY_RELU)
        for (int64_t i = 0; i < count; i++)
            values[i] *= values[i] < 0 ? first : 1;
    else if (activation != WK_IDENTITY)
        for (int64_t i = 0; i < count; i++)
            values[i] = smooth(activation, values[i]);
}
