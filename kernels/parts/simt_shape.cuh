/* How the simt tier shares out a tile, and how a stage lies in shared memory.
 *
 * One instruction multiplies a word of each operand: an f32, or four bytes. A stage has a line for each word
 * of a step, and a line has a slot for each row. So one 16-byte load gives a thread a quad of four slots.
 *
 * Constants: those of epilogue.cuh, W_TYPE, and
 *   TILE_M, TILE_N, TILE_K   a block's rows and columns, and the terms of one step
 *   THREAD_M, THREAD_N       a thread's rows and columns
 *   PIECE                    the adjacent terms of a row that one thread loads
 *   HAS_X_ZERO_POINT, HAS_W_ZERO_POINT */
#pragma once

#include "parts/epilogue.cuh"
#include "parts/simt_args.h"

enum {
    WORD_TERMS = TYPE_IS_INTEGER(IN_TYPE) ? 4 : 1,
    STEP_WORDS = TILE_K / WORD_TERMS,
    PIECE_WORDS = PIECE / WORD_TERMS,
    STEP_PIECES = TILE_K / PIECE,

    ROW_QUADS = THREAD_M / 4,
    COLUMN_QUADS = THREAD_N / 4,
    WARP_M = LANES_M * THREAD_M,
    WARP_N = LANES_N * THREAD_N,
    THREADS = TILE_M / THREAD_M * (TILE_N / THREAD_N),

    /* Each piece's lines are shifted by this, so that a warp that deposits all the pieces of a few rows meets
     * each bank once. */
    SKEW_BYTES = SIMT_SKEW_BYTES / STEP_PIECES,
    X_STAGE_BYTES = STEP_WORDS * TILE_M * 4 + SIMT_SKEW_BYTES,
    STAGE_BYTES = X_STAGE_BYTES + STEP_WORDS * TILE_N * 4 + SIMT_SKEW_BYTES,
};

static_assert(STEP_PIECES <= 8, "lines must stay aligned to 16 bytes");

/* From the start of an operand's part of a stage. */
INLINE u32 line_offset(int slots, int word)
{
    return (u32)(word * slots * 4 + word / PIECE_WORDS * SKEW_BYTES);
}

/* The slot of a row of this thread's sums. Shared memory serves a 16-byte load in two cycles and not in
 * four if each lane wants the same as lane ^ 1, or each the same as lane ^ 2. So bits 0, 2 and 3 of the lane
 * choose the rows, and bits 1 and 4 the columns. */
INLINE int slot_of_sums(int row)
{
    const int lane = lane_index(), warp = thread_index() >> 5;
    return warp / (TILE_N / WARP_N) * WARP_M + 4 * (row / 4 * LANES_M + (lane & 1) + (lane >> 1 & 6)) +
           row % 4;
}

INLINE int first_column_of_thread(void)
{
    const int lane = lane_index(), warp = thread_index() >> 5;
    return warp % (TILE_N / WARP_N) * WARP_N + 4 * ((lane >> 1 & 1) + (lane >> 3 & 2));
}

/* Where one of a thread's columns is in the tile, from its first. */
INLINE int columns_from_first(int column)
{
    return column / 4 * 4 * LANES_N + column % 4;
}

/* Columns take their slots in order. Rows are shuffled within each 32, so that neighbouring lanes end up with
 * neighbouring rows: that is what coalesces the stores to a channels-first output. */
INLINE int row_of_slot(int slot)
{
    return (slot & ~31) + (slot & 3) * LANES_M + (slot >> 2 & 7);
}
