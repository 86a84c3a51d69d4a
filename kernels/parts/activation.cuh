/* The epilogue's activation, chosen by the constant ACTIVATION. */
#pragma once

#include "arch/numbers.cuh"
#include "parts/epilogue_args.h"

INLINE float sigmoid(float v)
{
    return reciprocal_f32(1 + exp2_f32(v * -1.44269504F));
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
