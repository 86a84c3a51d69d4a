/* The mma tier's loaders for a weight gradient. A term is an output pixel, a row of A is a tap and an input
 * channel, and a row of B is a filter. A piece is adjacent channels of one pixel, so the stages are
 * transposed.
 *
 * An address is a row's part, which is worked out once for a job, plus a pixel's part.
 *
 * Constants: those of mma_share.cuh, and
 *   X_PIECE, X_ACCESS          in elements; likewise for W, which is dy
 *   X_IS_MATRIX, W_IS_MATRIX   pixels are evenly spaced, and each meets one tap
 *   SMALL_OFFSETS              also promises that offsets in x and dy fit an int */
#pragma once

#include "parts/conv_geometry.cuh"
#include "parts/mma_share.cuh"
#include "weight_gradient_mma.h"

enum {
    X_PASSES = PASSES(TILE_M, X_PIECE),
    W_PASSES = PASSES(TILE_N, W_PIECE),
    X_PIECES = LINE_PIECES(TILE_M, X_PIECE),
};

/* One tile of one group, over a slice of the pixels. */
typedef struct {
    int row, filter, group, split;
    int first_step, steps;
} gradient_job;

typedef struct {
    const weight_gradient_mma_args *args;
    int pixel, end; /* the first of the next step, and the first that is not this job's */
    conv_term x_rows[X_PIECES];
    const char *dy;   /* at the thread's first filter */
    int filters_left; /* from there on */
    u32 x_held[X_PASSES * PIECE_WORDS(IN_TYPE, X_PIECE, X_ACCESS)];
    u32 w_held[W_PASSES * PIECE_WORDS(W_TYPE, W_PIECE, W_ACCESS)];
} operand_loaders;

INLINE share_shape x_share(void)
{
    const share_shape shape = {IN_TYPE, TILE_M, X_PIECE, X_ACCESS, false, true, false};
    return shape;
}

INLINE share_shape dy_share(void)
{
    const share_shape shape = {W_TYPE, TILE_N, W_PIECE, W_ACCESS, false, true, true};
    return shape;
}

/* Jobs that run together read the same pixels. */
INLINE gradient_job find_job(const weight_gradient_mma_args *args, int number)
{
    const int line = quotient(number, args->tiles_across), plane = quotient(line, args->tiles_down);
    gradient_job job;
    job.filter = modulo(number, args->tiles_across) * TILE_N;
    job.row = modulo(line, args->tiles_down) * TILE_M;
    job.group = modulo(plane, args->groups);
    job.split = PARTIAL_SUMS ? quotient(plane, args->groups) : 0;
    job.first_step = job.split * args->split_steps + smaller(job.split, args->longer_splits);
    job.steps = args->split_steps + (job.split < args->longer_splits);
    return job;
}

INLINE conv_term term_of_row(const weight_gradient_mma_args *args, int row)
{
    const int tap = quotient(row, args->padded_channels), channel = row - tap * args->padded_channels.value;
    return find_tap_and_channel(&args->conv, tap, channel,
                                tap < args->taps && channel < args->conv.channels.value);
}

INLINE int start_job(operand_loaders *loaders, int number)
{
    const weight_gradient_mma_args *args = loaders->args;
    const conv_geometry *conv = &args->conv;
    const gradient_job job = find_job(args, number);
    loaders->pixel = job.first_step * TILE_K;
    loaders->end = smaller(loaders->pixel + job.steps * TILE_K, (int)conv->rows);
    UNROLL
    for (int piece = 0; piece < X_PIECES; piece++) {
        conv_term *row = &loaders->x_rows[piece];
        *row = term_of_row(args, job.row + row_of_pass(TILE_M, X_PIECE, piece));
        row->in_x = narrowed(row->in_x + job.group * conv->channels.value * conv->x_strides.channel);
    }
    const int filter = job.filter + row_of_pass(TILE_N, W_PIECE, 0);
    loaders->dy =
        args->dy + byte_offset(W_TYPE, (job.group * conv->filters + filter) * conv->w_strides.channel);
    loaders->filters_left = conv->filters - filter;
    return job.steps;
}

INLINE void stop_loading(operand_loaders *loaders)
{
    loaders->pixel = loaders->end;
}

INLINE conv_pixel find_pixel(const operand_loaders *loaders, int number)
{
    const row_origin origin = {0, number, loaders->end - number};
    return pixel_of_row(&loaders->args->conv, origin, 0);
}

INLINE void load_x_piece(operand_loaders *loaders, u32 stage, int pass)
{
    const weight_gradient_mma_args *args = loaders->args;
    const conv_geometry *conv = &args->conv;
    const conv_term *row = &loaders->x_rows[pass % X_PIECES];
    const int number = loaders->pixel + line_of_pass(TILE_M, X_PIECE, pass);
    const conv_window window = window_of_pixel(conv, find_pixel(loaders, number), 0);
    const bool reads = X_IS_MATRIX ? row->exists & (number < loaders->end) : reads_input(conv, &window, row);
    const s64 offset = narrowed((X_IS_MATRIX ? number * args->x_spacing : window.in_x) + row->in_x);
    UNROLL
    for (int element = 0; element < X_PIECE; element += X_ACCESS)
        start_access(x_share(), stage, loaders->x_held, pass, element / X_ACCESS,
                     source_at(IN_TYPE, args->x, offset, ELEMENT_BYTES, element * conv->x_strides.channel,
                               reads & (element == 0 || row->channel + element < conv->channels.value)));
}

INLINE void load_dy_piece(operand_loaders *loaders, u32 stage, int pass)
{
    const tensor_strides *strides = &loaders->args->conv.w_strides;
    const int number = loaders->pixel + line_of_pass(TILE_N, W_PIECE, pass);
    const conv_pixel pixel = find_pixel(loaders, number);
    const s64 offset =
        narrowed(W_IS_MATRIX ? number * loaders->args->dy_spacing
                             : offset_of_pixel(strides, pixel.image, pixel.depth, pixel.height, pixel.width));
    UNROLL
    for (int element = 0; element < W_PIECE; element += W_ACCESS) {
        const int filter =
            pass % LINE_PIECES(TILE_N, W_PIECE) * LINE_THREADS(TILE_N, W_PIECE) * W_PIECE + element;
        start_access(dy_share(), stage + B_OFFSET, loaders->w_held, pass, element / W_ACCESS,
                     source_at(W_TYPE, loaders->dy, offset, ELEMENT_BYTES,
                               filter * (W_ACCESS > 1 ? 1 : strides->channel),
                               (number < loaders->end) & (filter < loaders->filters_left)));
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
        if (part_of_pass(dy_share(), pass) == part)
            load_dy_piece(loaders, stage, pass);
}

INLINE void finish_step(operand_loaders *loaders, u32 stage)
{
    loaders->pixel = smaller(loaders->pixel + TILE_K, loaders->end);
    store_held_pieces(x_share(), stage, loaders->x_held);
    store_held_pieces(dy_share(), stage + B_OFFSET, loaders->w_held);
}
