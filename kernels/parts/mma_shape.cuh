/* The shape of a block on the mma tier.
 *
 * A block computes TILE_M by TILE_N sums, and each of its warps WARP_M by WARP_N of them. It takes TILE_K
 * terms in a step. A stage of shared memory holds one step: A's rows and then B's, swizzled. A warp
 * multiplies a step in slices, as many bytes of each row as one instruction takes.
 *
 * Constants: those above, STAGES, COLUMN_RUN, and IN_TYPE and W_TYPE for A and B. */
#pragma once

#include "parts/dtype.h"
#include "parts/indices.cuh"

enum {
    HAS_ASYNC_COPY = __CUDA_ARCH__ >= 800,
    SLICE_BYTES = __CUDA_ARCH__ >= 800 ? 32 : 16,
    WARPS_ACROSS = TILE_N / WARP_N,
    THREADS = 32 * TILE_M / WARP_M * WARPS_ACROSS,
    ROW_BYTES = TILE_K * TYPE_BITS(IN_TYPE) / 8,
    SLICES = ROW_BYTES / SLICE_BYTES,
    B_OFFSET = TILE_M * ROW_BYTES,
    STAGE_BYTES = (TILE_M + TILE_N) * ROW_BYTES,
};

INLINE int warp_first_row(void)
{
    return (int)((u32)thread_index() / 32 / WARPS_ACROSS * WARP_M);
}

INLINE int warp_first_column(void)
{
    return (int)((u32)thread_index() / 32 % WARPS_ACROSS * WARP_N);
}

/* The instruction leaves a lane with two of every eight columns. So B's rows are shuffled on their way to a
 * stage, and the lane's columns are in truth runs of COLUMN_RUN, which it can store in one access each. This
 * gives the column at a place in the stage. It only moves bits, so it may be applied to each part of a place.
 */
INLINE int column_at(int place)
{
    const int within = place & (4 * COLUMN_RUN - 1);
    return place - within + (within >> 1 & 3) * COLUMN_RUN + (within >> 3) * 2 + (within & 1);
}
