/* Attention's forward pass on Hopper's Tensor Cores. A persistent block owns a tile of queries, 64 for each
 * multiplying warpgroup, and keys and values stream past them through rings in shared memory.
 *
 * In its turn a warpgroup starts two products, the scores of this tile of keys and the weighted sum of the
 * last tile's values. It masks the scores while the second runs, and weighs them in the other warpgroups'
 * turns. The steps run on from one tile of queries into the next, so a block fills this pipeline only once.
 *
 * Constants: those of parts/attention_products.cuh.
 * Assumes:   what supports() checks in src/cuda/families/attention_wgmma.c.
 * Numerics:  weights are rounded to IN_TYPE. Only WGMMA_N_SCORES changes the bits of a result. */
#include "parts/attention_hopeful_softmax.cuh"
#include "parts/attention_products.cuh"

typedef struct {
    ring query, key, value;
    softmax_rows rows;
    step_factors weights; /* of the step before */
    float sums[WGMMA_N_VALUE / 2];
    bool sums_are_begun;
} forward_state;

INLINE void start_step(forward_state *state, step_scores scores, const attention_walk *walk, int warp)
{
    if (walk->starts_job)
        ring_wait(&state->query);
    ring_wait(&state->key);
    take_turn(warp);
    start_scores(scores, OF_HEAD, &state->query, &state->key);
    pass_turn(warp, TURNS_EARLY);
}

INLINE void finish_scores(forward_state *state, step_scores scores, const step_mask mask,
                          const attention_args *args, const attention_walk *walk, int warp)
{
    wgmma_shape_hold(_SCORES, scores);
    let_go(&state->key);
    if (ends_job(walk))
        let_go_of_own_rows(&state->query);
    apply_mask(scores, mask, STEP_ROWS, false, args);
    hide_edge(scores, STEP_ROWS, false, args, place_of_warp(walk, warp));
}

/* `summed_columns` is a constant: 0 before there are any sums. */
INLINE void weigh_scores(forward_state *state, step_scores scores, int summed_columns,
                         const attention_args *args)
{
    weigh_hopefully(state->weights, &state->rows, scores, STEP_ROWS, state->sums, summed_columns, args);
    hold_factors(state->weights);
}

INLINE void start_values(forward_state *state)
{
    ring_wait(&state->value);
    start_sums(state->sums, OF_VALUE, state->weights, &state->value, state->sums_are_begun);
}

INLINE void finish_values(forward_state *state)
{
    wgmma_wait(0);
    wgmma_shape_hold(_VALUE, state->sums);
    let_go(&state->value);
}

INLINE void finish_rows(const forward_state *state, const attention_wgmma_args *args,
                        const attention_walk *job, int warp, float inverse[2])
{
    finish_softmax(&state->rows, &args->attention, &args->log_sum_exp, place_of_warp(job, warp), inverse);
}

INLINE void store_rows(forward_state *state, const attention_wgmma_args *args, const attention_walk *job,
                       int warp, const float inverse[2])
{
    scale_rows(state->sums, WGMMA_N_VALUE, inverse);
    store_results(args, OF_VALUE, state->sums, job, warp);
}

INLINE void take_first_step(forward_state *state, const attention_wgmma_args *args,
                            const attention_walk *walk, int warp)
{
    step_scores scores;
    step_mask mask;
    fetch_mask(mask, STEP_ROWS, false, &args->attention, place_of_warp(walk, warp));
    start_step(state, scores, walk, warp);
    pass_turn(warp, TURNS_LATE);
    wgmma_wait(0);
    finish_scores(state, scores, mask, &args->attention, walk, warp);
    state->rows = start_softmax_at(scores, STEP_ROWS, &args->attention);
    weigh_scores(state, scores, 0, &args->attention);
}

INLINE void take_step(forward_state *state, const attention_wgmma_args *args, const attention_walk *before,
                      const attention_walk *walk, int warp)
{
    step_scores scores;
    step_mask mask;
    float inverse[2];
    fetch_mask(mask, STEP_ROWS, false, &args->attention, place_of_warp(walk, warp));
    start_step(state, scores, walk, warp);
    start_values(state);
    pass_turn(warp, TURNS_LATE);
    if (walk->starts_job)
        finish_rows(state, args, before, warp, inverse);
    wgmma_wait(1);
    finish_scores(state, scores, mask, &args->attention, walk, warp);
    if (walk->starts_job)
        state->rows = start_softmax_at(scores, STEP_ROWS, &args->attention);
    finish_values(state);
    if (walk->starts_job)
        store_rows(state, args, before, warp, inverse);
    weigh_scores(state, scores, WGMMA_N_VALUE, &args->attention);
    wgmma_shape_hold(_VALUE, state->sums);
    state->sums_are_begun = !walk->starts_job;
}

/* The steps that follow in the job, up to one that is its last or has anything to hide. They are most of all
 * steps, and in take_step() they would jump over the rest five times. */
INLINE void take_plain_steps(forward_state *state, const attention_args *args, attention_walk *walk, int warp)
{
    const int end = smaller(walk->end_column, end_of_keys(args, walk->row) + 1) - 2 * STEP_ROWS;
    walk->starts_job = false;
    NO_UNROLL
    for (; MASK_TYPE == TYPE_NONE && !SCALES_FIRST && walk->column < end; walk->column += STEP_ROWS) {
        step_scores scores;
        start_step(state, scores, walk, warp);
        start_values(state);
        pass_turn(warp, TURNS_LATE);
        wgmma_wait(1);
        wgmma_shape_hold(_SCORES, scores);
        let_go(&state->key);
        finish_values(state);
        weigh_scores(state, scores, WGMMA_N_VALUE, args);
        wgmma_shape_hold(_VALUE, state->sums);
        state->sums_are_begun = true;
    }
}

INLINE void attend(const attention_wgmma_args *args, int warp)
{
    forward_state state = {start_multiplying(args, warp), streamed_ring(args, OF_HEAD),
                           streamed_ring(args, OF_VALUE)};
    attention_walk walk = start_walk(args);
    take_first_step(&state, args, &walk, warp);
    NO_UNROLL
    for (;;) {
        take_plain_steps(&state, &args->attention, &walk, warp);
        const attention_walk before = walk;
        if (!next_step(&walk, args))
            break;
        take_step(&state, args, &before, &walk, warp);
    }

    float inverse[2];
    start_values(&state);
    finish_rows(&state, args, &walk, warp, inverse);
    finish_values(&state);
    store_rows(&state, args, &walk, warp, inverse);
    finish_multiplying(warp);
}

KERNEL(attention_wgmma, attention_wgmma_args, THREADS, 1)
{
    const int warp = warp_broadcast(thread_index() / 32, 0);
    set_up_rings(&args, warp);
    if (warp >= MATH_WARPS)
        run_loaders(&args, warp);
    else
        attend(&args, warp);
}
