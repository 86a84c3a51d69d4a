/* The epilogue's activation, chosen by the constant ACTIVATION. */
#pragma once

#include "arch/extremes.cuh"
#include "arch/numbers.cuh"
#include "parts/epilogue_args.h"

INLINE float sigmoid(float v)
{
    return reciprocal_f32(1 + exp2_f32(v * -1.44269504F));
}

/* In half the instructions that erf takes, which 16-bit outputs leave no time for. The polynomial is a
 * minimax fit to log2 of the normal distribution's tail, which it gives to 2e-8, and falls for ever. */
INLINE float gelu(float v)
{
    const float terms[] = {2.92671393e-5F, -1.44752397e-4F, -2.21657931e-4F, 7.15487497e-3F,
                           -0.0525467396F, -0.459195554F,   -1.15110624F,    -1};
    const float size = magnitude_of(v);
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
    /* Comparisons rather than minima and maxima, which would drop NaN. The parameters are read first, or the
     * compiler would branch around their loads for every output. */
    const float first = parameter[0], second = parameter[1];
    switch (ACTIVATION) {
    case ACTIVATION_RELU:
        return v < 0 ? 0 : v;
    case ACTIVATION_CLAMP:
        v = v < first ? first : v;
        return v > second ? second : v;
    case ACTIVATION_LEAKY_RELU:
        return v < 0 ? multiply_f32(first, v) : v;
    case ACTIVATION_GELU:
        return gelu(v);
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
