/* The arguments of conv_mma.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/group_skews.h"

typedef struct {
    const char *x, *w;
    char *partial_sums;
    /* A job's number counts through these, the first fastest, and then through the tiles of rows. */
    divisor tiles_across, groups, splits;
    int split_steps, longer_splits;  /* the first few splits have a step more */
    int whole_tiles_down, last_rows; /* the rows that are left after those tiles */
    unsigned jobs;
    long long x_spacing, w_spacing, y_spacing, addend_spacing; /* bytes from row to row, where that is even */
    int x_zero_point;
    channel_vector w_zero_points;
    conv_geometry conv;
    epilogue_args epilogue;
    group_skews skews; /* but for w's, which a repacking has removed */
} conv_mma_args;
