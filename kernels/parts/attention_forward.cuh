/* Attention's forward pass for either kind of product. A block owns a tile of queries, and each warp keeps
 * the softmax and the sums of its own rows in registers.
 *
 * Tiles of keys and of values take turns. Each is loaded into the place of the one that was last multiplied,
 * so even with one stage of each, a load overlaps a product. */
#pragma once

#include "parts/attention_sweep.cuh"

typedef struct {
    softmax_rows softmax[PIECES];
    float sums[PIECES * VALUE_COLUMNS / 2];
} forward_rows;

INLINE tile query_tile(void)
{
    const tile queries = {shared_base(), TILE_ROWS, HEAD_COLUMNS};
    return queries;
}

INLINE tile key_tile(int step)
{
    const tile keys = {end_of_tile(query_tile()) + (u32)step % STAGES * (STEP_ROWS * PAIR_BYTES), STEP_ROWS,
                       HEAD_COLUMNS};
    return keys;
}

INLINE tile value_tile(int step)
{
    const tile values = {end_of_tile(key_tile(step)), STEP_ROWS, VALUE_COLUMNS};
    return values;
}

INLINE void load_step(const attention_sweep_args *args, block_share share, bool values, int step, int end)
{
    if (step < end)
        load_tile(values ? value_tile(step) : key_tile(step),
                  rows_of(values ? &args->value : &args->key, share.batch,
                          quotient(share.head, args->attention.group), step * STEP_ROWS, args->attention.keys,
                          values ? args->value_size : args->head_size));
    commit_copies();
}

INLINE void weigh_scores(forward_rows *rows, float *scores, const attention_args *args, score_place at)
{
    float rescale[2 * PIECES];
    bool rescales = false; /* which is rare after the first steps */
    UNROLL
    for (int piece = 0; piece < PIECES; piece++, at.query += 16)
        mask_scores(scores + piece * STEP_ROWS / 2, STEP_ROWS, false, args, at);
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        update_softmax(&rows->softmax[piece], scores + piece * STEP_ROWS / 2, STEP_ROWS, args,
                       &rescale[2 * piece]);
        rescales |= rescale[2 * piece] != 1 || rescale[2 * piece + 1] != 1;
    }
    if (warp_vote(rescales)) {
        UNROLL
        for (int piece = 0; piece < PIECES; piece++)
            scale_rows(rows->sums + piece * VALUE_COLUMNS / 2, VALUE_COLUMNS, &rescale[2 * piece]);
    }
}

INLINE void store_unfinished_softmax(const softmax_rows *rows, const attention_sweep_args *args,
                                     score_place at)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int query = at.query + score_row(half);
        const u32 words[2] = {bits_of_f32(rows->offset[half]),
                              bits_of_f32(sum_over_lanes(rows->total[half], 4))};
        if (score_column() == 0 && query < args->attention.queries)
            store_global(args->result[1].data + 4 * row_offset(&args->result[1], at.batch, at.head, query),
                         words, 8);
    }
}

INLINE void store_rows(const forward_rows *rows, const attention_sweep_args *args, score_place at)
{
    UNROLL
    for (int piece = 0; piece < PIECES; piece++, at.query += 16) {
        float factor[2] = {1, 1};
        if (SPLIT)
            store_unfinished_softmax(&rows->softmax[piece], args, at);
        else
            finish_softmax(&rows->softmax[piece], &args->attention, &args->result[1], at, factor);
        store_piece(rows->sums + piece * VALUE_COLUMNS / 2, VALUE_COLUMNS, factor, &args->result[0],
                    row_offset(&args->result[0], at.batch, at.head, 0), at.query, args->attention.queries,
                    args->value_size);
    }
}

INLINE void attend(const attention_sweep_args *args)
{
    const attention_args *attention = &args->attention;
    const block_share share = share_of_block(args, block_index(), false);
    const int first = share.split * args->split_steps, warp_row = warp_first_row();
    const int end = smaller(first + args->split_steps,
                            steps_for(end_of_keys(attention, share.first_row + TILE_ROWS - 1)));
    score_place at = {share.batch, share.head, share.first_row + warp_row, 0};
    forward_rows rows = {0};
    UNROLL
    for (int piece = 0; piece < PIECES; piece++)
        rows.softmax[piece] = start_softmax();
    wait_for_earlier_kernels();
    let_later_kernels_start();

    if (first < end)
        load_tile(query_tile(), rows_of(&args->query, share.batch, share.head, share.first_row,
                                        attention->queries, args->head_size));
    UNROLL
    for (int turn = 0; turn < 2 * STAGES - 1; turn++)
        load_step(args, share, turn % 2, first + turn / 2, end);
    NO_UNROLL
    for (int step = first; step < end; step++) {
        at.key = step * STEP_ROWS;
        float scores[STEP_SCORES] = {0};
        await_copies(2 * STAGES - 2);
        load_step(args, share, true, step + STAGES - 1, end);
        multiply_rows(scores, from_row(query_tile(), warp_row), key_tile(step));
        await_copies(2 * STAGES - 2);
        load_step(args, share, false, step + STAGES, end);
        weigh_scores(&rows, scores, attention, at);
        add_weighted_rows(rows.sums, scores, value_tile(step));
    }
    at.head = result_head(args, share);
    store_rows(&rows, args, at);
}
