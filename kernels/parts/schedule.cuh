/* Which tiles a block computes, and which slice of their sums. Blocks are persistent: a cluster takes every
 * `clusters`-th job. A cluster that shares an operand may hold a tile beyond the matrix: it loads zeros and
 * stores nothing. */
#pragma once

#include "arch/cluster.cuh"
#include "parts/indices.cuh"
#include "parts/wgmma_shape.cuh"

typedef struct {
    int row, column;
} tile_origin;

INLINE int rank_in_cluster(void)
{
    return CLUSTER_BLOCKS > 1 ? cluster_rank() : 0;
}

INLINE int first_job(void)
{
    return (int)((u32)block_index() / CLUSTER_BLOCKS);
}

INLINE tile_origin tile_of(const schedule_args *schedule, int job)
{
    const int down = quotient(job, schedule->jobs_across), across = modulo(job, schedule->jobs_across);
    tile_origin tile;
    tile.row = (SHARE == SHARE_W ? 2 * down + cluster_rank() : down) * TILE_M;
    tile.column = (SHARE == SHARE_X ? 2 * across + cluster_rank() : across) * TILE_N;
    return tile;
}

INLINE int first_load(const schedule_args *schedule)
{
    return SPLIT_K > 1
               ? cluster_rank() * schedule->slice_loads + smaller(cluster_rank(), schedule->longer_slices)
               : 0;
}

INLINE int load_count(const schedule_args *schedule)
{
    return schedule->slice_loads + (SPLIT_K > 1 && cluster_rank() < schedule->longer_slices);
}
