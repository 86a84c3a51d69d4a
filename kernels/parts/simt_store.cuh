/* From the simt tier's registers through the epilogue to y, or to the workspace. The loaders define
 * row_of_product(first_row, slot), which is beyond the last for a slot that holds no row.
 *
 * Constants: QUADS_ALIGNED   in y, each four channels from a multiple of four are one aligned access */
#pragma once

#include "parts/partial_sums.cuh"
#include "parts/simt_job.cuh"
#include "parts/simt_loop.cuh"
#include "parts/simt_tables.cuh"

/* An addend that comes element by element takes many registers for its addresses. */
enum { ROWS_AT_ONCE = HAS_ADDEND && !PAIRS_ALIGNED ? 4 : THREAD_M };

INLINE void store_whole_quad(char *to, const element_pair pairs[2])
{
    u32 words[4] = {pairs[0].words[0], pairs[0].words[1], pairs[1].words[0], pairs[1].words[1]};
    if (PAIR_BYTES == 4)
        words[1] = words[2];
    if (PAIR_BYTES < 4)
        words[0] |= words[2] << 8 * PAIR_BYTES % 32;
    store_global(to, words, 2 * PAIR_BYTES);
}

/* `channels_in_y` has the address of each of the quad's channels, in the pixel at offset 0. */
INLINE void store_channels(char *const channels_in_y[4], output_pixel pixel, const channel_pair channels[2],
                           const element_pair pairs[2])
{
    UNROLL
    for (int at = 0; at < 4; at += QUADS_ALIGNED ? 4 : PAIRS_ALIGNED ? 2 : 1) {
        char *to = channels_in_y[at] + byte_offset(OUT_TYPE, pixel.in_y);
        const u32 element = element_at_top(OUT_TYPE, pairs[at / 2].words, at % 2) >> (32 - OUT_BITS);
        if (!pixel.exists || !channels[at / 2].exists[at % 2])
            continue;
        if (QUADS_ALIGNED)
            store_whole_quad(to, pairs);
        else if (PAIRS_ALIGNED)
            store_global(to, pairs[at / 2].words, PAIR_BYTES);
        else
            store_global(to, &element, (OUT_BITS + 7) / 8);
    }
}

/* The addend may be y, so the compiler moves none of its loads above a store: all are made first. */
INLINE void store_rows(const epilogue_args *args, thread_sums *sums, int first_row, int column,
                       const output_pixel *pixels, const channel_pair channels[2])
{
    char *channels_in_y[4];
    float addend[ROWS_AT_ONCE][2][2];
    UNROLL
    for (int at = 0; at < 4; at++)
        channels_in_y[at] =
            args->y + byte_offset(OUT_TYPE, channels[at / 2].channel[at % 2] *
                                                (PAIRS_ALIGNED ? 1 : args->y_strides.channel));
    UNROLL
    for (int at = 0; at < 2 * ROWS_AT_ONCE; at++)
        load_addend(addend[at / 2][at % 2], args, pixels[at / 2], &channels[at % 2]);
    UNROLL
    for (int row = 0; row < ROWS_AT_ONCE; row++) {
        const sum_type *quad = sum_at(sums, first_row + row, column);
        const element_pair pairs[2] = {finish_sums(args, &channels[0], quad, addend[row][0]),
                                       finish_sums(args, &channels[1], quad + 2, addend[row][1])};
        store_channels(channels_in_y, pixels[row], channels, pairs);
    }
}

/* The tile's columns are the channels from `first`, as far as they are below `end`. */
INLINE void store_sums(const epilogue_args *args, thread_sums *sums, int first, int end)
{
    UNROLL
    for (int first_row = 0; first_row < THREAD_M; first_row += ROWS_AT_ONCE) {
        output_pixel pixels[ROWS_AT_ONCE];
        UNROLL
        for (int row = 0; row < ROWS_AT_ONCE; row++)
            pixels[row] = output_of_slot(slot_of_sums(first_row + row));
        UNROLL
        for (int column = 0; column < THREAD_N; column += 4) {
            const int channel = first + first_column_of_thread() + columns_from_first(column);
            const channel_pair channels[2] = {load_channel_pair(args, channel, end),
                                              load_channel_pair(args, channel + 2, end)};
            store_rows(args, sums, first_row, column, pixels, channels);
        }
    }
}

INLINE void store_slice(thread_sums *sums, char *workspace, const conv_geometry *conv, const block_job *job)
{
    const int first = filter_of_column(job, 0) - job->first_group * conv->filters;
    UNROLL
    for (int row = 0; row < THREAD_M; row++) {
        const s64 in_batch = row_of_product(job->first_row, slot_of_sums(row));
        char *to = workspace + partial_sum_offset(conv, job->slice, in_batch, job->first_group, first);
        const int filters = in_batch < conv->rows ? conv->filters - first : 0;
        UNROLL
        for (int column = 0; column < THREAD_N; column += 2) {
            const sum_type *pair = sum_at(sums, row, column);
            const u32 words[2] = {bits_of_sum(pair[0]), bits_of_sum(pair[1])};
            if (columns_from_first(column) < filters)
                store_global(to + 4 * columns_from_first(column), words, 8);
        }
    }
}
