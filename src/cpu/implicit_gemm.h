/* Forward convolution as a blocked matrix product whose left side is never built. A row is an output pixel, a
 * column is an output channel, and the terms run through the filter's taps, channels fastest.
 * With WK_OP_BLANKS it leaves the sums zero. */
#pragma once

#include "core/problem.h"
#include "cpu/microkernels/microkernels.h"

/* An element's bits depend on `depth` and `slices`, and not on the tile's size or the threads. */
typedef struct {
    int64_t rows, columns; /* of a tile, which is one task; if y is s4, tiles start on even columns */
    int64_t depth;         /* terms packed at a time, at most WK_MICRO_MAX_DEPTH */
    int64_t slices;        /* equal parts of the sum, which a task takes in turn */
    int threads;
} wk_blocking;

typedef struct {
    wk_problem problem; /* operand[WK_W] describes the filter that runs are given */
    wk_blocking blocking;
    const wk_microkernels *microkernels;
} wk_implicit_gemm;

static inline int64_t wk_output_pixels(const wk_conv_geometry *conv)
{
    return conv->n * conv->depth.out * conv->height.out * conv->width.out;
}

int64_t wk_count_tiles(const wk_problem *problem, const wk_blocking *blocking);

wk_status wk_implicit_gemm_run(const wk_implicit_gemm *gemm, const wk_buffers *buffers);
