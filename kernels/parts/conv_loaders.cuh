/* What makes a matrix product a convolution: which pieces of x and of the filter each step multiplies.
 *
 * The steps of a sum go through the filter's rows, within those through blocks of TILE_K channels, and
 * within those through the filter's columns. The copy engine reads zeros for padding, for pixels beyond the
 * batch and for channels beyond the tensors, so no edge needs code of its own. */
#pragma once

#include "arch/tma.cuh"
#include "conv_wgmma.h"
#include "parts/ring.cuh"
#include "parts/schedule.cuh"

enum { BOTH_BLOCKS = 3 };

typedef struct {
    int row, channel_block, column;
} conv_step;

INLINE int steps_per_load(const conv_geometry_args *conv)
{
    return LOADER == LOADER_ROWS ? conv->filter_width.value : 1;
}

INLINE conv_step first_step(const conv_wgmma_args *args)
{
    const int index = first_load(&args->schedule) * steps_per_load(&args->conv);
    const int passes = quotient(index, args->conv.filter_width);
    conv_step step = {0, index, 0};
    if (LOADER != LOADER_MATRIX && SPLIT_K > 1) {
        step.row = quotient(passes, args->conv.channel_blocks);
        step.channel_block = modulo(passes, args->conv.channel_blocks);
        step.column = modulo(index, args->conv.filter_width);
    }
    return step;
}

INLINE void advance_steps(conv_step *step, const conv_geometry_args *conv, int count)
{
    if (LOADER == LOADER_MATRIX) {
        step->channel_block++;
        return;
    }
    step->column += count;
    if (step->column < conv->filter_width.value)
        return;
    step->column = 0;
    if (++step->channel_block < conv->channel_blocks.value)
        return;
    step->channel_block = 0;
    step->row++;
}

/* The input column under the filter's first column, for an output pixel. */
INLINE int left_edge(const conv_geometry_args *conv, int pixel)
{
    return modulo(pixel, conv->width.out) * conv->width.stride - conv->width.pad;
}

/* As late as can be, so that working out the first load overlaps the kernel before this one. */
INLINE void wait_before_first_load(bool *waited)
{
    if (!*waited)
        wait_for_earlier_kernels();
    *waited = true;
}

/* One thread does this for all of the block's tiles. */
INLINE void load_inputs(const conv_wgmma_args *args)
{
    const conv_geometry_args *conv = &args->conv;
    const int part = SHARE == SHARE_X ? cluster_rank() * (TILE_M / 2) : 0;
    const u16 blocks = SHARE == SHARE_X ? BOTH_BLOCKS : 0;
    ring x = ring_start(&args->pipeline.x, SHARE == SHARE_X);
    bool waited = false;

    for (int job = first_job(); job < args->schedule.jobs; job += args->schedule.clusters) {
        const int pixel = tile_of(&args->schedule, job).row + part, line = quotient(pixel, conv->width.out);
        const int image = quotient(line, conv->height.out);
        const int top = modulo(line, conv->height.out) * conv->height.stride - conv->height.pad;
        const int left = LOADER == LOADER_ROWS ? larger(left_edge(conv, pixel), 0) : left_edge(conv, pixel);
        conv_step step = first_step(args);
        NO_UNROLL
        for (int load = load_count(&args->schedule); load > 0; load--) {
            const u32 to = ring_data(&x) + (u32)part * X_ROW_BYTES;
            const int byte = step.channel_block * X_ROW_BYTES;
            ring_claim(&x);
            wait_before_first_load(&waited);
            if (LOADER == LOADER_MATRIX)
                tma_load_2d(to, &args->x, ring_full_barrier(&x), byte, pixel, blocks);
            else
                tma_load_im2col_4d(to, &args->x, ring_full_barrier(&x), byte, left, top, image,
                                   (u16)(step.column * conv->width.dilation),
                                   (u16)(step.row * conv->height.dilation), blocks);
            ring_advance(&x);
            advance_steps(&step, conv, steps_per_load(conv));
        }
    }
    ring_finish(&x);
}

/* Another thread does this. */
INLINE void load_filters(const conv_wgmma_args *args)
{
    const conv_geometry_args *conv = &args->conv;
    const int part = SHARE == SHARE_W ? cluster_rank() * (TILE_N / 2) : 0;
    const int end = args->pipeline.filter_is_resident ? first_job() + 1 : args->schedule.jobs;
    ring w = ring_start(&args->pipeline.w, SHARE == SHARE_W);
    bool waited = false;

    for (int job = first_job(); job < end; job += args->schedule.clusters) {
        const int filter = tile_of(&args->schedule, job).column + part;
        conv_step step = first_step(args);
        NO_UNROLL
        for (int left = load_count(&args->schedule) * steps_per_load(conv); left > 0; left--) {
            const int tap =
                conv->first_tap + (step.row * conv->filter_width.value + step.column) * conv->tap_step;
            ring_claim(&w);
            wait_before_first_load(&waited);
            tma_load_3d(ring_data(&w) + (u32)part * W_ROW_BYTES, &args->w, ring_full_barrier(&w),
                        step.channel_block * W_ROW_BYTES, tap, filter, SHARE == SHARE_W ? BOTH_BLOCKS : 0);
            ring_advance(&w);
            advance_steps(&step, conv, 1);
        }
    }
    ring_finish(&w);
}

/* Where a thread finds one row of its tile in a stage of x. With LOADER_ROWS a stage holds the input lines
 * under one filter row, end to end and without padding. Taps that fall off a line read the zero row. */
typedef struct {
    int offset; /* in bytes, for the first of the load's steps */
    int column; /* in the input, likewise */
} x_place;

INLINE x_place find_x_row(const conv_geometry_args *conv, tile_origin tile, int row)
{
    x_place place = {row * X_ROW_BYTES, 0};
    if (LOADER == LOADER_ROWS) {
        const int lines = quotient(tile.row + row, conv->width.out) - quotient(tile.row, conv->width.out);
        place.column = left_edge(conv, tile.row + row);
        place.offset =
            (lines * conv->input_width + place.column - larger(left_edge(conv, tile.row), 0)) * X_ROW_BYTES;
    }
    return place;
}

INLINE u32 x_row_address(const conv_wgmma_args *args, u32 stage, x_place place, int step, u32 byte)
{
    const int shift = step * args->conv.width.dilation;
    const u32 address = swizzled(stage + (u32)(place.offset + shift * X_ROW_BYTES) + byte, X_ROW_BYTES);
    if (LOADER != LOADER_ROWS || (u32)(place.column + shift) < (u32)args->conv.input_width)
        return address;
    /* In the banks that the real row would have used, which no neighbouring row does. */
    return shared_base() + args->pipeline.zero_row + address % ZERO_ROW_BYTES;
}
