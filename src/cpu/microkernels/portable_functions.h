/* Exponentials, the activations that are made of them, and the sums of softmax and the norms. The compiler
 * vectorises these loops, which it cannot around libm. Every instruction set gives the same bits. */
#pragma once

#include "cpu/microkernels/portable_rows.h"

/* Within 2 ulp. It gives 0 below 2^-126, and infinity a little early, from 2^127.5 on. */
static inline float exponential(float value)
{
    const float rounder = 0x1.8p23F + 127; /* the sum's last bits are the result's exponent field */
    const float rounded = value * 1.44269504F + rounder, twos = rounded - rounder;
    /* ln 2 comes in two parts, of which the first multiplies exactly. */
    const float r = value - twos * 0x1.62E4p-1F - twos * 0x1.7F7D1Cp-20F, square = r * r;
    const float higher = 1.0F / 24 + r * (1.0F / 120) + square * (1.0F / 720 + r * (1.0F / 5040));
    const float series = 1 + (r + square * (0.5F + r * (1.0F / 6) + square * higher));
    const int32_t power = bits_of(series * from_bits((bits_of(rounded) & 0xFF) << 23));
    return from_bits(choose(value < -87.33654F, 0, choose(value > 88.4F, INFINITY_BITS, power)));
}

static inline float logistic(float v)
{
    return 1 / (1 + exponential(-v));
}

/* The polynomial is that of quick_gelu in kernels/parts/activation.cuh. */
static inline float gelu(float v)
{
    const float size = fabsf(v), square = size * size;
    const float higher =
        -2.21657931e-4F - size * 1.44752397e-4F + square * (2.92671393e-5F - size * 1.87023045e-6F);
    const float middle = -0.0525467396F + size * (7.15487497e-3F + size * higher);
    const float tail =
        0.5F * exponential(0.693147181F * size * (-1.15110624F + size * (-0.459195554F + size * middle)));
    return v * from_bits(choose(v < 0, bits_of(tail), bits_of(1 - tail)));
}

static void activate(wk_activation activation, const float parameter[2], float *values, int64_t count)
{
    const float slope = activation == WK_LEAKY_RELU     ? parameter[0]
                        : activation == WK_GELU_SIGMOID ? 1.702F
                                                        : 1;
    if (activation == WK_LEAKY_RELU)
        for (int64_t i = 0; i < count; i++)
            values[i] *= from_bits(choose(values[i] < 0, bits_of(slope), bits_of(1)));
    else if (wk_activation_is_exact(activation))
        wk_activate(activation, parameter, values, count);
    else if (activation == WK_GELU)
        for (int64_t i = 0; i < count; i++)
            values[i] = gelu(values[i]);
    else if (activation == WK_GELU_TANH)
        for (int64_t i = 0; i < count; i++)
            values[i] *= logistic(values[i] * (1.59576912F + 0.0713548163F * values[i] * values[i]));
    else if (activation == WK_SIGMOID)
        for (int64_t i = 0; i < count; i++)
            values[i] = logistic(values[i]);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] *= logistic(slope * values[i]);
}

static void exponentiate(const float *values, int64_t count, float less, float *restrict powers)
{
    for (int64_t i = 0; i < count; i++)
        powers[i] = exponential(values[i] - less);
}

/* From a float's bits to an integer of the same rank, and back. */
static inline int32_t ranked(int32_t bits)
{
    return bits ^ (bits >> 31 & MAGNITUDE_MASK);
}

static float largest(const float *values, int64_t count, float least)
{
    int32_t rank = ranked(bits_of(least));
    for (int64_t i = 0; i < count; i++)
        rank = at_least(ranked(bits_of(values[i])), rank);
    return from_bits(ranked(rank));
}

/* The compiler may not reorder one sum, but it can run several side by side. */
enum { STRANDS = 32 };

static inline double term_of(const float *a, const float *b, double origin, int64_t i, bool multiplies)
{
    return multiplies ? (a[i] - origin) * (b[i] - origin) : a[i];
}

static inline double add_terms(const float *a, const float *b, double origin, int64_t count, bool multiplies)
{
    const int64_t whole = count / STRANDS * STRANDS;
    double total = 0;
    if (whole > 0) {
        double strands[STRANDS] = {0};
        for (int64_t first = 0; first < whole; first += STRANDS)
            for (int i = 0; i < STRANDS; i++)
                strands[i] += term_of(a, b, origin, first + i, multiplies);
        for (int i = 0; i < STRANDS; i += 4)
            total += (strands[i] + strands[i + 1]) + (strands[i + 2] + strands[i + 3]);
    }
    for (int64_t i = whole; i < count; i++)
        total += term_of(a, b, origin, i, multiplies);
    return total;
}

static double sum_values(const float *values, int64_t count)
{
    return add_terms(values, values, 0, count, false);
}

static double sum_products(const float *a, const float *b, double origin, int64_t count)
{
    return add_terms(a, b, origin, count, true);
}
