/* Stores a warp's sums straight from registers, in wide accesses. That suits a kernel that is free to say
 * which pixel a row of the instruction stands for, and which channel a column: it asks pixel_of_row() and
 * channel_of_column(), which give each thread runs of outputs that are adjacent in y.
 *
 * Constants: WARP_M and TILE_N, a warp's rows and columns; and those of output_runs.cuh. */
#pragma once

#include "parts/output_runs.cuh"

enum {
    ROWS = WARP_M / 8, /* of a thread */
    PIECES = TILE_N / 8,
    RUN_PIECES = CHANNEL_RUN > 1 ? CHANNEL_RUN / 2 : 1, /* a thread has two columns of each */

};

typedef sum_type warp_sums[ROWS / 2][PIECES][4];

INLINE int pixel_of_row(int row)
{
    return (row / PIXEL_RUN * 8 + lane_index() / 4) * PIXEL_RUN + row % PIXEL_RUN;
}

INLINE int channel_of_column(int piece, int column)
{
    return ((piece / RUN_PIECES * 4 + column / 2) * RUN_PIECES + piece % RUN_PIECES) * 2 + column % 2;
}

INLINE const sum_type *sums_at(warp_sums sums, int row, int piece)
{
    return &sums[row / 2][piece][row % 2 * 2];
}

INLINE void store_channel_runs(const epilogue_args *args, warp_sums sums, const output_pixel *pixels,
                               int first_piece, int channel, const channel_pair channels[RUN_PIECES])
{
    u32 addends[ROWS][4];

    UNROLL
    for (int row = 0; row < ROWS; row++)
        load_addend_run(addends[row], args, pixels[row], channel,
                        pixels[row].exists && channels[0].exists[0]);
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        u32 words[4] = {0, 0, 0, 0};
        UNROLL
        for (int piece = 0; piece < RUN_PIECES; piece++) {
            const float addend[2] = {unpack(OUT_TYPE, addends[row], 2 * piece),
                                     unpack(OUT_TYPE, addends[row], 2 * piece + 1)};
            const element_pair pair =
                finish_sums(args, &channels[piece], sums_at(sums, row, first_piece + piece), addend);
            words[piece * PAIR_BYTES / 4] |= pair.words[0] << piece * PAIR_BYTES % 4 * 8;
            if (PAIR_BYTES == 8)
                words[piece * PAIR_BYTES / 4 + 1] = pair.words[1];
        }
        store_run(words, args, pixels[row], channel, pixels[row].exists && channels[0].exists[0]);
    }
}

INLINE void store_pixel_runs(const epilogue_args *args, warp_sums sums, const output_pixel *runs, int piece,
                             int channel, const channel_pair *channels)
{
    UNROLL
    for (int run = 0; run < ROWS / PIXEL_RUN; run++) {
        sum_type pairs[PIXEL_RUN][2];
        UNROLL
        for (int index = 0; index < 2 * PIXEL_RUN; index++)
            pairs[index / 2][index % 2] = sums_at(sums, run * PIXEL_RUN + index / 2, piece)[index % 2];
        store_pixel_run(args, runs[run], channel, channels, pairs);
    }
}

/* `runs` has the first pixel of each of the thread's runs of pixels. Channels from `end` on do not exist. */
INLINE void store_runs(const epilogue_args *args, warp_sums sums, const output_pixel runs[ROWS / PIXEL_RUN],
                       int first_channel, int end)
{
    UNROLL
    for (int first = 0; first < PIECES; first += RUN_PIECES) {
        const int channel = first_channel + channel_of_column(0, lane_index() % 4 * 2) + 8 * first;
        channel_pair channels[RUN_PIECES];
        UNROLL
        for (int piece = 0; piece < RUN_PIECES; piece++)
            channels[piece] = load_channel_pair(args, channel + 2 * piece, end);
        if (CHANNEL_RUN > 1)
            store_channel_runs(args, sums, runs, first, channel, channels);
        else
            store_pixel_runs(args, sums, runs, first, channel, channels);
    }
}
