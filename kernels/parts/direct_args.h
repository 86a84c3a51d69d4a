/* The arguments of the direct convolutions: conv_depthwise.cu, conv_planar.cu, conv_banded.cu and
 * conv_grouped.cu. The host includes this file too, and src/cuda/families/direct_plan.c fills it. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

/* Outputs that lie `spacing` apart read inputs that lie a multiple of the dilation apart. A tile takes only
 * such outputs, so it sees a filter without dilation, and the axis falls into `spacing` phases. */
typedef struct {
    divisor tiles;  /* of all phases */
    divisor phases; /* those that have an output */
    divisor spacing;
    int tile_length; /* in outputs */
    int in, out, stride, dilation, pad;
} direct_axis;

typedef struct {
    const char *x;
    const char *w; /* the tap that meets a window's first input: the last one, if the filter is mirrored */
    channel_vector w_zero_point;
    tensor_strides x_strides, w_strides; /* w's `image` steps from one output channel to the next */
    direct_axis depth, height, width;
    divisor multiplier; /* output channels for each input channel */
    divisor channel_tiles;
    int channels; /* of y */
    int tiles;    /* of pixels, over the whole batch */
    int block_tiles;
    int x_zero_point;
    epilogue_args epilogue;
    long long w_skew; /* in elements: see wk_problem */
} direct_args;
