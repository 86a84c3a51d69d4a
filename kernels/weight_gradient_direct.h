/* The arguments of weight_gradient_direct.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

enum { DIRECT_GRADIENT_THREADS = 256 };

typedef struct {
    divisor out;   /* along the width, strips */
    divisor parts; /* of the filter: each is one block's */
    int in, filter, stride, dilation, pad;
} gradient_axis;

typedef struct {
    const char *x, *dy;
    char *partial_sums;
    tensor_strides x_strides, dy_strides;
    int x_column_bytes, dy_column_bytes, out_width;
    gradient_axis depth, height, width;
    divisor lanes, channel_tiles, group_channels, group_filters;
    divisor sharers; /* the lanes that add up the workers of one sum */
    int filters, workers, mirrored;
    int strips, slice_strips;
} weight_gradient_direct_args;
