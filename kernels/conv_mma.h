/* The arguments of conv_mma.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"

typedef struct {
    const char *x, *w;
    char *partial_sums;
    /* A block's index counts through these, the first fastest, and then through the tiles of rows. */
    divisor tiles_across, groups, splits;
    int split_steps, longer_splits; /* the first few splits have a step more */
    long long w_pass_bytes;         /* from one of a thread's rows of w to the next */
    int x_zero_point;
    channel_vector w_zero_points;
    conv_geometry conv;
    epilogue_args epilogue;
} conv_mma_args;
