/* From a warp's sums straight to y, whose rows are evenly spaced. A lane stores each of its runs of
 * COLUMN_RUN channels in one access, and four lanes are adjacent. It needs no shared memory, so loads can go
 * on meanwhile.
 *
 * Constants: those of mma_shape.cuh and epilogue.cuh. */
#pragma once

#include "parts/mma_fragments.cuh"
#include "parts/mma_runs.cuh"
#include "parts/quads.cuh"

enum {
    RUN_BYTES = COLUMN_RUN * OUT_BITS / 8,
    RUN_PAIRS = COLUMN_RUN / 2,
    LANE_ROWS = WARP_M / 8,
};

/* The warp's rows in y and in the addend. */
typedef struct {
    s64 first;
    int count;                     /* that exist, or enough for the warp */
    s64 y_spacing, addend_spacing; /* in bytes */
} output_matrix;

INLINE void store_run_directly(char *to, bool exists, const epilogue_args *args, const channel_pair *channels,
                               const mma_sum (*sums)[4], int half, const u32 *addend)
{
    u32 words[4] = {0, 0, 0, 0};
    UNROLL
    for (int pair = 0; pair < RUN_PAIRS; pair++) {
        const float addends[2] = {unpack(OUT_TYPE, addend, 2 * pair), unpack(OUT_TYPE, addend, 2 * pair + 1)};
        put_pair(words, 2 * pair, finish_sums(args, &channels[pair], &sums[pair][2 * half], addends));
    }
    if (exists)
        store_global(to, words, RUN_BYTES);
}

/* One run of each of the lane's rows. The addend may be y, so all of its loads come first. */
INLINE void store_column_of_runs(const epilogue_args *args, const warp_sums *sums, output_matrix rows,
                                 int run, int channel, int end)
{
    const s64 first = rows.first + quad_row(), offset = byte_offset(OUT_TYPE, channel);
    const int count = channel < end ? rows.count - quad_row() : 0;
    u32 addend[LANE_ROWS][4] = {{0}};
    UNROLL
    for (int row = 0; row < HAS_ADDEND * LANE_ROWS; row++)
        if (8 * row < count)
            load_global(addend[row],
                        args->addend + first * rows.addend_spacing + offset + 8 * row * rows.addend_spacing,
                        RUN_BYTES);

    channel_pair channels[RUN_PAIRS];
    UNROLL
    for (int pair = 0; pair < RUN_PAIRS; pair++)
        channels[pair] = load_channel_pair(args, channel + 2 * pair, end);

    char *to = args->y + first * rows.y_spacing + offset;
    UNROLL
    for (int row = 0; row < LANE_ROWS; row++, to += 8 * rows.y_spacing)
        store_run_directly(to, 8 * row < count, args, channels, &sums->of[row / 2][run * RUN_PAIRS], row % 2,
                           addend[row]);
}

/* The warp's columns are the channels from `first_channel` on, and those from `end` on do not exist. */
INLINE void store_sums_directly(const epilogue_args *args, const warp_sums *sums, output_matrix rows,
                                int first_channel, int end)
{
    UNROLL
    for (int run = 0; run < WARP_N / (4 * COLUMN_RUN); run++)
        store_column_of_runs(args, sums, rows, run,
                             first_channel + column_at(quad_column()) + run * 4 * COLUMN_RUN, end);
}
