/* What follows from the wgmma tier's compile-time constants, which the host defines:
 *
 *   TILE_M, WGMMA_N, TILE_K   a tile's rows and columns, and the terms that one step adds
 *   GROUPS                    warpgroups that share a tile's rows; together they are a team
 *   TEAMS                     1, or 2 that take tiles in turn, so that one stores while the other multiplies
 *   BLOCKS                    that fit one multiprocessor
 *   SHARE, SPLIT_K            what a cluster does, if anything: share an operand, or split the sum
 *   SLICES_IN_MEMORY          the sum is split, and each block stores its slice into a y of its own
 *   STORE_BYTES, STORE_BUFFERS, STORE_RUN, ADDEND_BY_COPY   see store_boxes.cuh; 0 if that is not used
 *   PIXEL_RUN                 see store_pixels.cuh; likewise
 *   PROMOTES                  each step is summed apart and then added in f32, which fp8 needs for precision
 *   SIXTEENFOLD_SUMS          the sums of s4 stay 16 times too large, which the epilogue's factor undoes
 *   WGMMA_TRANSPOSES          see arch/wgmma.cuh; a transposed w comes in blocks of W_BLOCK_COLUMNS
 *   GATHER_BYTES              see window_gather.cuh; 0 if that is not used
 *   TURNS_WINDOWS             see turned_windows.cuh
 *   MATH_REGISTERS, LOADER_REGISTERS   what each kind of warp has after an exchange, or 0 for none */
#pragma once

#include "parts/dtype.h"
#include "parts/wgmma_args.h"

/* Hopper has no 4-bit instruction: x is widened in registers, and the filter ahead of the kernel. */
#if IN_TYPE == TYPE_S4
#define WGMMA_TYPE TYPE_S8
#define WGMMA_B_TYPE TYPE_S8
#else
#define WGMMA_TYPE IN_TYPE
#define WGMMA_B_TYPE W_TYPE
#endif

#include "arch/wgmma.cuh"

enum {
    TILE_N = WGMMA_N,
    X_ROW_BYTES = TILE_K * TYPE_BITS(IN_TYPE) / 8,
    W_ROW_BYTES = TILE_K * TYPE_BITS(WGMMA_TYPE) / 8,
    /* Transposed, a stage of w is blocks of columns, each with a row for every term. */
    W_IS_TRANSPOSED = WGMMA_TRANSPOSES >> 1,
    W_SWIZZLE_BYTES = !W_IS_TRANSPOSED ? W_ROW_BYTES : 2 * W_BLOCK_COLUMNS,
    SLABS = TILE_M / SLAB_ROWS / GROUPS,
    CLUSTER_BLOCKS = SHARE == SHARE_NONE ? SPLIT_K : 2,
    TEAM_WARPS = 4 * GROUPS,
    MATH_WARPS = TEAMS * TEAM_WARPS,
    /* Two warps load, or four if they gather or turn. Only a whole warpgroup can give its registers away. */
    THREADS = 32 * (MATH_WARPS + (MATH_REGISTERS || GATHER_BYTES || TURNS_WINDOWS ? 4 : 2)),
};

typedef wgmma_sum warp_sums[SLABS][TILE_N / 2];

/* The first of the 16 rows of a tile that a team's warp holds in one of its slabs. */
INLINE int first_row_of(int team_warp, int slab)
{
    return ((team_warp >> 2) * SLABS + slab) * SLAB_ROWS + (team_warp & 3) * 16;
}
