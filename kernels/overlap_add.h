/* The arguments of overlap_add.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/sweep.h"

/* Strides here count sums. */
typedef struct {
    divisor stride;
    int in, filter, pad, input_stride, tap_stride;
} overlap_axis;

typedef struct {
    const char *sums; /* of the first tap: the last one, if the filter is mirrored */
    int image_stride, channel_stride, sum_bytes;
    overlap_axis depth, height, width;
    conv_geometry conv;
    sweep work;
    epilogue_args epilogue;
} overlap_add_args;
