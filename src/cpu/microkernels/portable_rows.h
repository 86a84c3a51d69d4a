/* Rows of elements into and out of f32, and the epilogue between the two. The conversions choose with masks
 * instead of branches, so that the compiler vectorises the loops around them. */
#pragma once

#include "core/activation.h"
#include "core/dtype.h"
#include "cpu/microkernels/microkernels.h"

#include <math.h>
#include <string.h>

/* ---- One element ----------------------------------------------------------------------------------- */

enum { MAGNITUDE_MASK = INT32_MAX, INFINITY_BITS = 0x7F800000, F16_REBIAS = (127 - 15) << 23 };

static inline int32_t bits_of(float value)
{
    return (wk_sum){.real = value}.integer;
}

static inline float from_bits(int32_t bits)
{
    return (wk_sum){.integer = bits}.real;
}

static inline int32_t choose(bool condition, int32_t if_true, int32_t if_false)
{
    const int32_t mask = -(int32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

static inline int32_t at_most(int32_t value, int32_t highest)
{
    return value < highest ? value : highest;
}

static inline int32_t at_least(int32_t value, int32_t lowest)
{
    return value > lowest ? value : lowest;
}

/* Drops the low bits of a number that is not negative, rounding to nearest even. */
static inline int32_t round_off(int32_t value, int bits)
{
    return (value + (1 << (bits - 1)) - 1 + (value >> bits & 1)) >> bits;
}

static inline float from_f16(int16_t half)
{
    const int32_t magnitude = half & 0x7FFF;
    const int32_t normal = (magnitude << 13) + choose(magnitude >= 0x7C00, 2 * F16_REBIAS, F16_REBIAS);
    const int32_t subnormal = bits_of((float)magnitude * 0x1p-24F);
    return from_bits(choose(magnitude < 0x400, subnormal, normal) | (half & INT32_MIN));
}

/* As an f16 with the same fields, whose bias is 8 more. The top exponent bit is set only to make NaN. */
static inline float from_e4m3(int8_t byte)
{
    return from_f16((int16_t)((byte * 128 & ~0x4000) | choose((byte & 0x7F) == 0x7F, 0x4000, 0))) * 0x1p8F;
}

static inline uint16_t to_f16(float value)
{
    const int32_t magnitude = bits_of(value) & MAGNITUDE_MASK;
    const int32_t normal = at_most(round_off(at_least(magnitude - F16_REBIAS, 0), 13), 0x7C00);
    /* Next to 0.5 the floats are as far apart as subnormal halves, so the addition does the rounding. */
    const int32_t subnormal = bits_of(fabsf(value) + 0.5F) - bits_of(0.5F);
    const int32_t number = choose(magnitude < bits_of(0x1p-14F), subnormal, normal);
    return (uint16_t)(choose(magnitude > INFINITY_BITS, 0x7E00, number) | (bits_of(value) >> 16 & 0x8000));
}

static inline uint16_t to_bf16(float value)
{
    const int32_t magnitude = bits_of(value) & MAGNITUDE_MASK;
    const int32_t number = round_off(at_most(magnitude, INFINITY_BITS), 16);
    return (uint16_t)(choose(magnitude > INFINITY_BITS, 0x7FC0, number) | (bits_of(value) >> 16 & 0x8000));
}

/* Next to 1.5 * 2^23 the floats are the integers, so the addition rounds. */
static inline int32_t to_small_integer(float value, int32_t lowest, int32_t highest)
{
    const int32_t zero = bits_of(0x1.8p23F);
    const int32_t clamped = at_most(at_least(bits_of(value + 0x1.8p23F), zero + lowest), zero + highest);
    return choose(isnan(value), 0, clamped - zero);
}

static inline int32_t to_s32(float value)
{
    const bool fits = fabsf(value) < 0x1p31F;
    const int32_t rounded = (int32_t)rintf(from_bits(choose(fits, bits_of(value), 0)));
    return choose(fits || isnan(value), rounded, choose(value < 0, INT32_MIN, INT32_MAX));
}

static inline float from_nibble(int bits)
{
    return (float)(((bits & 15) ^ 8) - 8);
}

static inline int32_t add_saturating(int32_t a, int32_t b)
{
    return at_least(at_most(a, INT32_MAX - at_least(b, 0)), INT32_MIN - at_most(b, 0)) + b;
}

/* ---- Rows ------------------------------------------------------------------------------------------ */

static void widen_s4(const uint8_t *data, int64_t first, int64_t count, float *restrict values)
{
    const uint8_t *bytes = data + first / 2;
    if (first % 2) {
        *values++ = from_nibble(*bytes++ >> 4);
        count--;
    }
    for (int64_t i = 0; i < count / 2; i++) {
        values[2 * i] = from_nibble(bytes[i]);
        values[2 * i + 1] = from_nibble(bytes[i] >> 4);
    }
    if (count % 2)
        values[count - 1] = from_nibble(bytes[count / 2]);
}

static void widen(const wk_row *row, int64_t count, float *restrict values)
{
    const void *data = row->data;
    const int64_t first = row->first, stride = row->stride;
    switch (row->dtype) {
    case WK_F32:
        for (int64_t i = 0; i < count; i++)
            values[i] = ((const float *)data)[first + i * stride];
        break;
    case WK_F16:
        for (int64_t i = 0; i < count; i++)
            values[i] = from_f16(((const int16_t *)data)[first + i * stride]);
        break;
    case WK_BF16:
        for (int64_t i = 0; i < count; i++)
            values[i] = from_bits(((const int16_t *)data)[first + i * stride] * 65536);
        break;
    case WK_S32:
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)((const int32_t *)data)[first + i * stride];
        break;
    case WK_S8:
        for (int64_t i = 0; i < count; i++)
            values[i] = ((const int8_t *)data)[first + i * stride];
        break;
    case WK_U8:
        for (int64_t i = 0; i < count; i++)
            values[i] = ((const uint8_t *)data)[first + i * stride];
        break;
    case WK_F8E4M3:
        for (int64_t i = 0; i < count; i++)
            values[i] = from_e4m3(((const int8_t *)data)[first + i * stride]);
        break;
    case WK_F8E5M2:
        for (int64_t i = 0; i < count; i++)
            values[i] = from_f16((int16_t)(((const int8_t *)data)[first + i * stride] * 256));
        break;
    case WK_S64:
    case WK_BOOL:
        for (int64_t i = 0; i < count; i++)
            values[i] = wk_load_float(row->dtype, data, first + i * stride);
        break;
    case WK_S4:
        widen_s4(data, first, count, values);
        break;
    }
}

static void narrow_s4(const float *values, int64_t count, uint8_t *restrict bytes)
{
    for (int64_t i = 0; i < count / 2; i++)
        bytes[i] = (uint8_t)((to_small_integer(values[2 * i], -8, 7) & 15) +
                             to_small_integer(values[2 * i + 1], -8, 7) * 16);
    if (count % 2)
        bytes[count / 2] = (uint8_t)(to_small_integer(values[count - 1], -8, 7) & 15);
}

static void narrow(const float *restrict values, int64_t count, const wk_row *row)
{
    void *data = row->data;
    const int64_t first = row->first, stride = row->stride;
    switch (row->dtype) {
    case WK_F32:
        for (int64_t i = 0; i < count; i++)
            ((float *)data)[first + i * stride] = values[i];
        break;
    case WK_F16:
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)data)[first + i * stride] = to_f16(values[i]);
        break;
    case WK_BF16:
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)data)[first + i * stride] = to_bf16(values[i]);
        break;
    case WK_S32:
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)data)[first + i * stride] = to_s32(values[i]);
        break;
    case WK_S8:
        for (int64_t i = 0; i < count; i++)
            ((int8_t *)data)[first + i * stride] = (int8_t)to_small_integer(values[i], INT8_MIN, INT8_MAX);
        break;
    case WK_U8:
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)data)[first + i * stride] = (uint8_t)to_small_integer(values[i], 0, UINT8_MAX);
        break;
    case WK_F8E4M3:
    case WK_F8E5M2:
    case WK_S64:
    case WK_BOOL:
        for (int64_t i = 0; i < count; i++)
            wk_store_float(row->dtype, data, first + i * stride, values[i]);
        break;
    case WK_S4:
        narrow_s4(values, count, (uint8_t *)data + first / 2);
        break;
    }
}

