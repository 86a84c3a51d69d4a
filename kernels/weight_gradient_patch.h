/* The arguments of weight_gradient_patch.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"

enum {
    CELL_BYTES = 16,
    PATCH_STEP_PIXELS = 32,
    PATCH_ZERO_BYTES = 128, /* at the start of shared memory */
};

/* For a tile that starts at output o, index i of a box is element o * stride + first + i * step of [0, end).
 */
typedef struct {
    int stride, first, step, end;
    int distance;            /* from one index to the next, in elements of memory */
    long long memory_stride; /* of the tensor */
} cell_axis;

/* What a tile needs of x or of dy. Axes are the depth, the height and the width. */
typedef struct {
    const char *data;
    long long image_stride;
    cell_axis axes[3];
    divisor columns, rows, places, octets; /* the first and the third count bricks */
    int bricks;
    int channels, channel_stride;
    int dilation, tap_distance; /* between the taps in a cell */
    unsigned start, pitch;      /* in a stage, and from one place to the next, in bytes */
} cell_box;

typedef struct {
    divisor tiles, tile; /* their number and their length */
    divisor slots;
    int out, filter;
    unsigned pixel_pitch, slot_pitch; /* in x's patch, in bytes */
} patch_axis;

typedef struct {
    cell_box x, dy;
    char *partial_sums;
    patch_axis axes[3];
    divisor filter_tiles, slot_tiles; /* a block's number counts through these, and then through the splits */
    divisor pack_filters, pack_octets, group_filters;
    int group_channels, slots, tiles, splits, mirrored;
    unsigned first_cell, stage_bytes;
} weight_gradient_patch_args;
