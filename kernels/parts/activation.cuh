/* The epilogue's activation, chosen by the constant ACTIVATION. */
#pragma once

#include "arch/numbers.cuh"
#include "parts/epilogue_args.h"

INLINE float sigmoid(float v)
{
    return reciprocal_f32(1 + exp2_f32(v * -1.44269504F));
}

/* In half the instructions that erf takes, which a map of 16-bit elements has no time for. The polynomial is
 * a minimax fit to log2 of the normal distribution's tail, which it gives to 2e-8, and falls for ever. */
INLINE float quick_gelu(float v)
{
    const float terms[] = {2.92671393e-5F, -1.44752397e-4F, -2.21657931e-4F, 7.15487497e-3F,
                           -0.0525467396F, -0.459195554F,   -1.15110624F,    -1};
    const float size = max_f32(v, -v);
    float power = -1.87023045e-6F;
    UNROLL
    for (int term = 0; term < 8; term++)
        power = fma_f32(power, size, terms[term]);
    const float tail = exp2_f32(power);
    return multiply_f32(v, v < 0 ? tail : 1 - tail);
}

INLINE float activate(float v, const float parameter[2])
{
#if ACTIVATION == ACTIVATION_EXPRESSION
    (void)parameter;
    return (float)(USER_EXPRESSION);
#else
    /* Comparisons rather than minima and maxima, which would drop NaN. */
    switch (ACTIVATION) {
    case ACTIVATION_RELU:
        return v < 0 ? 0 : v;
    case ACTIVATION_CLAMP:
        return v < parameter[0] ? parameter[0] : v > parameter[1] ? parameter[1] : v;
    case ACTIVATION_LEAKY_RELU:
        return v < 0 ? multiply_f32(parameter[0], v) : v;
    case ACTIVATION_GELU:
        return multiply_f32(0.5F * v, 1 + erf_f32(v * 0.707106781F));
    case ACTIVATION_GELU_TANH: /* (1 + tanh(u)) / 2 is sigmoid(2 u), which loses nothing for negative u */
        return multiply_f32(v, sigmoid(v * fma_f32(v * v, 0.0713548163F, 1.59576912F)));
    case ACTIVATION_GELU_SIGMOID:
        return multiply_f32(v, sigmoid(1.702F * v));
    case ACTIVATION_SILU:
        return multiply_f32(v, sigmoid(v));
    case ACTIVATION_SIGMOID:
        return sigmoid(v);
    default:
        return v;
    }
#endif
}
