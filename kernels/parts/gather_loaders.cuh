/* The mma tier's loaders for forward convolution: threads gather x's matrix and w's from any layout.
 *
 * An address is a row's part plus a term's part. The first is worked out once. The second belongs to a run,
 * the terms of a piece that are sure to share a tap, and only has to be worked out again when the tap
 * changes.
 *
 * Constants: those of mma_share.cuh, and
 *   X_PIECE, X_RUN, X_ACCESS   in elements, each a multiple of the next; likewise for W
 *   X_BY_PIXELS                x is read with neighbouring lanes on neighbouring pixels
 *   W_IS_MATRIX                the terms of a filter are adjacent in memory, as if it had one tap
 *   TAP_MASKS                  the filter's three sizes add up to at most 31
 *   SUMS_ROWS_OF_B             x has a zero point, which then stands for the padding */
#pragma once

#include "conv_mma.h"
#include "parts/conv_geometry.cuh"
#include "parts/mma_share.cuh"

enum {
    X_PASSES = PASSES(TILE_M, X_PIECE),
    W_PASSES = PASSES(TILE_N, W_PIECE),
    X_RUNS = X_PIECE / X_RUN,
    W_RUNS = W_PIECE / W_RUN,
};

INLINE share_shape x_share(void)
{
    const share_shape shape = {IN_TYPE, TILE_M, X_PIECE, X_ACCESS, X_BY_PIXELS, !SUMS_ROWS_OF_B};
    return shape;
}

INLINE share_shape w_share(void)
{
    const share_shape shape = {W_TYPE, TILE_N, W_PIECE, W_ACCESS, false, true};
    return shape;
}

/* A mask has a bit for each position of the filter along each axis. A row's has those that lie within x, and
 * a term's has the three of its tap, so one instruction tells whether the two meet in the padding. */
#define NO_TAP 0x80000000U

typedef struct {
    const char *start;
    u32 taps;
    conv_window window; /* in place of the mask */
} x_row;

typedef struct {
    conv_term term;
    u32 taps;
} term_run;

typedef struct {
    const conv_mma_args *args;
    int group, term, end; /* the first term of the next step, and the first that is not this block's */
    x_row x_rows[X_PASSES];
    const char *w_row; /* of the first pass */
    int w_rows_left;
    term_run x_runs[X_RUNS], w_runs[W_RUNS];
    u32 x_held[X_PASSES * PIECE_WORDS(IN_TYPE, X_PIECE, X_ACCESS)];
    u32 w_held[W_PASSES * PIECE_WORDS(W_TYPE, W_PIECE, W_ACCESS)];
} operand_loaders;

/* ---- Rows ---- */

/* Moves a mask up, to make room for the bits of another axis. */
INLINE u32 with_taps_within(u32 mask, const conv_axis *axis, int start)
{
    NO_UNROLL
    for (int tap = axis->filter.value - 1; tap >= 0; tap--)
        mask = 2 * mask + is_within(axis, start, tap * axis->tap_step);
    return mask;
}

/* Many threads load from each row, so one describes it for all, in 32 bytes of shared memory. */
INLINE void describe_row(const conv_geometry *conv, row_origin origin, int row)
{
    const conv_window window = window_of_pixel(conv, pixel_of_row(conv, origin, row), 0);
    u32 words[8] = {(u32)window.in_x,   (u32)(window.in_x >> 32), 0, 0, (u32)window.depth,
                    (u32)window.height, (u32)window.width,        0};
    if (TAP_MASKS) {
        words[2] = with_taps_within(0, &conv->depth, window.depth);
        words[2] = with_taps_within(words[2], &conv->height, window.height);
        words[2] = with_taps_within(words[2], &conv->width, window.width);
    } else
        store_shared(shared_base() + 16 * (u32)(TILE_M + row), words + 4, 16);
    store_shared(shared_base() + 16 * (u32)row, words, 16);
}

INLINE x_row read_row(const char *x, int row)
{
    u32 words[8] = {0};
    load_shared_x4(words, shared_base() + 16 * (u32)row);
    if (!TAP_MASKS)
        load_shared_x4(words + 4, shared_base() + 16 * (u32)(TILE_M + row));
    const s64 in_x = (s64)((u64)words[1] << 32 | words[0]);
    const x_row found = {
        x + byte_offset(IN_TYPE, in_x), words[2], {in_x, (int)words[4], (int)words[5], (int)words[6]}};
    return found;
}

/* ---- Terms ---- */

/* Moves a run on by a step, which is right only if it returns true. */
INLINE bool stays_in_tap(term_run *run, const conv_geometry *conv)
{
    run->term.channel += TILE_K;
    run->term.in_x += TILE_K * conv->x_strides.channel;
    run->term.in_w += TILE_K * conv->w_strides.channel;
    return run->term.channel < conv->channels.value;
}

