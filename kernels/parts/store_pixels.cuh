/* Takes a warpgroup's finished sums to a y whose pixels are adjacent, as in a channels-first tensor.
 *
 * The sums are turned over in shared memory, a few columns at a time, so that a thread gets runs of PIXEL_RUN
 * pixels and a warp writes whole lines. Include the loaders first: they say where a row goes. */
#pragma once

#define CHANNEL_RUN 1

#include "parts/output_runs.cuh"
#include "parts/schedule.cuh"
#include "parts/tile_channels.cuh"

enum {
    TURNED_COLUMNS = TURNED_COLUMNS_OF(SLABS),
    TURNED_PITCH = TURNED_PITCH_OF(SLABS),
    RUN_THREADS = SLAB_ROWS / PIXEL_RUN, /* that have the same channels; each has a run for each slab */
    COLUMNS_AT_ONCE = 2 * 128 / RUN_THREADS,
};

INLINE void turn_over(u32 buffer, warp_sums sums, int first)
{
    const u32 corner =
        buffer + (u32)(quad_column() * TURNED_PITCH + 4 * (thread_index() / 32 % 4 * 16 + quad_row()));
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) {
        UNROLL
        for (int index = 0; index < TURNED_COLUMNS / 2; index++) {
            const int column = index / 4 * 8 + index % 2, row = slab * SLAB_ROWS + index / 2 % 2 * 8;
            const u32 word = bits_of_sum(sums[slab][first / 2 + index]);
            store_shared(corner + (u32)(column * TURNED_PITCH + 4 * row), &word, 4);
        }
    }
}

/* The row at which a thread's run starts. Runs go line by line through the slabs, which lie side by side in
 * y. */
INLINE int row_of_run(int turn)
{
    const int pixel = (turn * RUN_THREADS + thread_index() % RUN_THREADS) * PIXEL_RUN,
              line = pixel / SLAB_LINE;
    return line % SLABS * SLAB_ROWS + line / SLABS * SLAB_LINE + pixel % SLAB_LINE;
}

INLINE void store_turned(const epilogue_args *args, u32 column, const output_pixel runs[SLABS], int channel,
                         const channel_pair *channels)
{
    UNROLL
    for (int turn = 0; turn < SLABS; turn++) {
        u32 words[2][4];
        sum_type pairs[PIXEL_RUN][2];
        load_shared(words[0], column + 4 * (u32)row_of_run(turn), 4 * PIXEL_RUN);
        load_shared(words[1], column + 4 * (u32)row_of_run(turn) + TURNED_PITCH, 4 * PIXEL_RUN);
        UNROLL
        for (int index = 0; index < 2 * PIXEL_RUN; index++)
            pairs[index / 2][index % 2] = sum_from_bits(words[index % 2][index / 2]);
        store_pixel_run(args, runs[turn], channel, channels, pairs);
    }
}

INLINE void store_pixels(const kernel_args *args, warp_sums sums, tile_origin tile,
                         const tile_channels *channels, int warp)
{
    const u32 buffer =
        shared_base() + args->pipeline.output_staging + (u32)(warp / 4 * TURNED_COLUMNS * TURNED_PITCH);
    const int own_column = thread_index() % 128 / RUN_THREADS * 2;
    output_pixel runs[SLABS];
    UNROLL
    for (int turn = 0; turn < SLABS; turn++)
        runs[turn] =
            place_row(args, tile.row + first_row_of(warp % TEAM_WARPS / 4 * 4, 0) + row_of_run(turn));
    UNROLL
    for (int first = 0; first < TILE_N; first += TURNED_COLUMNS) {
        sync_warpgroup();
        turn_over(buffer, sums, first);
        sync_warpgroup();
        UNROLL
        for (int column = 0; column < TURNED_COLUMNS; column += COLUMNS_AT_ONCE) {
            const channel_pair pair = channels_at(&args->epilogue, channels, first + column, own_column);
            store_turned(&args->epilogue, buffer + (u32)((column + own_column) * TURNED_PITCH), runs,
                         tile.column + first + column + own_column, &pair);
        }
    }
}
