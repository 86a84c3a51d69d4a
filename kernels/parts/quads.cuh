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
