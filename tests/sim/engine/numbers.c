/* Arithmetic and conversions. Whatever NaN goes in, a GPU gives the one with all bits set but the sign. */
#include "arch/numbers.cuh"
#include "engine/bits.h"

#include <math.h>
#include <stdint.h>

enum { NAN_8 = 0x7F, NAN_16 = 0x7FFF, NAN_32 = 0x7FFFFFFF };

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

static float flushed(float value)
{
    return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : canonical(value);
}

/* A GPU's last bits may differ in these three. */
float exp2_f32(float value)
{
    return flushed(exp2f(value));
}

float reciprocal_f32(float value)
{
    return flushed(1 / flushed(value));
}

float divide_f32(float a, float b)
{
    return a / b;
}

float sqrt_f32(float value)
{
    return sqrtf(value);
}

float max_f32(float a, float b)
{
    return isnan(a) || b > a || (b == a && signbit(a)) ? b : a;
}

float log_f32(float value)
{
    return logf(value);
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

float f32_from_f8e4m3(u8 bits)
{
    const int exponent = bits >> 3 & 15, fraction = bits & 7;
    const float size = exponent ? ldexpf((float)(8 + fraction), exponent - 10) : ldexpf((float)fraction, -9);
    return (bits & 0x7F) == NAN_8 ? sim_float(NAN_32) : bits & 0x80 ? -size : size;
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

static u32 narrow_f8(float value, int fraction_bits, int least_exponent, float largest)
{
    if (isnan(value))
        return NAN_8;
    const float size = fminf(fabsf(value), largest);
    const int exponent = ilogbf(fmaxf(size, ldexpf(1, least_exponent)));
    const u32 steps = (u32)rintf(ldexpf(size, fraction_bits - exponent));
    return (sim_bits(value) >> 24 & 0x80) | (((u32)(exponent - least_exponent) << fraction_bits) + steps);
}

u32 pack_f16(float first, float second)
{
    return narrow_f16(first) | narrow_f16(second) << 16;
}

u32 pack_bf16(float first, float second)
{
    return narrow_bf16(first) | narrow_bf16(second) << 16;
}

u32 pack_f8e4m3(float first, float second)
{
    return narrow_f8(first, 3, -6, 448) | narrow_f8(second, 3, -6, 448) << 8;
}

u32 pack_f8e5m2(float first, float second)
{
    return narrow_f8(first, 2, -14, 57344) | narrow_f8(second, 2, -14, 57344) << 8;
}

u32 pack_u8(s32 first, s32 second)
{
    return (u32)sim_clamp(first, 0, 255) | (u32)sim_clamp(second, 0, 255) << 8;
}

u32 pack_s8(s32 first, s32 second)
{
    return ((u32)sim_clamp(first, -128, 127) & 0xFF) | ((u32)sim_clamp(second, -128, 127) & 0xFF) << 8;
}

u32 pack_s4(s32 first, s32 second)
{
    return ((u32)sim_clamp(first, -8, 7) & 0xF) | ((u32)sim_clamp(second, -8, 7) & 0xF) << 4;
}
