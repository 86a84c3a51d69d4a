/* What a block owns, and how it stores its sums. A file of products is included before this one.
 *
 * Constants: SPLIT, whether sweeps are split among blocks; RESULT_ACCESS, the elements in one store. */
#pragma once

#include "parts/attention_softmax.cuh"
#include "parts/attention_sweep.h"
#include "parts/element_runs.cuh"

enum { RESULT_TYPE = SPLIT ? TYPE_F32 : IN_TYPE, STEP_SCORES = PIECES * STEP_ROWS / 2 };

typedef struct {
    int batch, head, split;
    int first_row;
} block_share;

/* Neighbouring blocks read the same head. Under a causal mask those with the most steps start first. */
INLINE block_share share_of_block(const attention_sweep_args *args, int block, bool by_keys)
{
    const divisor heads = by_keys ? args->attention.key_heads : args->attention.heads;
    const int sweep = quotient(block, args->tiles), index = block - sweep * args->tiles.value;
    const int head = SPLIT ? quotient(sweep, args->splits) : sweep;
    const block_share share = {quotient(head, heads), modulo(head, heads),
                               SPLIT ? modulo(sweep, args->splits) : 0,
                               (by_keys ? index : args->tiles.value - 1 - index) * TILE_ROWS};
    return share;
}

INLINE int result_head(const attention_sweep_args *args, block_share share)
{
    return SPLIT ? share.head * args->splits.value + share.split : share.head;
}

INLINE int steps_for(int rows)
{
    return (int)((u32)(rows + STEP_ROWS - 1) / STEP_ROWS);
}

/* Stores the sums of a piece that starts at row `first`, each row times its factor. */
INLINE void store_piece(const float *sums, int columns, const float factor[2], const attention_tensor *to,
                        s64 head_offset, int first, int end, int size)
{
    UNROLL
    for (int index = 0; index < columns / 8; index++) {
        const int half = index / (columns / 16), start = index % (columns / 16) * 16;
        const int row = first + score_row(half);
        float four[4];
        u32 words[4];
        const int column = start + take_four_sums(four, sums + start / 2 + 2 * half);
        UNROLL
        for (int each = 0; each < 4; each++)
            four[each] *= factor[half];
        pack_elements(words, RESULT_TYPE, 4, four);
        write_elements(words, RESULT_TYPE, 4, RESULT_ACCESS, to->data,
                       head_offset + row * to->row + column * (RESULT_ACCESS > 1 ? 1 : to->column),
                       to->column, row < end ? size - column : 0);
    }
}
