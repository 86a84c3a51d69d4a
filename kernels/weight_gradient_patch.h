/* The arguments of weight_gradient_patch.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"

enum {
    CELL_BYTES = 16,
    PATCH_STEP_PIXELS = 32,
    PATCH_ZERO_BYTES = 128,
};

/* Shared memory has zeros, the orders for 32 turns, and the stages. */
#define PATCH_ORDER_BYTES(cell_channels) ((36 + 64 / (cell_channels) + 15) / 16 * 16)
#define PATCH_STAGES_START(cell_channels) (PATCH_ZERO_BYTES + 32 * PATCH_ORDER_BYTES(cell_channels))

/* A brick's code has its three indices below the first of these bits, each with a guard bit above it; then
 * the number of its cell in shared memory; and then how many of its channels exist. */
enum { CODE_CELL = 16, CODE_CHANNELS = 28 };

/* For a tile that starts at output o, brick i starts at element o * stride + first + i * step of [0, end). */
typedef struct {
    divisor bricks, step;
    int stride, first, end;
    unsigned unit, guard;    /* of its index, in a code */
    long long memory_stride; /* of the tensor */
} cell_axis;

/* What a tile needs of x or of dy. Axes are the depth, the height and the width. */
typedef struct {
    const char *data;
    long long image_stride, channel_stride;
    cell_axis axes[3];
    divisor octet_bricks, octets;
    int bricks, channels;
    int dilation;          /* of the taps in a cell */
    unsigned start, pitch; /* in a stage, and from one place to the next, in bytes */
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
