/* Arithmetic whose rounding matters, and conversions. In a packed pair the first value takes the low bits.
 * Where a target lacks an instruction, software gives the same bits. */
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

/* These two take one instruction each and are within 2 ulp. They read and write subnormals as zero. */
INLINE float exp2_f32(float value)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value));
    return power;
}

INLINE float reciprocal_f32(float value)
{
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(value));
    return reciprocal;
}

/* These two are correctly rounded. */
INLINE float divide_f32(float a, float b)
{
    return __fdiv_rn(a, b);
}

INLINE float sqrt_f32(float value)
{
    return __fsqrt_rn(value);
}

/* It ignores a NaN beside a number, and ranks +0 above -0. */
INLINE float max_f32(float a, float b)
{
    return fmaxf(a, b);
}

/* Within 2 ulp. */
INLINE float log_f32(float value)
{
    return logf(value);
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

INLINE float f32_from_f8e4m3(u8 bits)
{
#if __CUDA_ARCH__ >= 890
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)bits));
    return f32_from_f16((u16)pair);
#else
    /* Put into an f16's fields, the number is right but for the exponent's bias, even if it is subnormal. */
    const u32 half = (bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7;
    return f32_from_f16((u16)half) * 256;
#endif
}

/* To nearest even, saturating; NaN gives 0. */
INLINE s32 round_to_s32(float value)
{
    return __float2int_rn(value);
}

INLINE u32 pack_f16(float first, float second)
{
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
#else
    asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(pair)
        : "f"(first), "f"(second));
#endif
    return pair;
}

#if __CUDA_ARCH__ < 890
/* Drops the low bits, to nearest even. */
INLINE u32 software_round(u32 bits, int places)
{
    return (bits + (1U << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

INLINE u32 software_bf16(float value)
{
    return value != value ? 0x7FFF : software_round(bits_of_f32(value), 16);
}

INLINE u32 software_f8(float value, int fraction_bits, u32 bias, float largest)
{
    const u32 size = min(bits_of_f32(value) & 0x7FFFFFFF, bits_of_f32(largest));
    const u32 least_normal = (128 - bias) << 23;
    const u32 normal = software_round(size - ((127 - bias) << 23), 23 - fraction_bits);
    /* The last place of this number is worth one subnormal step, so adding to it rounds. */
    const u32 rounder = least_normal + ((23 - fraction_bits) << 23);
    const u32 subnormal = bits_of_f32(__fadd_rn(f32_from_bits(size), f32_from_bits(rounder))) - rounder;
    const u32 sign = bits_of_f32(value) >> 24 & 0x80;
    return value != value ? 0x7F : sign | (size < least_normal ? subnormal : normal);
}
#endif

INLINE u32 pack_bf16(float first, float second)
{
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return software_bf16(first) | software_bf16(second) << 16;
#endif
}

/* The rest saturate, and leave zeros above the pair. Infinity too becomes the largest finite fp8. */
INLINE u32 pack_f8e4m3(float first, float second)
{
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return software_f8(first, 3, 7, 448) | software_f8(second, 3, 7, 448) << 8;
#endif
}

INLINE u32 pack_f8e5m2(float first, float second)
{
#if __CUDA_ARCH__ >= 890
    u16 pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return software_f8(first, 2, 15, 57344) | software_f8(second, 2, 15, 57344) << 8;
#endif
}

INLINE u32 pack_u8(s32 first, s32 second)
{
    u32 pair;
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(second), "r"(first));
    return pair;
}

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
