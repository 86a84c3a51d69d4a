/* The mma tier's loaders for forward convolution: threads gather x's matrix and w's from any layout.
 *
 * An address is a row's part plus a term's part. The first is worked out once for a job. The second is worked
 * out in each step, once for each run: the terms of a piece that are sure to share a tap.
 *
 * Constants: those of mma_share.cuh and group_skews.cuh, and
 *   X_PIECE, X_RUN, X_ACCESS   in elements, each a multiple of the next; likewise for W
 *   X_BY_PIXELS                x is read with neighbouring lanes on neighbouring pixels
 *   X_IS_MATRIX, W_IS_MATRIX   rows are evenly spaced, and a row's terms are adjacent in memory
 *   SMALL_OFFSETS              also promises that offsets in x and the numbers of its rows fit an int
 *   TAP_MASKS                  the filter's three sizes add up to at most 31
 *   SUMS_ROWS_OF_B             x has a zero point, which then stands for the padding */
#pragma once

#include "parts/conv_geometry.cuh"
#include "parts/group_skews.cuh"
#include "parts/mma_conv_jobs.cuh"
#include "parts/mma_share.cuh"

enum {
    X_PASSES = PASSES(TILE_M, X_PIECE),
    W_PASSES = PASSES(TILE_N, W_PIECE),
    X_RUNS = X_PIECE / X_RUN,
    /* The rows of x that a warp has in one pass, and the passes that give each of its lanes a row. */
    WARP_ROWS = !X_BY_PIXELS              ? 32 * X_PIECE / TILE_K
                : PASS_ROWS(X_PIECE) < 32 ? PASS_ROWS(X_PIECE)
                                          : 32,
    ROUND_PASSES = 32 / WARP_ROWS,
    ROUNDS = (X_PASSES + ROUND_PASSES - 1) / ROUND_PASSES,
};

INLINE share_shape x_share(void)
{
    const share_shape shape = {IN_TYPE, TILE_M, X_PIECE, X_ACCESS, X_BY_PIXELS, !SUMS_ROWS_OF_B, false};
    return shape;
}

INLINE share_shape w_share(void)
{
    const share_shape shape = {W_TYPE, TILE_N, W_PIECE, W_ACCESS, false, true, true};
    return shape;
}

/* A mask has a bit for each position of the filter along each axis. A row's has those that lie within x, and
 * a term's has the three of its tap, so one instruction tells whether the two meet in the padding. */
#define NO_TAP 0x80000000U

typedef struct {
    s64 in_bytes;
    u32 taps;
    conv_window window; /* in place of the mask */
} x_row;

typedef struct {
    conv_term term;
    u32 taps;
} x_run;

typedef struct {
    const conv_mma_args *args;
    int term, end;  /* the first term of the next step, and the first that is not this job's */
    s64 group_in_x; /* belongs to the term's part, so that a row of s4 starts on a byte */
    x_row x_rows[X_PASSES];
    x_run x_runs[X_RUNS];
    spaced_rows x_matrix, w_rows;
    u32 x_held[X_PASSES * PIECE_WORDS(IN_TYPE, X_PIECE, X_ACCESS)];
    u32 w_held[W_PASSES * PIECE_WORDS(W_TYPE, W_PIECE, W_ACCESS)];
} operand_loaders;

/* ---- Rows ---- */

/* Moves the masks up, to make room for the bits of another axis. */
INLINE void add_taps_within(x_row rows[ROUNDS], const conv_axis *axis, const int starts[ROUNDS])
{
    NO_UNROLL
    for (int tap = axis->filter.value - 1; tap >= 0; tap--) {
        UNROLL
        for (int round = 0; round < ROUNDS; round++)
            rows[round].taps = 2 * rows[round].taps + is_within(axis, starts[round], tap * axis->tap_step);
    }
}

INLINE void describe_rows(x_row rows[ROUNDS], const conv_geometry *conv, row_origin origin, int first)
{
    int depths[ROUNDS], heights[ROUNDS], widths[ROUNDS];
    UNROLL
    for (int round = 0; round < ROUNDS; round++) {
        const conv_pixel pixel =
            pixel_of_row(conv, origin, first + round * ROUND_PASSES * PASS_ROWS(X_PIECE));
        rows[round].window = window_of_pixel(conv, pixel, 0);
        rows[round].in_bytes = byte_offset(IN_TYPE, rows[round].window.in_x);
        rows[round].taps = 0;
        depths[round] = rows[round].window.depth;
        heights[round] = rows[round].window.height;
        widths[round] = rows[round].window.width;
    }
    if (TAP_MASKS) {
        add_taps_within(rows, &conv->depth, depths);
        add_taps_within(rows, &conv->height, heights);
        add_taps_within(rows, &conv->width, widths);
    }
}

INLINE x_row row_from_lane(x_row row, int lane)
{
    const u32 low = (u32)warp_broadcast((int)row.in_bytes, lane);
    const u32 high = SMALL_OFFSETS ? 0 : (u32)warp_broadcast((int)(row.in_bytes >> 32), lane);
    row.in_bytes = narrowed((s64)((u64)high << 32 | low));
    if (TAP_MASKS)
        row.taps = (u32)warp_broadcast((int)row.taps, lane);
    else {
        row.window.depth = warp_broadcast(row.window.depth, lane);
        row.window.height = warp_broadcast(row.window.height, lane);
        row.window.width = warp_broadcast(row.window.width, lane);
    }
    return row;
}

