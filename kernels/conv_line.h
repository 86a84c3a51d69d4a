/* The arguments of conv_line.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

enum { LINE_THREADS = 128, LINE_RUN = 8 };

typedef struct {
    const char *x;
    const char *w; /* the tap that meets a window's first input: the last one, if the filter is mirrored */
    tensor_strides x_strides;
    long long filter_stride, tap_stride;
    divisor stretches, height, depth, channels; /* a warp takes a stretch of a line */
    int warps, in, out, pad;
    epilogue_args epilogue;
} conv_line_args;
