/* The functions of attention_mma_products.cuh, in f32 without Tensor Cores. Scores have the same layout. Of
 * each 16 columns of sums, a lane has four that are adjacent. */
#pragma once

#include "parts/attention_tiles.cuh"
#include "parts/element_runs.cuh"
#include "parts/lanes.cuh"

enum { FOUR_BYTES = 4 * ELEMENT_BYTES, LANE_ROWS = 2 * PIECES };

INLINE void load_four(float four[4], u32 address)
{
    u32 words[4];
    load_shared(words, address, FOUR_BYTES);
    unpack_elements(four, IN_TYPE, 4, words);
}

/* Of the `index`th of a lane's values in its `row`th row, in pieces of this many columns. */
INLINE int place_of(int row, int index, int columns)
{
    return row / 2 * (columns / 2) + index / 2 * 4 + row % 2 * 2 + index % 2;
}

INLINE void multiply_four_columns(float *scores, tile own, tile swept, int byte)
{
    float a[LANE_ROWS][4], b[4];
    UNROLL
    for (int row = 0; row < LANE_ROWS; row++)
        load_four(a[row], address_in(own, score_row(0), 0, 8 * row, byte));
    UNROLL
    for (int index = 0; index < STEP_ROWS / 4; index++) {
        load_four(b, address_in(swept, score_column(), 0, index / 2 * 8 + index % 2, byte));
        UNROLL
        for (int term = 0; term < 4 * LANE_ROWS; term++) {
            float *score = &scores[place_of(term % LANE_ROWS, index, STEP_ROWS)];
            *score = fma_f32(a[term % LANE_ROWS][term / LANE_ROWS], b[term / LANE_ROWS], *score);
        }
    }
}

INLINE void multiply_rows(float *scores, tile own, tile swept)
{
    NO_UNROLL
    for (int byte = 0; byte < own.columns * ELEMENT_BYTES; byte += 2 * FOUR_BYTES) {
        multiply_four_columns(scores, own, swept, byte);
        multiply_four_columns(scores, own, swept, byte + FOUR_BYTES);
    }
}

INLINE void add_weighted_row(float *sums, const float weights[LANE_ROWS], tile swept, int lane_row, int row)
{
    UNROLL
    for (int column = 0; column < swept.columns; column += 16) {
        float b[4];
        load_four(b,
                  address_in(swept, lane_row, (lane_index() & 3) * FOUR_BYTES, row, column * ELEMENT_BYTES));
        UNROLL
        for (int index = 0; index < 4 * LANE_ROWS; index++) {
            float *sum = &sums[place_of(index / 4, column / 4 + index % 4, swept.columns)];
            *sum = fma_f32(weights[index / 4], b[index % 4], *sum);
        }
    }
}

/* A row's weights are spread over a quad, so a lane takes those of each of the four in turn. */
INLINE void add_weighted_rows(float *sums, const float *weights, tile swept)
{
    NO_UNROLL
    for (int turn = 0; turn < 4; turn++) {
        UNROLL
        for (int index = 0; index < STEP_ROWS / 4; index++) {
            float taken[LANE_ROWS];
            UNROLL
            for (int row = 0; row < LANE_ROWS; row++)
                taken[row] = exchange_f32(weights[place_of(row, index, STEP_ROWS)], turn);
            add_weighted_row(sums, taken, swept, score_column() ^ 2 * turn, index / 2 * 8 + index % 2);
        }
    }
}

INLINE int take_four_sums(float four[4], const float *sums)
{
    UNROLL
    for (int index = 0; index < 4; index++)
        four[index] = sums[place_of(0, index, 16)];
    return (lane_index() & 3) * 4;
}
