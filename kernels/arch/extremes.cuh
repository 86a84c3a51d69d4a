/* Arithmetic that is defined for NaN and at the ends of a range. */
#pragma once

#include "arch/base.cuh"

/* NaN if either is. It ranks +0 above -0. */
INLINE float max_keeping_nan(float a, float b)
{
#if __CUDA_ARCH__ >= 800
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
#else
    return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

INLINE float magnitude_of(float value)
{
    return fabsf(value);
}

/* Towards zero, saturating; NaN gives 0. */
INLINE u32 truncate_to_u32(float value)
{
    return __float2uint_rz(value);
}
