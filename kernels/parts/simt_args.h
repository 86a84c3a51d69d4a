/* What the host must know of the simt tier's kernels. It includes this file too. */
#pragma once

#include "parts/divisor.h"

enum {
    LANES_M = 8, /* a warp's lanes, down a tile and across it */
    LANES_N = 4,
    SIMT_SKEW_BYTES = 128, /* after each operand of a stage */
    SIMT_ROW_BYTES = 48,   /* for each row of the tile, after the two stages */
    SIMT_EXACT_TERMS =
        32768 /* no sum of this many products of bytes overflows, with zero points or without */
};

/* Blocks count through the tiles across a product, then the products, the tiles down, and the slices. */
typedef struct {
    divisor tiles_across, products, tiles_down;
    int steps, slice_steps;
} simt_schedule;
