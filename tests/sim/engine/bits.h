/* Conversions that the compiler can vectorise, for the matrix instructions and numbers.c. */
#pragma once

#include <string.h>

#include "arch/base.cuh"

#if defined(__x86_64__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

static inline float sim_float(u32 bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline u32 sim_bits(float value)
{
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float sim_widen_f16(u16 half)
{
    /* Put into an f32's fields, the number is right but for the exponent's bias, even if it is subnormal. */
    const u32 scaled = sim_bits(sim_float((half & 0x7FFFU) << 13) * 0x1p112F);
    const u32 not_finite = (half & 0x7C00U) == 0x7C00U ? 0x7F800000U : 0;
    return sim_float(scaled | not_finite | (half & 0x8000U) << 16);
}

static inline s32 sim_clamp(s64 value, s32 lowest, s32 highest)
{
    return value < lowest ? lowest : value > highest ? highest : (s32)value;
}
