/* How the mma tier divides a forward convolution: a job is one tile of one group, or with PARTIAL_SUMS a part
 * of its terms. */
#pragma once

#include "conv_mma.h"
#include "parts/mma_shape.cuh"

typedef struct {
    s64 row;
    int rows; /* that exist, in the tile */
    int filter, group, split;
    int first_step, steps;
} conv_job;

/* Jobs that run together read the same pixels of x. */
INLINE conv_job find_job(const conv_mma_args *args, int number)
{
    const int line = quotient(number, args->tiles_across), plane = quotient(line, args->groups);
    const int tile_down = PARTIAL_SUMS ? quotient(plane, args->splits) : plane;
    conv_job job;
    job.row = (s64)tile_down * TILE_M;
    job.rows = tile_down < args->whole_tiles_down ? TILE_M : args->last_rows;
    job.filter = (number - line * args->tiles_across.value) * TILE_N;
    job.group = line - plane * args->groups.value;
    job.split = PARTIAL_SUMS ? plane - tile_down * args->splits.value : 0;
    job.first_step =
        PARTIAL_SUMS ? job.split * args->split_steps + smaller(job.split, args->longer_splits) : 0;
    job.steps = args->split_steps + (PARTIAL_SUMS && job.split < args->longer_splits);
    return job;
}