/* Several lanes of a warp load from each row, so one describes it for them all. That needs no barrier. */
INLINE void find_x_rows(operand_loaders *loaders, conv_job job)
{
    const conv_geometry *conv = &loaders->args->conv;
    const int first = share_first_row(x_share()), own = first & (WARP_ROWS - 1), lane = lane_index();
    const int image = SMALL_OFFSETS ? quotient((int)job.row, conv->pixels) : 0;
    const row_origin small = {image, (int)(job.row - image * conv->pixels.value), job.rows};
    x_row described[ROUNDS];
    describe_rows(described, conv, SMALL_OFFSETS ? small : origin_of_row(conv, job.row),
                  first - own + lane % WARP_ROWS + lane / WARP_ROWS * PASS_ROWS(X_PIECE));
    UNROLL
    for (int round = 0; round < ROUNDS; round++)
        described[round].in_bytes += skew_of_group(loaders->args->skews.x, job.group);
    UNROLL
    for (int pass = 0; pass < X_PASSES; pass++)
        loaders->x_rows[pass] =
            row_from_lane(described[pass / ROUND_PASSES], pass % ROUND_PASSES * WARP_ROWS + own);
}

/* ---- Terms ---- */

/* A step ahead, so that no load waits for the divisions. */
INLINE void find_x_runs(operand_loaders *loaders)
{
    const conv_geometry *conv = &loaders->args->conv;
    const int first_of_height = conv->width.filter.value;
    const int first_of_depth = first_of_height + conv->height.filter.value;
    UNROLL
    for (int which = 0; which < X_RUNS; which++) {
        const int index = loaders->term + share_first_term(x_share()) + which * X_RUN;
        x_run *run = &loaders->x_runs[which];
        run->term = find_term(conv, index);
        run->term.in_x = narrowed(loaders->group_in_x + run->term.in_x);
        run->term.exists = index < loaders->end;
        run->taps = TAP_MASKS && run->term.exists
                        ? 1U << run->term.column | 1U << (first_of_height + run->term.row) |
                              1U << (first_of_depth + run->term.plane)
                        : NO_TAP;
    }
}

INLINE access_source x_source(const operand_loaders *loaders, int pass, int element)
{
    const conv_geometry *conv = &loaders->args->conv;
    const int within = element % X_RUN;
    const int index = loaders->term + share_first_term(x_share()) + element - within;
    if (X_IS_MATRIX)
        return source_in_rows(x_share(), loaders->x_matrix, loaders->args->x_spacing, pass,
                              loaders->group_in_x + index + within, index < loaders->end);

    const x_row *row = &loaders->x_rows[pass];
    const x_run *run = &loaders->x_runs[element / X_RUN];
    const bool reads =
        TAP_MASKS ? (run->taps & ~row->taps) == 0 : reads_input(conv, &row->window, &run->term);
    return source_at(IN_TYPE, loaders->args->x, row->in_bytes, 1,
                     run->term.in_x + within * conv->x_strides.channel, reads);
}

INLINE access_source w_source(const operand_loaders *loaders, int pass, int element)
{
    const conv_geometry *conv = &loaders->args->conv;
    const int within = element % W_RUN;
    const int index = loaders->term + share_first_term(w_share()) + element - within;
    const s64 offset =
        W_IS_MATRIX ? (s64)index + within : find_term(conv, index).in_w + within * conv->w_strides.channel;
    return source_in_rows(w_share(), loaders->w_rows, loaders->args->w_spacing, pass, offset,
                          index < loaders->end);
}

/* ---- What the main loop calls ---- */

INLINE int start_job(operand_loaders *loaders, int number)
{
    const conv_mma_args *args = loaders->args;
    const conv_geometry *conv = &args->conv;
    const conv_job job = find_job(args, number);
    loaders->term = job.first_step * TILE_K;
    loaders->end = PARTIAL_SUMS ? smaller(loaders->term + job.steps * TILE_K, conv->terms) : conv->terms;
    loaders->group_in_x = job.group * conv->channels.value * (X_IS_MATRIX ? 1 : conv->x_strides.channel);
    if (X_IS_MATRIX)
        loaders->x_matrix = find_spaced_rows(
            x_share(), args->x + skew_of_group(args->skews.x, job.group) + job.row * args->x_spacing,
            args->x_spacing, job.rows);
    else
        find_x_rows(loaders, job);
    const char *w = args->w + (job.group * conv->filters + job.filter) * args->w_spacing;
    loaders->w_rows = find_spaced_rows(w_share(), w, args->w_spacing, conv->filters - job.filter);
    find_x_runs(loaders);
    return job.steps;
}

INLINE void stop_loading(operand_loaders *loaders)
{
    loaders->term = loaders->end;
    find_x_runs(loaders);
}

INLINE void load_x_piece(operand_loaders *loaders, u32 stage, int pass)
{
    UNROLL
    for (int element = 0; element < X_PIECE; element += X_ACCESS) {
        access_source source = x_source(loaders, pass, element);
        source.filling = loaders->args->x_zero_point & 0xFFU;
        start_access(x_share(), stage, loaders->x_held, pass, element / X_ACCESS, source);
    }
}

INLINE void load_w_piece(operand_loaders *loaders, u32 stage, int pass)
{
    UNROLL
    for (int element = 0; element < W_PIECE; element += W_ACCESS)
        start_access(w_share(), stage + B_OFFSET, loaders->w_held, pass, element / W_ACCESS,
                     w_source(loaders, pass, element));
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
    find_x_runs(loaders);
    store_held_pieces(x_share(), stage, loaders->x_held);
    store_held_pieces(w_share(), stage + B_OFFSET, loaders->w_held);
}
