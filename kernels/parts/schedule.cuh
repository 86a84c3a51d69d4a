/* Which tiles a block computes, and which slice of their sums. Blocks are persistent: a cluster takes every
 * `clusters`-th job. A cluster that shares an operand may hold a tile beyond the matrix: it stores
 * nothing. */
#pragma once

#include "arch/cluster.cuh"
#include "parts/indices.cuh"
#include "parts/wgmma_shape.cuh"

typedef struct {
    int row, column;
} tile_origin;

enum { IS_SPLIT = SPLIT_K > 1 || SLICES_IN_MEMORY };

INLINE int cluster_index(void)
{
    return (int)((u32)block_index() / CLUSTER_BLOCKS);
}

INLINE int first_job(const schedule_args *schedule)
{
    return SLICES_IN_MEMORY ? modulo(cluster_index(), schedule->jobs) : cluster_index();
}

INLINE int slice_of_block(const schedule_args *schedule)
{
    return SLICES_IN_MEMORY ? quotient(cluster_index(), schedule->jobs) : SPLIT_K > 1 ? cluster_rank() : 0;
}

INLINE tile_origin tile_of(const schedule_args *schedule, int job)
{
    const int panel = quotient(job, schedule->panel_jobs), rest = modulo(job, schedule->panel_jobs);
    const divisor width = panel == schedule->last_panel ? schedule->last_jobs_across : schedule->jobs_across;
    const int down = quotient(rest, width),
              across = panel * schedule->jobs_across.value + modulo(rest, width);
    tile_origin tile;
    tile.row = (SHARE == SHARE_W ? 2 * down + cluster_rank() : down) * TILE_M;
    tile.column = (SHARE == SHARE_X ? 2 * across + cluster_rank() : across) * TILE_N;
    return tile;
}

INLINE int first_load(const schedule_args *schedule)
{
    const int slice = slice_of_block(schedule);
    return IS_SPLIT ? slice * schedule->slice_loads + smaller(slice, schedule->longer_slices) : 0;
}

INLINE int load_count(const schedule_args *schedule)
{
    return schedule->slice_loads + (IS_SPLIT && slice_of_block(schedule) < schedule->longer_slices);
}
