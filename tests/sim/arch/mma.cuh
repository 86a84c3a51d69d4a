/* The host twin of kernels/arch/mma.cuh. */
#pragma once

#include "arch/base.cuh"
#include "parts/dtype.h"

ENGINE void mma_issue(int a_type, int b_type, int bytes, void *sums, const u32 *a, const u32 *b);
ENGINE u32 round_to_tf32(u32 bits);
ENGINE u32 widen_f8e5m2(u32 four, int pair);
ENGINE u32 widen_f8e4m3(u32 four, int pair);

#ifdef MMA_A_TYPE /* the engine includes this file without it */

#if TYPE_IS_INTEGER(MMA_A_TYPE)
typedef s32 mma_sum;
#else
typedef float mma_sum;
#endif

INLINE void mma_32_bytes(mma_sum *sums, const u32 *a, const u32 *b)
{
    mma_issue(MMA_A_TYPE, MMA_B_TYPE, 32, sums, a, b);
}

INLINE void mma_16_bytes(mma_sum *sums, const u32 *a, const u32 *b)
{
    mma_issue(MMA_A_TYPE, MMA_B_TYPE, 16, sums, a, b);
}

#endif
