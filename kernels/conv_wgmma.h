/* The arguments of conv_wgmma.cu. The host includes this file too. */
#pragma once

#include "parts/epilogue_args.h"
#include "parts/tensor_map.h"
#include "parts/wgmma_args.h"

/* How x reaches shared memory. */
#define LOADER_MATRIX 0 /* a 1x1 filter at stride 1: x is the matrix already */
#define LOADER_IM2COL 1 /* one load for each filter tap */
#define LOADER_ROWS 2   /* one load for each filter row, which its taps read at different offsets */

typedef struct {
    divisor out;
    int stride, dilation, pad;
} conv_axis_args;

typedef struct {
    conv_axis_args height, width;
    int input_width;
    divisor filter_width, channel_blocks;
    int first_tap, tap_step; /* in the filter: 0 and 1, or the last tap and -1 to mirror it */
} conv_geometry_args;

typedef struct {
    tensor_map x, w, y;
    schedule_args schedule;
    pipeline_args pipeline;
    conv_geometry_args conv;
    epilogue_args epilogue;
    int early;
} conv_wgmma_args;
