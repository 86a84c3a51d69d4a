/* Roots without a branch, which would keep the compiler from moving loads past them. */
#pragma once

#include "arch/base.cuh"

/* 1 / sqrt(value), within 2 ulp. */
INLINE float inverse_root_f32(float value)
{
    float root;
    asm("rsqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(value));
    return root;
}
