/* The tiles of a direct convolution that moves them in bricks. Shared memory has a patch of x. The tile of
 * results has the same pitches, and the addend waits in it.
 *
 * Constants: those of parts/direct.cuh, those of parts/bricks.cuh that are not defined here, and
 *   ROWS, COLUMNS        of a tile; COLUMNS is even
 *   STRIDE_H, STRIDE_W   in units of the dilation: see direct_axis
 *   PATCH_COLUMNS, SKEW  the patch starts SKEW columns before the first input, so that pairs are aligned
 *   X_ACCESS, Y_ACCESS, ADDEND_ACCESS   see brick_access.h
 *   RESULTS_START        0 if the results take the patch's place */
#pragma once

enum {
    PATCH_ROWS = (ROWS - 1) * STRIDE_H + FILTER_H,
    ROW_PITCH = PATCH_COLUMNS * COLUMN_PITCH,
    /* Planes are read at every second output row. Gaps put eight such rows into different banks. */
    ROW_GAP = PLANE_PITCH > 0 ? 16 : 0,
    GAP_ROWS = 2 * STRIDE_H,
    SLICE_PITCH = PATCH_ROWS * ROW_PITCH + PATCH_ROWS / GAP_ROWS * ROW_GAP,
};

#include "parts/bricks.cuh"
#include "parts/direct.cuh"

/* The host sees to it that the strides fit, in bytes too. */
INLINE brick_box patch_box(const direct_args *args, const pixel_tile *tile, int first_channel)
{
    const tensor_strides *strides = &args->x_strides;
    const brick_box box = {
        X_ACCESS,
        FILTER_D,
        PATCH_ROWS,
        PATCH_COLUMNS,
        shared_base(),
        args->x + 2 * (input_offset(args, tile, first_channel) - SKEW * strides->width),
        {first_channel, 1, args->channels, (int)strides->channel},
        {tile->depth.first_input, args->depth.dilation, args->depth.in,
         (int)(args->depth.dilation * strides->depth)},
        {tile->height.first_input, args->height.dilation, args->height.in,
         (int)(args->height.dilation * strides->height)},
        {tile->width.first_input - SKEW, args->width.dilation, args->width.in,
         (int)(args->width.dilation * strides->width)},
    };
    return box;
}

/* Of y, or of the addend. */
INLINE brick_box result_box(const direct_args *args, const pixel_tile *tile, int first_channel, bool of_y)
{
    const tensor_strides *strides = of_y ? &args->epilogue.y_strides : &args->epilogue.addend_strides;
    const brick_box box = {
        of_y ? Y_ACCESS : ADDEND_ACCESS,
        1,
        ROWS,
        COLUMNS,
        shared_base() + RESULTS_START,
        (of_y ? args->epilogue.y : args->epilogue.addend) + 2 * output_offset(strides, tile, first_channel),
        {first_channel, 1, args->channels, (int)strides->channel},
        {0, 0, 1, 0},
        {0, 1, tile->height.outputs, (int)(args->height.spacing.value * strides->height)},
        {0, 1, tile->width.outputs, (int)(args->width.spacing.value * strides->width)},
    };
    return box;
}

/* The patch from `first_batch` on, and the addend. */
INLINE void load_tile_inputs(const direct_args *args, const pixel_tile *tile, int first_channel,
                             int first_batch)
{
    const brick_box patch = patch_box(args, tile, first_channel);
    const brick_box addend = result_box(args, tile, first_channel, false);
    load_bricks(&patch, first_batch);
    if (HAS_ADDEND && OUT_BITS == 16)
        load_bricks(&addend, 0);
    wait_for_bricks();
}

INLINE float patch_element(u32 place)
{
    u32 word;
    load_shared(&word, place & ~3U, 4);
    word >>= place % 4 * 8;
    return unpack(IN_TYPE, &word, 0);
}

/* The word of two output elements that belongs at `place` in the tile of results. */
INLINE u32 finish_word(const epilogue_args *args, const channel_pair *channels, const float sums[2],
                       u32 place)
{
    u32 words[2] = {0, 0};
    if (HAS_ADDEND)
        load_shared(words, place, 4);
    const float addends[2] = {unpack(OUT_TYPE, words, 0), unpack(OUT_TYPE, words, 1)};
    return finish_sums(args, channels, sums, addends).words[0];
}

INLINE void store_tile_results(const direct_args *args, const pixel_tile *tile, int first_channel)
{
    const brick_box y = result_box(args, tile, first_channel, true);
    sync_block();
    store_bricks(&y);
}
