/* Attention's gradient on Hopper's Tensor Cores. A block owns a tile of queries and sums their dquery over
 * the keys or, with BY_KEYS, owns a tile of keys and sums their dkey and dvalue over the queries of all the
 * heads that share them. Both work the scores out anew, so no sum is ever shared between blocks.
 *
 *     weights = exp(own * streamed^T - offset)                     of the operands with the head size
 *     slopes  = weights * (own * streamed^T - term)                of those with the value size
 *     dquery or dkey += slopes * streamed,    dvalue += weights * streamed
 *
 * In a step a warpgroup starts the sums of the step before and the two products of this one, and works out
 * weights and slopes while the other warpgroups take their turns. The steps run on from one job into the
 * next.
 *
 * Constants: those of parts/attention_products.cuh; SUMS_SLOPES and SUMS_WEIGHTS, for the two results.
 * Assumes:   what supports() checks in src/cuda/families/attention_wgmma.c; attention_row_terms.cu has run.
 * Numerics:  weights and slopes are rounded to IN_TYPE. No constant changes the order of a sum. */
#include "parts/attention_products.cuh"
#include "parts/element_runs.cuh"

typedef struct {
    ring own, streamed[2], terms;
    ring summed[2];               /* the stages of the step before */
    step_factors slopes, weights; /* likewise */
    float head_sums[WGMMA_N_HEAD / 2], value_sums[WGMMA_N_VALUE / 2];
    bool sums_are_begun;
    u32 own_terms[2][2];
} gradient_state;

INLINE void start_both_sums(gradient_state *state)
{
    if (SUMS_WEIGHTS && !SUMS_SLOPES)
        ring_wait(&state->summed[OF_VALUE]);
    if (SUMS_WEIGHTS)
        start_sums(state->value_sums, OF_VALUE, state->weights, &state->summed[OF_VALUE],
                   state->sums_are_begun);
    if (SUMS_SLOPES)
        start_sums(state->head_sums, OF_HEAD, state->slopes, &state->summed[OF_HEAD], state->sums_are_begun);
}

INLINE void finish_both_sums(gradient_state *state)
{
    if (SUMS_WEIGHTS) {
        wgmma_shape_hold(_VALUE, state->value_sums);
        ring_release(&state->summed[OF_VALUE]);
    }
    if (SUMS_SLOPES) {
        wgmma_shape_hold(_HEAD, state->head_sums);
        ring_release(&state->summed[OF_HEAD]);
    }
    /* No sooner: a release overtakes loads from shared memory, and only the sums show that those are done. */
    if (BY_KEYS)
        let_go(&state->terms);
}

INLINE void store_both_sums(gradient_state *state, const attention_wgmma_args *args,
                            const attention_walk *job, int warp)
{
    const float scale[2] = {args->attention.scale, args->attention.scale};
    if (SUMS_SLOPES) {
        scale_rows(state->head_sums, WGMMA_N_HEAD, scale);
        store_results(args, OF_HEAD, state->head_sums, job, warp);
    }
    if (SUMS_WEIGHTS)
        store_results(args, OF_VALUE, state->value_sums, job, warp);
}

INLINE void fetch_own_terms(gradient_state *state, const attention_wgmma_args *args, score_place at)
{
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int query = at.query + score_row(half);
        read_elements(state->own_terms[half], TYPE_F32, 2, 2, (const char *)args->terms,
                      2 * row_terms_index(&args->attention, at.batch, at.head, query), 1,
                      args->attention.queries - query);
    }
}

INLINE void round_to_factors(step_factors factors, const step_scores scores)
{
    pack_scores(factors, scores, STEP_ROWS);
    hold_factors(factors);
}

