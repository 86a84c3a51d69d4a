/* The arguments of weight_gradient_banded.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

enum { BAND_ROWS = 8 };

/* The bands of dy that a band of x meets. */
#define BANDS_MET(tap_rows) (((tap_rows) + 2 * BAND_ROWS - 2) / BAND_ROWS)

/* Bands that are taken together share the work on x. But a product that is predicated off, for a band beyond
 * the image, holds the Tensor Cores as long as any other. So many bands go one by one, behind branches. */
#define BANDS_TAKEN_AT_ONCE(bands) ((bands) == 2 ? 2 : 1)

typedef struct {
    divisor steps; /* planes of dy, bands or strips */
    divisor parts; /* of the filter: each is one block's */
    int in, out, filter, pad;
} banded_axis;

typedef struct {
    const char *x, *dy;
    char *partial_sums;
    tensor_strides x_strides, dy_strides;
    long long x_jumps[4],
        dy_jumps[4]; /* bytes to the next band, and from the last to the next strip, plane or image */
    banded_axis depth, height, width;
    int depth_stride, depth_dilation;
    divisor channel_tiles;
    int channels, mirrored;
    int steps, slice_steps;
} weight_gradient_banded_args;
