/* The host's half of kernels/parts/sweep.h. */
#pragma once

#include "core/arithmetic.h"
#include "core/problem.h"
#include "core/tensor.h"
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

/* Of a convolution's y, in runs of so many channels. */
static inline sweep wk_sweep_of_outputs(const wk_problem *problem, int64_t run)
{
    const bool channels_adjoin = problem->operand[WK_Y].strides[WK_AXIS_CHANNEL] == 1;
    return wk_sweep(wk_divide_up(problem->conv.k, run), channels_adjoin ? 32 : 1);
}

static inline int64_t wk_sweep_blocks(const wk_problem *problem, const sweep *outputs)
{
    const int64_t pixels = wk_tensor_elements(&problem->operand[WK_Y]) / problem->conv.k;
    return wk_divide_up(pixels, wk_sweep_pixels(outputs)) * outputs->tiles_across.value;
}
