/* Which tile a block of the simt tier takes, and which slice of its sums.
 *
 * Constants: GROUPS_TOGETHER   the groups whose output channels are the columns of one product */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/simt_shape.cuh"

typedef struct {
    s64 first_row;
    int first_group, first_filter, end_filter;
    int slice, first_step, end_step;
} block_job;

INLINE block_job job_of_block(const simt_schedule *schedule, const conv_geometry *conv)
{
    const int line = quotient(block_index(), schedule->tiles_across);
    const int plane = quotient(line, schedule->products);
    block_job job;
    job.first_row = (s64)modulo(plane, schedule->tiles_down) * TILE_M;
    job.first_group = modulo(line, schedule->products) * GROUPS_TOGETHER;
    job.first_filter =
        job.first_group * conv->filters + modulo(block_index(), schedule->tiles_across) * TILE_N;
    job.end_filter = smaller(job.first_group + GROUPS_TOGETHER, conv->groups) * conv->filters;
    job.slice = quotient(plane, schedule->tiles_down);
    job.first_step = smaller(job.slice * schedule->slice_steps, schedule->steps);
    job.end_step = smaller(job.first_step + schedule->slice_steps, schedule->steps);
    return job;
}

INLINE int filter_of_column(const block_job *job, int column)
{
    return job->first_filter + first_column_of_thread() + columns_from_first(column);
}
