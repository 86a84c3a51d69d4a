/* The shape of a block on the mma tier.
 *
 * A block computes TILE_M by TILE_N sums, and each of its warps WARP_M by WARP_N of them. It takes TILE_K
 * terms in a step. A stage of shared memory holds one step: A's rows and then B's, swizzled. A warp
 * multiplies a step in slices, as many bytes of each row as one instruction takes.
 *
 * Constants: those above, STAGES, SLICE_BYTES (16 or 32), and IN_TYPE and W_TYPE for A and B. */
#pragma once

#include "parts/dtype.h"
#include "parts/indices.cuh"

enum {
    WARPS_ACROSS = TILE_N / WARP_N,
    THREADS = 32 * TILE_M / WARP_M * WARPS_ACROSS,
    ROW_BYTES = TILE_K * TYPE_BITS(IN_TYPE) / 8,
    SLICES = ROW_BYTES / SLICE_BYTES,
    B_OFFSET = TILE_M * ROW_BYTES,
    STAGE_BYTES = (TILE_M + TILE_N) * ROW_BYTES,
};

INLINE int warp_first_row(void)
{
    return thread_index() / 32 / WARPS_ACROSS * WARP_M;
}

INLINE int warp_first_column(void)
{
    return thread_index() / 32 % WARPS_ACROSS * WARP_N;
}
