/* The arguments of pool.cu. The host includes this file too. */
#pragma once

#include "parts/nest.h"

enum { POOL_THREADS = 256, POOL_LOOPS = 5 };

/* The loops of the nest. Where channels are adjacent in x, theirs comes first instead of fourth. */
#define POOL_LOOP_OF_CHANNELS(across) ((across) ? 0 : 3)
#define POOL_LOOP_OF_WIDTH(across) ((across) ? 1 : 0) /* then those of the height and the depth */

typedef struct {
    long long in, out, window, stride, dilation, pad_before;
    long long counted_from, counted_to; /* the places that an average's divisor counts */
    long long x_stride;
    divisor by_dilation;
} pool_axis;

typedef struct {
    const char *x;
    char *y, *indices;
    nest_args tiles; /* a step is a thread; of x's strides, only those of the images and channels count */
    pool_axis depth, height, width;
    long long run_strides[2], column_strides[2], row_strides[2]; /* of y and the indices, within a tile */
} pool_args;