INLINE void weigh_scores(gradient_state *state, step_scores scores, step_scores slopes,
                         const attention_args *args)
{
    UNROLL
    for (int piece = 0; piece < STEP_ROWS / 8; piece++) {
        u32 column_terms[4];
        if (BY_KEYS)
            load_shared_x4(column_terms,
                           state->terms.data + (u32)sizeof(row_terms) * (8 * piece + score_column()));
        UNROLL
        for (int index = 0; index < 4; index++) {
            const u32 *words = BY_KEYS ? &column_terms[index % 2 * 2] : state->own_terms[index / 2];
            const row_terms terms = {f32_from_bits(words[0]), f32_from_bits(words[1])};
            differentiate(&scores[4 * piece + index], &slopes[4 * piece + index], args, terms);
        }
    }
    if (SUMS_WEIGHTS)
        round_to_factors(state->weights, scores);
    if (SUMS_SLOPES)
        round_to_factors(state->slopes, slopes);
}

/* The stages that the next sums read are kept until then. */
INLINE void leave_stages(gradient_state *state, const attention_walk *walk)
{
    UNROLL
    for (int operand = OF_HEAD; operand <= OF_VALUE; operand++) {
        state->summed[operand] = state->streamed[operand];
        if (!(operand == OF_HEAD ? SUMS_SLOPES : SUMS_WEIGHTS))
            ring_release(&state->streamed[operand]);
        ring_advance(&state->streamed[operand]);
    }
    if (ends_job(walk))
        let_go_of_own_rows(&state->own);
}

/* `is_first` is a constant. The second product waits for the sums, to take their factors' registers. */
INLINE void take_step(gradient_state *state, const attention_wgmma_args *args, const attention_walk *walk,
                      int warp, bool is_first)
{
    const score_place at = place_of_warp(walk, warp);
    step_scores scores, slopes;
    step_mask mask;
    fetch_mask(mask, STEP_ROWS, BY_KEYS, &args->attention, at);
    if (!BY_KEYS && walk->starts_job)
        fetch_own_terms(state, args, at);
    take_turn(warp);
    if (!is_first)
        start_both_sums(state);
    if (walk->starts_job)
        ring_wait(&state->own);
    ring_wait(&state->streamed[OF_HEAD]);
    start_scores(scores, OF_HEAD, &state->own, &state->streamed[OF_HEAD]);
    if (SUMS_SLOPES)
        ring_wait(&state->streamed[OF_VALUE]);
    if (!is_first) {
        wgmma_wait(1);
        finish_both_sums(state);
    }
    pass_turn(warp, TURNS_EARLY);
    if (SUMS_SLOPES)
        start_scores(slopes, OF_VALUE, &state->own, &state->streamed[OF_VALUE]);
    pass_turn(warp, TURNS_LATE);
    if (BY_KEYS)
        ring_wait(&state->terms);
    wgmma_wait(SUMS_SLOPES);
    wgmma_shape_hold(_SCORES, scores);
    apply_mask(scores, mask, STEP_ROWS, BY_KEYS, &args->attention);
    hide_edge(scores, STEP_ROWS, BY_KEYS, &args->attention, at);
    if (SUMS_SLOPES) {
        wgmma_wait(0);
        wgmma_shape_hold(_SCORES, slopes);
    }
    leave_stages(state, walk);
    weigh_scores(state, scores, slopes, &args->attention);
    state->sums_are_begun = !walk->starts_job;
}

INLINE void sum_gradients(const attention_wgmma_args *args, int warp)
{
    gradient_state state = {start_multiplying(args, warp),
                            {streamed_ring(args, OF_HEAD), streamed_ring(args, OF_VALUE)},
                            ring_start(&args->terms_ring, false)};
    attention_walk walk = start_walk(args);
    take_step(&state, args, &walk, warp, true);
    NO_UNROLL
    for (attention_walk before = walk; next_step(&walk, args); before = walk) {
        take_step(&state, args, &walk, warp, false);
        if (walk.starts_job)
            store_both_sums(&state, args, &before, warp);
    }
    start_both_sums(&state);
    wgmma_wait(0);
    finish_both_sums(&state);
    store_both_sums(&state, args, &walk, warp);
    finish_multiplying(warp);
}

KERNEL(attention_gradient_wgmma, attention_wgmma_args, THREADS, 1)
{
    const int warp = warp_broadcast(thread_index() / 32, 0);
    set_up_rings(&args, warp);
    if (warp >= MATH_WARPS)
        run_loaders(&args, warp);
    else
        sum_gradients(&args, warp);
}
