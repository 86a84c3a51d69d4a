/* The host's half of kernels/parts/sweep.h. */
#pragma once

#include "core/arithmetic.h"
#include "cuda/divisor.h"
#include "parts/sweep.h"

/* Shares the runs of a pixel evenly among tiles of at most `most_lanes`. */
static inline sweep wk_sweep(int64_t runs, int most_lanes)
{
    const int64_t tiles = wk_max(wk_divide_up(runs, most_lanes), 1),
                  lanes = wk_max(wk_divide_up(runs, tiles), 1);
    return (sweep){wk_divisor(lanes), wk_divisor(tiles), (int)(SWEEP_THREADS / lanes), (int)runs};
}

/* The pixels that a block takes at a time. */
static inline int wk_sweep_pixels(const sweep *all)
{
    return all->lines * SWEEP_BATCH;
}
