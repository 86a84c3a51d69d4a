/* The host twin of kernels/arch/wgmma.cuh. */
#pragma once

#include "arch/base.cuh"
#include "parts/dtype.h"

/* A comes from `a_words`, or from the descriptor `a` if that is NULL. */
ENGINE void wgmma_issue(int type, int b_type, int n, int transposes, void *sums, const u32 *a_words, u64 a,
                        u64 b, bool add);
ENGINE void wgmma_fence(void);
ENGINE void wgmma_commit(void);
ENGINE void wgmma_wait(int pending);
ENGINE void wgmma_hold(void *sums);
ENGINE void wgmma_hold_fragment(u32 *a);
ENGINE void sync_warpgroup(void);
ENGINE void warpgroup_pair_wait(int number);
ENGINE void warpgroup_pair_arrive(int number);
ENGINE void warpgroup_shrink_registers(int count);
ENGINE void warpgroup_grow_registers(int count);

#define wgmma_shape_from_shared(shape, transposes, sums, a, b, add) \
    wgmma_issue(WGMMA_TYPE, WGMMA_B_TYPE, WGMMA_N##shape, transposes, sums, 0, a, b, add)
#define wgmma_shape_from_registers(shape, transposes, sums, a, b, add) \
    wgmma_issue(WGMMA_TYPE, WGMMA_B_TYPE, WGMMA_N##shape, transposes, sums, a, 0, b, add)
#define wgmma_shape_hold(shape, sums) wgmma_hold(sums)

#ifdef WGMMA_N /* the engine includes this file without it */

#if TYPE_IS_INTEGER(WGMMA_TYPE)
typedef s32 wgmma_sum;
#else
typedef float wgmma_sum;
#endif

INLINE void wgmma_from_shared(wgmma_sum *sums, u64 a, u64 b, bool add)
{
    wgmma_shape_from_shared(, WGMMA_TRANSPOSES, sums, a, b, add);
}

INLINE void wgmma_from_registers(wgmma_sum *sums, const u32 *a, u64 b, bool add)
{
    wgmma_shape_from_registers(, WGMMA_TRANSPOSES, sums, a, b, add);
}

#endif
