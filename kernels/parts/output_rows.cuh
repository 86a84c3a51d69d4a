/* Where a warp's 16 rows of sums go in the output. The matrix instructions leave sums in quads: a thread
 * holds two adjacent columns of a row, and the same columns eight rows further down. */
#pragma once

#include "parts/epilogue_args.h"
#include "parts/indices.cuh"

enum { NO_ROW = -1 };

typedef struct {
    int of_quad[2]; /* this thread's two rows of the output, or NO_ROW beyond its edge */
    int of_box[3];  /* the warp's coordinates in y's tensor map, after the channel */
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

INLINE output_rows consecutive_rows(const epilogue_args *args, int first)
{
    const int upper = first + quad_row(), lower = upper + 8;
    const output_rows rows = {{upper < args->rows ? upper : NO_ROW, lower < args->rows ? lower : NO_ROW},
                              {first, 0, 0}};
    return rows;
}
