/* The arguments of add_partial_sums.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"

enum { PARTIAL_SUMS_THREADS = 128 };

typedef struct {
    const char *partial_sums;
    int splits, output_channels;
    int pairs; /* of channels, in all of y: one for each thread */
    divisor pairs_in_row, filters;
    conv_geometry conv;
    epilogue_args epilogue;
} add_partial_sums_args;
