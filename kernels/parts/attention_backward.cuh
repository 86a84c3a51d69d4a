/* Attention's gradient for either kind of product, with no sum shared between blocks. One kernel owns queries
 * and makes dquery; another owns keys, sweeps the queries of all the heads that share them, and makes dkey
 * and dvalue. Each works the scores out again.
 *
 * Both have the same form. Of each side they hold a pair of tiles: queries and dy, or keys and values. The
 * products of the first tiles are the scores, and those of the second ones the gradient of the softmax.
 *
 * Constants: BY_KEYS; APART, whether dkey and dvalue have blocks of their own, to halve the registers. */
#pragma once

#include "parts/attention_sweep.cuh"

enum { TERMS_BYTES = BY_KEYS ? STEP_ROWS * 8 : 0 };

typedef struct {
    tile first, second;
    u32 terms; /* of swept queries */
} tile_pair;

/* A block's steps are numbered through the heads that it sweeps. */
typedef struct {
    block_share share;
    int first_in_head, end; /* the steps of each head before the first are hidden */
} sweep_range;

INLINE tile_pair pair_at(u32 base, int rows)
{
    const tile first = {base, rows, HEAD_COLUMNS}, second = {end_of_tile(first), rows, VALUE_COLUMNS};
    const tile_pair pair = {first, second, 0};
    return pair;
}

INLINE tile_pair swept_pair(u32 stage)
{
    const u32 stages = shared_base() + TILE_ROWS * PAIR_BYTES;
    tile_pair pair = pair_at(stages + stage * (STEP_ROWS * PAIR_BYTES), STEP_ROWS);
    pair.terms = stages + STAGES * STEP_ROWS * PAIR_BYTES + stage * TERMS_BYTES;
    return pair;
}

INLINE void load_pair(tile_pair to, const attention_sweep_args *args, bool keys, int batch, int head, int row)
{
    const int end = keys ? args->attention.keys : args->attention.queries;
    load_tile(to.first, rows_of(keys ? &args->key : &args->query, batch, head, row, end, args->head_size));
    load_tile(to.second, rows_of(keys ? &args->value : &args->dy, batch, head, row, end, args->value_size));
}

INLINE const char *terms_of(const attention_sweep_args *args, score_place at, int row)
{
    return (const char *)&args->terms[row_terms_index(&args->attention, at.batch, at.head, at.query + row)];
}

INLINE sweep_range range_of(const attention_sweep_args *args, block_share share)
{
    const attention_args *attention = &args->attention;
    const bool skips = BY_KEYS && attention->causal;
    const int steps = !BY_KEYS ? steps_for(end_of_keys(attention, share.first_row + TILE_ROWS - 1))
                      : (skips ? share.first_row : 0) < attention->queries
                          ? attention->group.value * args->head_steps.value
                          : 0;
    const sweep_range range = {share, skips ? (int)((u32)share.first_row / STEP_ROWS) : 0,
                               smaller((share.split + 1) * args->split_steps, steps)};
    return range;
}

/* The first step from this one on that is not hidden. */
INLINE int visible_step(const attention_sweep_args *args, sweep_range range, int step)
{
    return BY_KEYS ? step + larger(range.first_in_head - modulo(step, args->head_steps), 0) : step;
}

INLINE score_place place_of_step(const attention_sweep_args *args, block_share share, int step, int own_row)
{
    const score_place by_queries = {share.batch, share.head, own_row, step * STEP_ROWS};
    const score_place by_keys = {share.batch,
                                 share.head * args->attention.group.value + quotient(step, args->head_steps),
                                 modulo(step, args->head_steps) * STEP_ROWS, own_row};
    return BY_KEYS ? by_keys : by_queries;
}

INLINE void load_step(const attention_sweep_args *args, sweep_range range, int step, u32 stage)
{
    const score_place at = place_of_step(args, range.share, step, 0);
    const tile_pair to = swept_pair(stage);
    if (step < range.end) {
        load_pair(to, args, !BY_KEYS, at.batch, BY_KEYS ? at.head : quotient(at.head, args->attention.group),
                  BY_KEYS ? at.query : at.key);
        UNROLL
        for (int first = 0; BY_KEYS && first < STEP_ROWS; first += THREADS) {
            const int row = first + thread_index();
            u32 held[4];
            if (row >= STEP_ROWS)
                continue;
            start_copy(held, to.terms + 8 * (u32)row, terms_of(args, at, row), 8,
                       at.query + row < args->attention.queries);
            finish_copy(held, to.terms + 8 * (u32)row, 8);
        }
    }
    commit_copies();
}

/* Whether a warp's `queries` from `at.query` on exist, and any of them may see a key from `at.key` on. */
INLINE bool has_work(const attention_args *args, score_place at, int queries)
{
    return at.query < args->queries && at.key < end_of_keys(args, at.query + queries - 1);
}

