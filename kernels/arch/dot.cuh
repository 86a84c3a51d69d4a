/* Products on the ordinary cores. The 4x4 forms are sixteen instructions each, under one name so that the
 * simulator pays for one call: they add a[i] times b[j] to sums[4 * i + j]. */
#pragma once

#include "arch/base.cuh"

/* Adds the four products of a's and b's bytes to `sum`, and wraps around. The last two are constants. */
INLINE s32 dot_bytes(u32 a, u32 b, s32 sum, bool a_is_signed, bool b_is_signed)
{
    if (a_is_signed && b_is_signed)
        asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    else if (a_is_signed)
        asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    else if (b_is_signed)
        asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    else
        asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

INLINE void dot_bytes_4x4(s32 *sums, const u32 *a, const u32 *b, bool a_is_signed, bool b_is_signed)
{
    UNROLL
    for (int at = 0; at < 16; at++)
        sums[at] = dot_bytes(a[at / 4], b[at % 4], sums[at], a_is_signed, b_is_signed);
}

/* a and b hold the bits of f32. */
INLINE void fma_4x4(float *sums, const u32 *a, const u32 *b)
{
    UNROLL
    for (int at = 0; at < 16; at++)
        sums[at] = __fmaf_rn(__uint_as_float(a[at / 4]), __uint_as_float(b[at % 4]), sums[at]);
}