INLINE void aim_at_x(operand_loaders *loaders, int which, bool is_first)
{
    const conv_geometry *conv = &loaders->args->conv;
    const int index = loaders->term + share_first_term(x_share()) + which * X_RUN;
    term_run *run = &loaders->x_runs[which];
    /* Where a piece has several runs, they would take more registers to keep than time to find. */
    if (is_first || X_RUNS > 1 || !stays_in_tap(run, conv)) {
        run->term = find_term(conv, index);
        /* The group belongs to the term's part, so that a row of s4 starts on a byte. */
        run->term.in_x += loaders->group * conv->channels.value * conv->x_strides.channel;
        const int first_of_height = conv->width.filter.value;
        const int first_of_depth = first_of_height + conv->height.filter.value;
        if (TAP_MASKS)
            run->taps = 1U << run->term.column | 1U << (first_of_height + run->term.row) |
                        1U << ((first_of_depth + run->term.plane) & 31);
    }
    run->term.exists = index < loaders->end;
    if (!run->term.exists)
        run->taps = NO_TAP;
}

INLINE void aim_at_w(operand_loaders *loaders, int which, bool is_first)
{
    const conv_geometry *conv = &loaders->args->conv;
    const int index = loaders->term + share_first_term(w_share()) + which * W_RUN;
    term_run *run = &loaders->w_runs[which];
    if (W_IS_MATRIX)
        run->term.in_w = index;
    else if (is_first || W_RUNS > 1 || !stays_in_tap(run, conv))
        run->term = find_term(conv, index);
    run->term.exists = index < loaders->end;
}

INLINE void aim_runs(operand_loaders *loaders, bool is_first)
{
    UNROLL
    for (int which = 0; which < X_RUNS; which++)
        aim_at_x(loaders, which, is_first);
    UNROLL
    for (int which = 0; which < W_RUNS; which++)
        aim_at_w(loaders, which, is_first);
}

/* ---- What the main loop calls ---- */

/* For terms `first` to `end` of a tile. It borrows shared memory, and touches no global memory. */
INLINE void start_loaders(operand_loaders *loaders, const conv_mma_args *args, row_origin origin, int group,
                          int first_filter, int first, int end)
{
    const conv_geometry *conv = &args->conv;
    NO_UNROLL
    for (int row = thread_index(); row < TILE_M; row += THREADS)
        describe_row(conv, origin, row);

    const int filter = first_filter + share_first_row(w_share());
    loaders->args = args;
    loaders->group = group;
    loaders->term = first;
    loaders->end = end;
    loaders->w_row = args->w + byte_offset(W_TYPE, (group * conv->filters + filter) * conv->w_strides.image);
    loaders->w_rows_left = conv->filters - filter;
    aim_runs(loaders, true);

    sync_block();
    UNROLL
    for (int pass = 0; pass < X_PASSES; pass++)
        loaders->x_rows[pass] = read_row(args->x, share_first_row(x_share()) + pass * PASS_ROWS(X_PIECE));
    sync_block();
}

INLINE void load_x_piece(operand_loaders *loaders, u32 stage, int pass)
{
    const conv_geometry *conv = &loaders->args->conv;
    const x_row *row = &loaders->x_rows[pass];
    UNROLL
    for (int element = 0; element < X_PIECE; element += X_ACCESS) {
        const term_run *run = &loaders->x_runs[element / X_RUN];
        const access_source source = {row->start, run->term.in_x + element % X_RUN * conv->x_strides.channel,
                                      TAP_MASKS ? (run->taps & ~row->taps) == 0
                                                : reads_input(conv, &row->window, &run->term),
                                      loaders->args->x_zero_point & 0xFFU};
        start_access(x_share(), stage, loaders->x_held, pass, element / X_ACCESS, source);
    }
}

INLINE void load_w_piece(operand_loaders *loaders, u32 stage, int pass)
{
    const tensor_strides *strides = &loaders->args->conv.w_strides;
    const int row = pass * PASS_ROWS(W_PIECE);
    UNROLL
    for (int element = 0; element < W_PIECE; element += W_ACCESS) {
        const conv_term *term = &loaders->w_runs[element / W_RUN].term;
        const access_source source = {loaders->w_row + pass * loaders->args->w_pass_bytes,
                                      term->in_w + element % W_RUN * (W_IS_MATRIX ? 1 : strides->channel),
                                      (bool)(term->exists & (row < loaders->w_rows_left)), 0};
        start_access(w_share(), stage + B_OFFSET, loaders->w_held, pass, element / W_ACCESS, source);
    }
}

INLINE void load_part(operand_loaders *loaders, u32 stage, int part)
{
    UNROLL
    for (int pass = 0; pass < X_PASSES; pass++)
        if (part_of_pass(x_share(), pass) == part)
            load_x_piece(loaders, stage, pass);
    UNROLL
    for (int pass = 0; pass < W_PASSES; pass++)
        if (part_of_pass(w_share(), pass) == part)
            load_w_piece(loaders, stage, pass);
}

INLINE void finish_step(operand_loaders *loaders, u32 stage)
{
    loaders->term += TILE_K;
    aim_runs(loaders, false);
    store_held_pieces(x_share(), stage, loaders->x_held);
    store_held_pieces(w_share(), stage + B_OFFSET, loaders->w_held);
}
