/* The arguments of weight_gradient_mma.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"

typedef struct {
    const char *x, *dy;
    char *partial_sums;
    /* A job's number counts through these, the first fastest, and then through the splits. */
    divisor tiles_across, tiles_down, groups;
    int split_steps, longer_splits; /* the first few splits have a step more */
    unsigned jobs;
    divisor padded_channels; /* the rows of a tap: whole pieces */
    int taps;
    long long x_spacing, dy_spacing; /* elements from pixel to pixel, where that is even */
    conv_geometry conv;              /* of the forward pass; its w_strides are dy's */
    epilogue_args epilogue; /* dw as an output, whose pixels are the taps and the channels of a group */
} weight_gradient_mma_args;