/* `own_terms` has two words for each of a thread's rows, if those are queries. */
INLINE void find_slopes(float *scores, float *slopes, const attention_args *args, score_place at,
                        const u32 *own_terms, u32 swept_terms)
{
    UNROLL
    for (int piece = 0; piece < PIECES; piece++, *(BY_KEYS ? &at.key : &at.query) += 16)
        mask_scores(scores + piece * STEP_ROWS / 2, STEP_ROWS, BY_KEYS, args, at);
    UNROLL
    for (int column = 0; column < STEP_ROWS; column += 8) {
        u32 loaded[4];
        if (BY_KEYS)
            load_shared(loaded, swept_terms + 8 * (u32)(column + score_column()), 16);
        UNROLL
        for (int each = 0; each < 4 * PIECES; each++) {
            const int index = (each / 4 * STEP_ROWS + column) / 2 + each % 4;
            const u32 *words = BY_KEYS ? &loaded[each % 2 * 2] : &own_terms[each / 2 * 2];
            const row_terms terms = {f32_from_bits(words[0]), f32_from_bits(words[1])};
            differentiate(&scores[index], &slopes[index], args, terms);
        }
    }
}

INLINE void store_gradient(const float *sums, bool second, const attention_sweep_args *args,
                           block_share share, int first_row)
{
    const attention_tensor *to = &args->result[second];
    const int columns = second ? VALUE_COLUMNS : HEAD_COLUMNS;
    const float scale = second ? 1 : args->attention.scale, factor[2] = {scale, scale};
    UNROLL
    for (int piece = 0; piece < PIECES; piece++)
        store_piece(sums + piece * columns / 2, columns, factor, to,
                    row_offset(to, share.batch, result_head(args, share), 0), first_row + 16 * piece,
                    BY_KEYS ? args->attention.keys : args->attention.queries,
                    second ? args->value_size : args->head_size);
}

/* The constants say which are wanted: the gradient of the first own tile, and that of the second. */
INLINE void sweep_for(const attention_sweep_args *args, block_share share, bool wants_first,
                      bool wants_second)
{
    const attention_args *attention = &args->attention;
    const sweep_range range = range_of(args, share);
    const tile_pair own = pair_at(shared_base(), TILE_ROWS);
    const int warp_row = warp_first_row(), own_row = share.first_row + warp_row;
    float first_sums[PIECES * HEAD_COLUMNS / 2] = {0}, second_sums[PIECES * VALUE_COLUMNS / 2] = {0};
    u32 own_terms[4 * PIECES] = {0};
    int step = visible_step(args, range, share.split * args->split_steps);

    if (step < range.end)
        load_pair(own, args, BY_KEYS, share.batch, share.head, share.first_row);
    if (STAGES > 1)
        load_step(args, range, step, 0);
    UNROLL
    for (int row = 0; !BY_KEYS && row < 2 * PIECES; row++)
        load_strided_if(own_row + score_row(row) < attention->queries, &own_terms[2 * row],
                        terms_of(args, place_of_step(args, share, 0, own_row), score_row(row)), 0, 0, 8);
    NO_UNROLL
    for (u32 stage = 0; step < range.end; stage ^= STAGES - 1) {
        const score_place at = place_of_step(args, share, step, own_row);
        const tile_pair swept = swept_pair(stage);
        const int next = visible_step(args, range, step + 1);
        await_copies(0);
        load_step(args, range, STAGES > 1 ? next : step, stage ^ (STAGES - 1));
        if (STAGES == 1)
            await_copies(0);
        step = next;
        if (!has_work(attention, at, BY_KEYS ? STEP_ROWS : WARP_ROWS))
            continue;

        float scores[STEP_SCORES] = {0}, slopes[STEP_SCORES] = {0};
        multiply_rows(scores, from_row(own.first, warp_row), swept.first);
        if (wants_first)
            multiply_rows(slopes, from_row(own.second, warp_row), swept.second);
        find_slopes(scores, slopes, attention, at, own_terms, swept.terms);
        if (wants_second)
            add_weighted_rows(second_sums, scores, swept.second);
        if (wants_first)
            add_weighted_rows(first_sums, slopes, swept.first);
    }
    if (wants_first)
        store_gradient(first_sums, false, args, share, own_row);
    if (wants_second)
        store_gradient(second_sums, true, args, share, own_row);
}

INLINE void differentiate_attention(const attention_sweep_args *args)
{
    const block_share share = share_of_block(args, block_index() >> APART, BY_KEYS);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (APART && block_index() % 2 == 1)
        sweep_for(args, share, false, true);
    else
        sweep_for(args, share, true, BY_KEYS && !APART);
}
