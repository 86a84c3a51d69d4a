/* The arguments of conv_stem.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

enum { STEM_CELL_BYTES = 8, STEM_STEP_SLOTS = 4, STEM_SLOT_BYTES = 16 };

/* The strides in x and w are in elements. w's is negative where the filter is mirrored. */
typedef struct {
    divisor tiles;
    int in, out, stride, dilation, pad, x_stride, w_stride;
} stem_axis;

typedef struct {
    const char *x, *w;
    long long image_stride, filter_stride;
    int channels, x_channel_stride, w_channel_stride, first_tap;
    int element_bytes; /* as a constant it would cost an address three instructions instead of one */
    int filters;
    divisor filter_tiles;
    stem_axis depth, height, width;

    int tiles, tile_rows; /* the first over the whole batch */
    divisor tile_columns;

    /* A patch has a plane for each cell of a pixel's channels and each plane of the filter. */
    divisor patch_width, patch_height, filter_depth;
    int patch_lines, lines_at_once;         /* over all planes, and as many as a block has threads for */
    int column_step;                        /* input pixels from one cell of a line to the next */
    int pixel_cells, row_cells, slot_cells; /* from an output pixel, a line of them or a slot to the next */

    divisor row_slots, filter_height;
    int filter_width, slots, steps;
    unsigned filter_offset, patch_offset; /* in shared memory, which starts with the slots */
    epilogue_args epilogue;
} conv_stem_args;
