/* Zero points, taken out of the finished sums: over T terms,
 *
 *     sum of (a - za) * (b - zb)  =  sum of a * b  -  za * sum of b  -  zb * (sum of a - T * za)
 *
 * Terms that are to add nothing hold za in A. The arithmetic may wrap on the way, but not in its result. */
#pragma once

#include "parts/elements.cuh"
#include "parts/epilogue_args.h"
#include "parts/mma_fragments.cuh"
#include "parts/quads.cuh"

INLINE s32 sum_over_quad(s32 value)
{
    value += warp_broadcast(value, lane_index() ^ 1);
    return value + warp_broadcast(value, lane_index() ^ 2);
}

/* The warp's columns are entries `first` on of `b_points`, which has `end`. */
INLINE void remove_zero_points(warp_sums *sums, int terms, int a_point, channel_vector b_points, int first,
                               int end)
{
    u32 a_rows[WARP_M / 8];
    UNROLL
    for (int row = 0; row < WARP_M / 8; row++)
        a_rows[row] = SUMS_ROWS_OF_A ? (u32)(sum_over_quad(sums->a_rows[row]) - terms * a_point) : 0;

    UNROLL
    for (int column = 0; column < WARP_N / 8; column++) {
        const s32 own_b_row = SUMS_ROWS_OF_B ? sum_over_quad(sums->b_rows[column]) : 0;
        UNROLL
        for (int side = 0; side < 2; side++) {
            const int within = quad_column() + side;
            const int entry = smaller(first + column_at(within) + column_at(8 * column), end - 1);
            const u32 b_row = SUMS_ROWS_OF_B ? (u32)warp_broadcast(own_b_row, 4 * within) : 0;
            const u32 word =
                SUMS_ROWS_OF_A ? load_element(W_TYPE, b_points.data, entry * b_points.stride) : 0;
            const u32 b_point = (u32)unpack_integer(W_TYPE, &word, 0);
            UNROLL
            for (int row = 0; row < WARP_M / 8; row++) {
                mma_sum *sum = &sums->of[row / 2][column][row % 2 * 2 + side];
                *sum = (s32)((u32)*sum - (u32)a_point * b_row - b_point * a_rows[row]);
            }
        }
    }
}
