/* The arguments of conv_wgmma.cu. The host includes this file too. */
#pragma once

#include "parts/epilogue_args.h"
#include "parts/tensor_map.h"
#include "parts/wgmma_args.h"

/* How x reaches shared memory. */
#define LOADER_MATRIX 0 /* a 1x1 filter at stride 1: x is the matrix already */
#define LOADER_IM2COL 1 /* a tile is a run of output pixels, and each filter tap has a load of its own */
#define LOADER_PATCH 2  /* a slab is a square of output pixels; one load serves a plane of taps */
#define LOADER_STRIP 3  /* a 1x1 filter on adjacent pixels: a slab is a strip of a line, transposed */
#define LOADER_GATHER 4 /* windows that do not overlap are the rows, and threads copy them */

/* How the filter lies in memory. */
#define FILTER_PLAIN 0      /* channels-last without gaps */
#define FILTER_VIEW 1       /* the input channels are adjacent */
#define FILTER_TRANSPOSED 2 /* the output channels are */
#define FILTER_WINDOWS 3    /* likewise; a term is a pixel, and a column a tap and a channel of its window */

enum { PATCH_SIDE = 8, TURNING_WARPS = 2 };
enum { GATHER_WARPS = 3, GATHER_STAGES = 3, GATHER_ROW_BYTES = 128, GATHER_AXES = 4 };

typedef struct {
    divisor positions; /* output pixels along the axis, or squares, or strips */
    divisor filter;
    int out, stride, dilation, pad;
} conv_axis_args;

typedef struct {
    conv_axis_args depth, height, width;
    int images, input_depth;
    int plane_taps;        /* the filter's height times its width */
    divisor group_filters; /* output channels in a group, or for an image; no tile straddles two */
    int group_bytes;       /* of a pixel of x */

    int first_line, first_across,
        tap_step; /* in the filter: 0, 0 and 1, or the last tap and -1 to mirror it */
    /* In shared memory: from a line of inputs to the next, from those of a line of outputs, and from a patch.
     */
    unsigned patch_line_bytes, patch_row_bytes, patch_bytes;
} conv_geometry_args;

/* x for LOADER_GATHER. Lengths and strides count copies. */
typedef struct {
    const char *x;
    int image, depth, height, width; /* from one window to the next */
    int copies;                      /* in a window */
    divisor lengths[GATHER_AXES];    /* of a window's axes, the fastest first */
    int strides[GATHER_AXES];
} gather_args;

typedef struct {
    union {
        tensor_map x;
        gather_args gather;
    };
    tensor_map w, y, addend;
    schedule_args schedule;
    pipeline_args pipeline;
    conv_geometry_args conv, windows; /* the second for FILTER_WINDOWS, whose groups are its taps */
    epilogue_args epilogue;
} conv_wgmma_args;
