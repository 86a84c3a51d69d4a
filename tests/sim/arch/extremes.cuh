/* The host twin of kernels/arch/extremes.cuh. */
#pragma once

#include "arch/numbers.cuh"

INLINE float max_keeping_nan(float a, float b)
{
    return a != a || b != b ? a + b : max_f32(a, b);
}

INLINE float magnitude_of(float value)
{
    return __builtin_fabsf(value);
}

INLINE u32 truncate_to_u32(float value)
{
    return value >= 0x1p32F ? 0xFFFFFFFF : value > 0 ? (u32)value : 0;
}
