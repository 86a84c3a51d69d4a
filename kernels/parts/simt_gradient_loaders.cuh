/* The simt tier's loaders for a weight gradient. A term is an output pixel, a row is a tap and an input
 * channel, and a column is an output channel.
 *
 * In each step a thread takes one pixel, and of that a few quads of adjacent rows and columns: a quad is
 * fetched as a piece is, and deposited with one store. A tap's channels are padded to whole quads.
 *
 * Constants: X_ACCESS, W_ACCESS   the channels of x and of dy that one load brings
 *            X_ROWS_ADJOIN        in x, so that neighbouring lanes take quads rather than pixels */
#pragma once

#include "parts/conv_geometry.cuh"
#include "parts/simt_pieces.cuh"
#include "parts/simt_tables.cuh"
#include "weight_gradient_simt.h"

static_assert(PIECE == 4, "a quad travels as a piece");

enum {
    PIXEL_THREADS = THREADS / TILE_K,
    X_QUADS = (TILE_M / 4 + PIXEL_THREADS - 1) / PIXEL_THREADS,
    DY_QUADS = (TILE_N / 4 + PIXEL_THREADS - 1) / PIXEL_THREADS,
};

typedef struct {
    const weight_gradient_simt_args *args;
    int pixel, group, first_filter;
    conv_term taps[X_QUADS];
    fetched_piece x[X_QUADS], dy[DY_QUADS];
} tile_loader;

INLINE operand_form form_of_x(void)
{
    const operand_form form = {IN_TYPE, TILE_M, X_ACCESS, true};
    return form;
}

INLINE operand_form form_of_dy(void)
{
    const operand_form form = {W_TYPE, TILE_N, W_ACCESS, true};
    return form;
}

INLINE int pixel_of_thread(void)
{
    return (int)(X_ROWS_ADJOIN ? (u32)thread_index() / PIXEL_THREADS : (u32)thread_index() % TILE_K);
}

INLINE int slot_of_quad(int quad)
{
    return 4 * (quad * PIXEL_THREADS +
                (int)(X_ROWS_ADJOIN ? (u32)thread_index() % PIXEL_THREADS : (u32)thread_index() / TILE_K));
}

/* A narrow operand has too few quads for every thread. */
INLINE bool thread_has_quads(operand_form form)
{
    return form.slots >= 4 * PIXEL_THREADS || slot_of_quad(0) < form.slots;
}

INLINE conv_term tap_of_row(const weight_gradient_simt_args *args, int row)
{
    const int tap = quotient(row, args->padded_channels), channel = row - tap * args->padded_channels.value;
    return find_tap_and_channel(&args->conv, tap, channel,
                                tap < args->taps && channel < args->conv.channels.value);
}

/* Rows take their slots in order. PLACE_IN_X has their numbers without the padding. */
INLINE void write_row_tables(const weight_gradient_simt_args *args, int first_row)
{
    NO_UNROLL
    for (int slot = thread_index(); slot < TILE_M; slot += THREADS) {
        const conv_term term = tap_of_row(args, first_row + slot);
        const conv_pixel pixel = {term.plane, term.row, term.column, term.channel, term.exists};
        const output_pixel output = output_of_pixel(&args->epilogue, pixel);
        write_entry(PLACE_IN_X, slot,
                    term.exists ? term.tap * args->conv.channels.value + term.channel : args->result.rows, 0);
        write_entry(PLACE_IN_Y, slot, term.exists ? output.in_y : -1, output.in_addend);
    }
}

INLINE s64 row_of_product(s64 first_row, int slot)
{
    (void)first_row;
    return read_entry(PLACE_IN_X, slot).first;
}

INLINE void start_loader(tile_loader *loader, const weight_gradient_simt_args *args, int group, int first_row,
                         int first_filter, int step)
{
    loader->args = args;
    loader->pixel = step * TILE_K + pixel_of_thread();
    loader->group = group;
    loader->first_filter = first_filter;
    UNROLL
    for (int quad = 0; quad < X_QUADS; quad++)
        loader->taps[quad] = tap_of_row(args, first_row + slot_of_quad(quad));
}

/* `channels` of the quad exist, or none unless it `reads`. */
INLINE void fetch_quad(fetched_piece *quad, operand_form form, const char *data, s64 offset, s64 stride,
                       bool reads, int channels)
{
    fill_piece(quad, form, 0);
    if (reads & thread_has_quads(form))
        fetch_piece(quad, form, data + byte_offset(form.type, offset), 0, stride,
                    form.access == 4 ? 4 : channels);
}

INLINE void fetch_step(tile_loader *loader)
{
    const conv_geometry *conv = &loader->args->conv;
    const row_origin origin = {0, loader->pixel, (int)conv->rows - loader->pixel};
    const conv_pixel pixel = pixel_of_row(conv, origin, 0);
    const conv_window window = window_of_pixel(conv, pixel, loader->group);
    UNROLL
    for (int quad = 0; quad < X_QUADS; quad++) {
        const conv_term *tap = &loader->taps[quad];
        fetch_quad(&loader->x[quad], form_of_x(), loader->args->x, window.in_x + tap->in_x,
                   conv->x_strides.channel, reads_input(conv, &window, tap),
                   conv->channels.value - tap->channel);
    }
    const s64 in_dy = offset_of_pixel(&conv->w_strides, pixel.image, pixel.depth, pixel.height, pixel.width);
    const s64 filter_stride = W_ACCESS > 1 ? 1 : conv->w_strides.channel;
    UNROLL
    for (int quad = 0; quad < DY_QUADS; quad++) {
        const int filter = loader->first_filter + slot_of_quad(quad),
                  left = (loader->group + 1) * conv->filters - filter;
        fetch_quad(&loader->dy[quad], form_of_dy(), loader->args->dy, in_dy + filter * filter_stride,
                   filter_stride, pixel.exists & (left > 0), left);
    }
    loader->pixel += TILE_K;
}

INLINE void deposit_quads(const fetched_piece *quads, int count, operand_form form, u32 to)
{
    if (!thread_has_quads(form))
        return;
    UNROLL
    for (int quad = 0; quad < count; quad++) {
        u32 words[4];
        UNROLL
        for (int word = 0; word < 4; word++)
            words[word] = widened_word(&quads[quad], form, word);
        store_shared(to + line_offset(form.slots, pixel_of_thread()) + 4 * (u32)slot_of_quad(quad), words,
                     16);
    }
}

INLINE void deposit_step(const tile_loader *loader, u32 stage)
{
    deposit_quads(loader->x, X_QUADS, form_of_x(), stage);
    deposit_quads(loader->dy, DY_QUADS, form_of_dy(), stage + X_STAGE_BYTES);
}
