/* The simt tier's loaders for convolution.
 *
 * A tap's channels are padded to whole pieces. While a thread's piece stays within one tap, only the channel
 * changes, so addresses and padding are worked out once for each tap.
 *
 * Constants: X_ACCESS, W_ACCESS, X_ROWS_ADJOIN and W_ROWS_ADJOIN, as in operand_form, and
 *   RAGGED   a tap's channels end within a piece */
#pragma once

#include "parts/group_skews.cuh"
#include "parts/simt_conv_rows.cuh"
#include "parts/simt_pieces.cuh"

typedef struct {
    int tap, channel;            /* of this thread's next piece */
    const char *from[MOST_ROWS]; /* that piece, in each row */
    int nibble;                  /* 1 if it starts in the middle of that byte */
    bool reads[MOST_ROWS];       /* false in the padding, and beyond an edge */
    fetched_piece pieces[MOST_ROWS];
} operand_loader;

typedef struct {
    const conv_simt_args *args;
    int group, first_filter;
    bool is_in_new_tap;
    operand_loader x, w;
} tile_loader;

INLINE operand_form form_of_x(void)
{
    const operand_form form = {IN_TYPE, TILE_M, X_ACCESS, X_ROWS_ADJOIN};
    return form;
}

INLINE operand_form form_of_w(void)
{
    const operand_form form = {W_TYPE, TILE_N, W_ACCESS, W_ROWS_ADJOIN};
    return form;
}

/* Whatever x does not hold counts as its zero point, and so adds nothing. */
INLINE u32 filler_of_x(const conv_simt_args *args)
{
    return HAS_X_ZERO_POINT ? (u8)args->x_zero_point * 0x01010101U : 0;
}

INLINE void start_loader(tile_loader *loader, const conv_simt_args *args, int group, int first_filter,
                         int step)
{
    loader->args = args;
    loader->group = group;
    loader->first_filter = first_filter;
    loader->is_in_new_tap = true;
    loader->x.tap = loader->w.tap = 0;
    loader->x.channel = step * TILE_K + piece_of_thread(form_of_x()) * PIECE;
    loader->w.channel = step * TILE_K + piece_of_thread(form_of_w()) * PIECE;
}

/* Turns whole multiples of a tap's channels into taps. */
INLINE conv_term carry_into_tap(operand_loader *operand, const conv_simt_args *args)
{
    const int taps = quotient(operand->channel, args->padded_channels);
    operand->tap += taps;
    operand->channel -= taps * args->padded_channels.value;
    return find_tap_and_channel(&args->conv, operand->tap, operand->channel, operand->tap < args->taps);
}

INLINE void find_rows_of_x(operand_loader *x, const conv_simt_args *args, int group)
{
    const conv_geometry *conv = &args->conv;
    const conv_term term = carry_into_tap(x, args);
    const s64 to_group = group * conv->channels.value * conv->x_strides.channel;
    x->nibble = IN_TYPE == TYPE_S4 && to_group & 1;
    UNROLL
    for (int row = 0; row < rows_of_thread(form_of_x()); row++) {
        const input_place place = input_of_slot(args, slot_of_thread(form_of_x(), row) & (TILE_M - 1), &term);
        x->from[row] =
            args->x + skew_of_group(args->skews.x, group) + byte_offset(IN_TYPE, to_group + place.offset);
        x->reads[row] = place.exists;
        fill_piece(&x->pieces[row], form_of_x(), filler_of_x(args));
    }
}

/* A column beyond the group's last filter repeats that one: its sums go nowhere. */
INLINE void find_rows_of_w(operand_loader *w, const conv_simt_args *args, int group, int first_filter)
{
    const conv_geometry *conv = &args->conv;
    const conv_term term = carry_into_tap(w, args);
    w->nibble = 0;
    UNROLL
    for (int row = 0; row < rows_of_thread(form_of_w()); row++) {
        const int filter =
            smaller(first_filter + slot_of_thread(form_of_w(), row), (group + 1) * conv->filters - 1);
        w->from[row] = args->w + skew_of_group(args->skews.w, group) +
                       byte_offset(W_TYPE, filter * conv->w_strides.image + term.in_w);
        w->reads[row] = term.exists;
        fill_piece(&w->pieces[row], form_of_w(), 0);
    }
}

/* What is not read keeps the filler that it got with the tap. Gives true if the next piece is in another. */
INLINE bool fetch_operand(operand_loader *operand, operand_form form, const conv_simt_args *args, s64 stride)
{
    const int terms = RAGGED ? args->conv.channels.value - operand->channel : PIECE;
    UNROLL
    for (int row = 0; row < rows_of_thread(form); row++) {
        fetch_piece(&operand->pieces[row], form, operand->from[row], operand->nibble, stride,
                    operand->reads[row] ? terms : 0);
        operand->from[row] += byte_offset(form.type, TILE_K * (form.access > 1 ? 1 : stride));
    }
    operand->channel += TILE_K;
    /* A piece that the channels do not fill needs the filler again. */
    return operand->channel >= args->padded_channels.value - (RAGGED ? PIECE : 0);
}

INLINE void fetch_step(tile_loader *loader)
{
    const conv_simt_args *args = loader->args;
    if (loader->is_in_new_tap) {
        find_rows_of_x(&loader->x, args, loader->group);
        find_rows_of_w(&loader->w, args, loader->group, loader->first_filter);
    }
    const bool x_moves = fetch_operand(&loader->x, form_of_x(), args, args->conv.x_strides.channel);
    const bool w_moves = fetch_operand(&loader->w, form_of_w(), args, args->conv.w_strides.channel);
    loader->is_in_new_tap = x_moves | w_moves;
}

INLINE void deposit_step(const tile_loader *loader, u32 stage)
{
    deposit_pieces(loader->x.pieces, form_of_x(), stage);
    deposit_pieces(loader->w.pieces, form_of_w(), stage + X_STAGE_BYTES);
}