static void add_integers(const float *restrict values, int64_t count, bool accumulate, wk_sum *restrict sums)
{
    for (int64_t i = 0; i < count; i++)
        sums[i].integer = add_saturating(choose(accumulate, sums[i].integer, 0), (int32_t)values[i]);
}

static void scale_and_add(const wk_row_epilogue *epilogue, float *restrict values, int64_t count,
                          float *restrict addend)
{
    const float *factors = epilogue->factors, beta = epilogue->beta, *bias = epilogue->real_bias;
    if (bias)
        for (int64_t i = 0; i < count; i++)
            values[i] = fmaf(factors[i], values[i], bias[i]);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] *= factors[i];

    if (beta == 0)
        return;
    widen(&epilogue->addend, count, addend);
    for (int64_t i = 0; i < count; i++)
        values[i] = fmaf(beta, addend[i], values[i]);
}

/* In portable_functions.h. */
static void activate(wk_activation activation, const float parameter[2], float *values, int64_t count);

static void finish(const wk_row_epilogue *epilogue, wk_sum *sums, int64_t count, float *scratch)
{
    const wk_row output = epilogue->output;
    int32_t *integers = &sums->integer;
    if (epilogue->integer_bias)
        for (int64_t i = 0; i < count; i++)
            integers[i] = add_saturating(integers[i], epilogue->integer_bias[i]);

    if (epilogue->stores_exact_sums) {
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)output.data)[output.first + i * output.stride] = integers[i];
        return;
    }
    float *values = epilogue->integer_sums ? scratch : &sums->real;
    if (epilogue->integer_sums)
        widen(&(wk_row){WK_S32, integers, 0, 1}, count, values);
    scale_and_add(epilogue, values, count, scratch + count);
    activate(epilogue->activation, epilogue->parameter, values, count);
    if (epilogue->out_scales)
        for (int64_t i = 0; i < count; i++)
            values[i] = fmaf(values[i], epilogue->out_scales[i], epilogue->out_zero_point);
    if (output.dtype != WK_F32 || values != (float *)output.data + output.first)
        narrow(values, count, &output);
}
