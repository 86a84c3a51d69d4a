/* Arithmetic whose rounding matters, and conversions. In a packed pair the first value takes the low bits. */
#pragma once

#include "arch/base.cuh"

INLINE u32 multiply_high(u32 a, u32 b)
{
    return __umulhi(a, b);
}

/* Never fused with a neighbouring addition. */
INLINE float multiply_f32(float a, float b)
{
    return __fmul_rn(a, b);
}

INLINE float fma_f32(float a, float b, float c)
{
    return __fmaf_rn(a, b, c);
}

INLINE s32 add_saturating(s32 a, s32 b)
{
    s32 sum;
    asm("add.sat.s32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

INLINE float f32_from_bits(u32 bits)
{
    return __uint_as_float(bits);
}

INLINE u32 bits_of_f32(float value)
{
    return __float_as_uint(value);
}

INLINE float f32_from_f16(u16 bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* To nearest even, saturating; NaN gives 0. */
INLINE s32 round_to_s32(float value)
{
    return __float2int_rn(value);
}

INLINE u32 pack_f16(float first, float second)
{
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

INLINE u32 pack_bf16(float first, float second)
{
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* These two saturate, and leave zeros above the pair. */
INLINE u32 pack_s8(s32 first, s32 second)
{
    u32 pair;
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(second), "r"(first));
    return pair;
}

INLINE u32 pack_s4(s32 first, s32 second)
{
    u32 pair;
    asm("cvt.pack.sat.s4.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(second), "r"(first));
    return pair;
}
