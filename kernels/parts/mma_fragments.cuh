/* A warp's work on one slice: from shared memory to registers, and through the Tensor Cores.
 *
 * Constants: those of mma_shape.cuh and arch/mma.cuh; SUMS_ROWS_OF_A and SUMS_ROWS_OF_B, for zero points.
 * Where the instruction's types are not those in memory, they are twice as wide. */
#pragma once

#include "arch/dot.cuh"
#include "arch/memory.cuh"
#include "arch/mma.cuh"
#include "parts/mma_shape.cuh"
#ifdef TRANSPOSED_STAGES
#include "parts/mma_transposed.cuh"
#endif

enum {
    SLICE_WORDS = SLICE_BYTES / 16, /* that a lane holds of a row */
    A_WORDS = WARP_M / 8 * SLICE_WORDS,
    B_WORDS = WARP_N / 8 * SLICE_WORDS,
    WIDENED_PARTS = MMA_A_TYPE == IN_TYPE ? 1 : 2,
};

typedef struct {
    u32 a[A_WORDS], b[B_WORDS];
} fragments;

typedef struct {
    mma_sum of[WARP_M / 16][WARP_N / 8][4];
    /* For each 8 rows, the sum of the elements that this lane has held. */
    s32 a_rows[WARP_M / 8], b_rows[WARP_N / 8];
} warp_sums;

/* Where in a stage's first slice this lane points load_matrices, so that the words come in mma's order. */
INLINE u32 lane_offset_in_a(void)
{
    const int lane = lane_index();
    const int row = SLICE_WORDS == 2 ? lane % 16 : lane % WARP_M, piece = SLICE_WORDS == 2 ? lane / 16 : 0;
    return swizzled((u32)((warp_first_row() + row) * ROW_BYTES + 16 * piece), ROW_BYTES);
}

INLINE u32 lane_offset_in_b(void)
{
    const int lane = lane_index();
    const int row = SLICE_WORDS == 2 ? lane / 16 * 8 + lane % 8 : lane % WARP_N;
    const int piece = SLICE_WORDS == 2 ? lane / 8 % 2 : 0;
    return B_OFFSET + swizzled((u32)((warp_first_column() + row) * ROW_BYTES + 16 * piece), ROW_BYTES);
}

INLINE void load_fragment(u32 *words, int count, u32 stage, u32 lane_offset, int slice)
{
    const u32 from = stage + (lane_offset ^ (u32)(slice * SLICE_BYTES));
    UNROLL
    for (int word = 0; word + 4 <= count; word += 4)
        load_matrices_x4(words + word, from + (u32)(word / SLICE_WORDS * 8 * ROW_BYTES));
    if (count % 4 != 0)
        load_matrices_x2(words + count - 2, from + (u32)((count - 2) * 8 * ROW_BYTES));
}

INLINE void load_fragments(fragments *to, u32 stage, int slice)
{
#ifdef TRANSPOSED_STAGES
    load_transposed_fragment(to->a, A_WORDS, false, stage, warp_first_row(), slice);
    load_transposed_fragment(to->b, B_WORDS, true, stage + B_OFFSET, warp_first_column(), slice);
#else
    load_fragment(to->a, A_WORDS, stage, lane_offset_in_a(), slice);
    load_fragment(to->b, B_WORDS, stage, lane_offset_in_b(), slice);
#endif
}

/* Widening changes the order of the terms, but in the same way for A and B. */
INLINE u32 as_operand(int type, u32 word, int part)
{
    if (type == TYPE_F32)
        return round_to_tf32(word);
    if (WIDENED_PARTS == 1)
        return word;
    if (type == TYPE_S4) {
        const u32 nibbles = word >> 4 * part;
        return (nibbles & 0x07070707) + (nibbles & 0x08080808) * 31; /* 8 * 31 is the byte -8 */
    }
    return type == TYPE_F8E4M3 ? widen_f8e4m3(word, part) : widen_f8e5m2(word, part);
}

INLINE void multiply_part(warp_sums *sums, const fragments *loaded, int part)
{
    fragments operands;
    UNROLL
    for (int word = 0; word < A_WORDS; word++)
        operands.a[word] = as_operand(IN_TYPE, loaded->a[word], part);
    UNROLL
    for (int word = 0; word < B_WORDS; word++)
        operands.b[word] = as_operand(W_TYPE, loaded->b[word], part);

    UNROLL
    for (int index = 0; index < WARP_M / 16 * (WARP_N / 8); index++) {
        /* Back and forth, so that each instruction shares an operand with the one before. */
        const int column = index / (WARP_M / 16), turn = index % (WARP_M / 16);
        const int row = column % 2 ? WARP_M / 16 - 1 - turn : turn;
        if (SLICE_BYTES == 32)
            mma_32_bytes(sums->of[row][column], &operands.a[4 * row], &operands.b[2 * column]);
        else
            mma_16_bytes(sums->of[row][column], &operands.a[2 * row], &operands.b[column]);
    }
}

INLINE void add_bytes(s32 *sum, int type, u32 word)
{
    *sum = dot_bytes(word, 0x01010101, *sum, type == TYPE_S8, false);
}

INLINE void multiply_fragments(warp_sums *sums, const fragments *loaded)
{
    UNROLL
    for (int part = 0; part < WIDENED_PARTS; part++)
        multiply_part(sums, loaded, part);
    UNROLL
    for (int word = 0; word < SUMS_ROWS_OF_A * A_WORDS; word++)
        add_bytes(&sums->a_rows[word / (2 * SLICE_WORDS) * 2 + word % 2], IN_TYPE, loaded->a[word]);
    UNROLL
    for (int word = 0; word < SUMS_ROWS_OF_B * B_WORDS; word++)
        add_bytes(&sums->b_rows[word / SLICE_WORDS], W_TYPE, loaded->b[word]);
}
