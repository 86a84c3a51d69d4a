/* The arguments of add_partial_sums.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/group_skews.h"

enum {
    PARTIAL_SUMS_THREADS = 128,
    PARTIAL_SUMS_BATCH = 4, /* parts whose loads are in flight together */
};

typedef struct {
    const char *partial_sums;
    int splits, rows, output_channels;
    int sharers;   /* the threads that add the parts of one pair of channels */
    int band_bits; /* neighbouring threads take the same pair of 2^band_bits rows */
    divisor pairs_in_block, pairs_in_row, pairs_in_group, filters;
    group_skews skews;
    conv_geometry conv;
    epilogue_args epilogue;
} add_partial_sums_args;
