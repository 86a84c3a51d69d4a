/* The epilogue for sums as the matrix instructions leave them, in quads: a thread holds two adjacent columns
 * of a row, and the same columns eight rows further down. */
#pragma once

#include "parts/epilogue.cuh"

/* Where a warp's 16 rows go. */
typedef struct {
    output_pixel of_quad[2];
    int of_box[3]; /* the warp's coordinates in y's tensor map, after the channel */
} output_rows;

/* Where a thread's quad lies in a warp's piece of 16 rows by 8 columns. */
INLINE int quad_row(void)
{
    return lane_index() >> 2;
}

INLINE int quad_column(void)
{
    return (lane_index() & 3) * 2;
}

/* Straight from registers to global memory. Columns from `end` on do not exist. */
INLINE void store_quad(const epilogue_args *args, const sum_type sums[4], output_rows rows, int column,
                       int end)
{
    const channel_pair channels = load_channel_pair(args, column, end);
    element_pair pairs[2];
    UNROLL
    for (int half = 0; half < 2; half++)
        pairs[half] = finish_pair(args, rows.of_quad[half], &channels, &sums[2 * half]);
    UNROLL
    for (int half = 0; half < 2; half++)
        store_pair(args, rows.of_quad[half], &channels, pairs[half]);
}
