/* Arithmetic and conversions. Whatever NaN goes in, a GPU gives the one with all bits set but the sign. */
#include "arch/numbers.cuh"
#include "engine/bits.h"

#include <math.h>
#include <stdint.h>

enum { NAN_16 = 0x7FFF, NAN_32 = 0x7FFFFFFF };

static float canonical(float value)
{
    return isnan(value) ? sim_float(NAN_32) : value;
}

u32 multiply_high(u32 a, u32 b)
{
    return (u32)((u64)a * b >> 32);
}

float multiply_f32(float a, float b)
{
    return canonical(a * b);
}

float fma_f32(float a, float b, float c)
{
    return canonical(fmaf(a, b, c));
}

s32 add_saturating(s32 a, s32 b)
{
    return sim_clamp((s64)a + b, INT32_MIN, INT32_MAX);
}

float f32_from_bits(u32 bits)
{
    return sim_float(bits);
}

u32 bits_of_f32(float value)
{
    return sim_bits(value);
}

float f32_from_f16(u16 bits)
{
    return canonical(sim_widen_f16(bits));
}

s32 round_to_s32(float value)
{
    if (isnan(value))
        return 0;
    return value >= 0x1p31F ? INT32_MAX : value <= -0x1p31F ? INT32_MIN : (s32)rintf(value);
}

static u32 shift_to_nearest_even(u32 bits, int places)
{
    return (bits + (1U << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

static u32 narrow_f16(float value)
{
    if (isnan(value))
        return NAN_16;
    const u32 sign = sim_bits(value) >> 16 & 0x8000;
    const float size = fabsf(value);
    if (size >= 0x1p16F)
        return sign | 0x7C00;
    if (size < 0x1p-14F)
        return sign | (u32)rintf(size * 0x1p24F);
    return sign | shift_to_nearest_even(sim_bits(size * 0x1p-112F), 13);
}

static u32 narrow_bf16(float value)
{
    return isnan(value) ? NAN_16 : shift_to_nearest_even(sim_bits(value), 16);
}

u32 pack_f16(float first, float second)
{
    return narrow_f16(first) | narrow_f16(second) << 16;
}

u32 pack_bf16(float first, float second)
{
    return narrow_bf16(first) | narrow_bf16(second) << 16;
}

u32 pack_s8(s32 first, s32 second)
{
    return ((u32)sim_clamp(first, -128, 127) & 0xFF) | ((u32)sim_clamp(second, -128, 127) & 0xFF) << 8;
}

u32 pack_s4(s32 first, s32 second)
{
    return ((u32)sim_clamp(first, -8, 7) & 0xF) | ((u32)sim_clamp(second, -8, 7) & 0xF) << 4;
}
