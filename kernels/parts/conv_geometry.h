/* Any convolution as a product of matrices, one for each group: x's has a row for each output pixel, w's has
 * one for each output channel, and in both a column is a term. Terms run through the group's input channels
 * first and then through the filter's width, height and depth. The host includes this file too, and
 * src/cuda/conv_geometry.h fills it. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

/* Tap t of output o reads input o * stride + first + t * tap_step. Taps are numbered as w stores them, so a
 * mirrored filter has a negative tap_step and needs no other care. */
typedef struct {
    divisor out, filter;
    int in, stride, first, tap_step;
} conv_axis;

typedef struct {
    conv_axis depth, height, width;
    divisor pixels;   /* of one output image */
    divisor channels; /* of x, in one group */
    int filters;      /* output channels in one group */
    int groups, terms;
    long long rows;                      /* images times pixels */
    tensor_strides x_strides, w_strides; /* w's `image` steps from one output channel to the next */
} conv_geometry;
