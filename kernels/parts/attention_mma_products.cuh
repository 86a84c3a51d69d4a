/* Attention's two kinds of product on the Tensor Cores, for a warp's rows. Scores and sums have the layout of
 * attention_scores.cuh, one piece after the other. */
#pragma once

#include "arch/mma.cuh"
#include "parts/attention_tiles.cuh"
#include "parts/lanes.cuh"

/* 16 by 16 sums of 16 terms. */
INLINE void multiply_square(float *sums, const u32 *a, const u32 *b)
{
    UNROLL
    for (int index = 0; index < 4; index++) {
        const int side = index % 2, half = index / 2;
        if (__CUDA_ARCH__ < 800)
            mma_16_bytes(sums + 4 * side, a + 2 * half, b + 2 * side + half);
        else if (half == 0)
            mma_32_bytes(sums + 4 * side, a, b + 2 * side);
    }
}

/* Adds the product of each of the warp's rows with each swept row. */
INLINE void multiply_rows(float *scores, tile own, tile swept)
{
    const int lane = lane_index();
    UNROLL
    for (int byte = 0; byte < own.columns * ELEMENT_BYTES; byte += 32) {
        u32 a[PIECES][4], b[4];
        UNROLL
        for (int piece = 0; piece < PIECES; piece++)
            load_matrices_x4(a[piece], address_in(own, lane & 15, lane & 16, 16 * piece, byte));
        UNROLL
        for (int row = 0; row < STEP_ROWS; row += 16) {
            load_matrices_x4(b, address_in(swept, (lane & 16) / 2 + (lane & 7), (lane & 8) * 2, row, byte));
            UNROLL
            for (int piece = 0; piece < PIECES; piece++)
                multiply_square(scores + (piece * STEP_ROWS + row) / 2, a[piece], b);
        }
    }
}

/* Adds the swept rows, each times its weight. */
INLINE void add_weighted_rows(float *sums, const float *weights, tile swept)
{
    const int lane = lane_index();
    u32 a[PIECES * STEP_ROWS / 4], b[4];
    pack_scores(a, weights, PIECES * STEP_ROWS);
    UNROLL
    for (int row = 0; row < STEP_ROWS; row += 16) {
        UNROLL
        for (int column = 0; column < swept.columns; column += 16) {
            load_transposed_matrices_x4(b,
                                        address_in(swept, lane & 15, lane & 16, row, column * ELEMENT_BYTES));
            UNROLL
            for (int piece = 0; piece < PIECES; piece++)
                multiply_square(sums + (piece * swept.columns + column) / 2,
                                a + (piece * STEP_ROWS + row) / 4, b);
        }
    }
}

/* Gives a lane four adjacent sums from 16 columns of a row, so that a quad's stores fill a sector, and
 * returns their first column. */
INLINE int take_four_sums(float four[4], const float *sums)
{
    const bool is_odd = lane_index() & 1;
    UNROLL
    for (int index = 0; index < 2; index++) {
        const float left = sums[index], right = sums[4 + index];
        const float received = exchange_f32(is_odd ? left : right, 1);
        four[index] = is_odd ? received : left;
        four[2 + index] = is_odd ? right : received;
    }
    return (lane_index() & 1) * 8 + (lane_index() & 2) * 2;
}
