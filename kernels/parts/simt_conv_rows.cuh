/* Where the rows of a tile lie in x and in y. One thread works each out, for tables after the stages.
 *
 * Constants: FAR   positions along an axis, or the pixels of an image, are too many for conv_geometry.h's int
 */
#pragma once

#include "conv_simt.h"
#include "parts/conv_geometry.cuh"
#include "parts/simt_tables.cuh"

/* A row's element of x at some term. */
typedef struct {
    s64 offset;
    bool exists;
} input_place;

#if !FAR

INLINE void write_row(const conv_simt_args *args, s64 first_row, int slot)
{
    const conv_pixel pixel =
        pixel_of_row(&args->conv, origin_of_row(&args->conv, first_row), row_of_slot(slot));
    const conv_window window = window_of_pixel(&args->conv, pixel, 0);
    const output_pixel output = output_of_pixel(&args->epilogue, pixel);
    write_entry(PLACE_IN_X, slot, window.in_x, 0);
    write_entry(WINDOW, slot, join_words((u32)window.height, (u32)window.width), window.depth);
    write_entry(PLACE_IN_Y, slot, pixel.exists ? output.in_y : -1, output.in_addend);
}

INLINE input_place input_of_slot(const conv_simt_args *args, int slot, const conv_term *term)
{
    const row_entry corner = read_entry(WINDOW, slot);
    const conv_window window = {read_entry(PLACE_IN_X, slot).first, (int)corner.second, (int)corner.first,
                                (int)(corner.first >> 32)};
    const input_place place = {window.in_x + term->in_x, reads_input(&args->conv, &window, term)};
    return place;
}

#else

/* Unsigned, since it may wrap around in the padding. */
INLINE s64 far_offset(const tensor_strides *strides, u64 image, u64 depth, u64 height, u64 width)
{
    return (s64)(image * strides->image + depth * strides->depth + height * strides->height +
                 width * strides->width);
}

/* A row beyond the last reads what that one does. */
INLINE void write_row(const conv_simt_args *args, s64 first_row, int slot)
{
    const conv_geometry *conv = &args->conv;
    const s64 wanted = first_row + row_of_slot(slot), row = wanted < conv->rows ? wanted : conv->rows - 1;
    const s64 line = row / args->width.out, plane = line / args->height.out, image = plane / args->depth.out;
    const s64 depth = plane - image * args->depth.out, height = line - plane * args->height.out;
    const s64 width = row - line * args->width.out;
    write_entry(PLACE_IN_X, slot, image, depth * conv->depth.stride + args->depth.first);
    write_entry(WINDOW, slot, height * conv->height.stride + args->height.first,
                width * conv->width.stride + args->width.first);
    write_entry(PLACE_IN_Y, slot,
                row == wanted ? far_offset(&args->epilogue.y_strides, image, depth, height, width) : -1,
                far_offset(&args->epilogue.addend_strides, image, depth, height, width));
}

INLINE input_place input_of_slot(const conv_simt_args *args, int slot, const conv_term *term)
{
    const conv_geometry *conv = &args->conv;
    const row_entry outer = read_entry(PLACE_IN_X, slot), inner = read_entry(WINDOW, slot);
    const int line = quotient(term->tap, conv->width.filter);
    const u64 depth = outer.second + (s64)quotient(line, conv->height.filter) * conv->depth.tap_step;
    const u64 height = inner.first + (s64)modulo(line, conv->height.filter) * conv->height.tap_step;
    const u64 width = inner.second + (s64)modulo(term->tap, conv->width.filter) * conv->width.tap_step;
    const bool exists = term->exists && depth < (u64)args->depth.in && height < (u64)args->height.in &&
                        width < (u64)args->width.in;
    const s64 pixel = exists ? far_offset(&conv->x_strides, outer.first, depth, height, width) : 0;
    const input_place place = {pixel + term->channel * conv->x_strides.channel, exists};
    return place;
}

#endif

INLINE void write_row_tables(const conv_simt_args *args, s64 first_row)
{
    NO_UNROLL
    for (int slot = thread_index(); slot < TILE_M; slot += THREADS)
        write_row(args, first_row, slot);
}

INLINE s64 row_of_product(s64 first_row, int slot)
{
    return first_row + row_of_slot(slot);
}
