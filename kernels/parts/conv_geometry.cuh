/* From the rows and terms of conv_geometry.h to places in x, w and y. Offsets count elements.
 *
 *     x's matrix[row, term] = reads_input(window, term) ? x[window.in_x + term.in_x] : 0
 *     w's matrix[k, term]   = w[k * w_strides.image + term.in_w] */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/epilogue.cuh"

/* Rows are counted from a tile's first, so that only that one needs 64 bits. */
typedef struct {
    s64 image;
    int pixel;
    int rows_left; /* from here to the end of the batch, or enough for any tile */
} row_origin;

typedef struct {
    s64 image;
    int depth, height, width;
    bool exists;
} conv_pixel;

INLINE row_origin origin_of_row(const conv_geometry *conv, s64 row)
{
    const s64 image = row >> 31 ? row / conv->pixels.value : quotient((int)row, conv->pixels);
    const s64 rows_left = conv->rows - row;
    const row_origin origin = {image, (int)(row - image * conv->pixels.value),
                               rows_left >> 30 > 0 ? 1 << 30 : (int)rows_left};
    return origin;
}

/* `row` is below 2^16. */
INLINE conv_pixel pixel_of_row(const conv_geometry *conv, row_origin origin, int row)
{
    const int images = quotient(origin.pixel + row, conv->pixels);
    const int pixel = origin.pixel + row - images * conv->pixels.value;
    const int line = quotient(pixel, conv->width.out), plane = quotient(line, conv->height.out);
    const conv_pixel found = {origin.image + images, plane, line - plane * conv->height.out.value,
                              pixel - line * conv->width.out.value, row < origin.rows_left};
    return found;
}

INLINE output_pixel output_of_pixel(const epilogue_args *args, conv_pixel pixel)
{
    return find_output_pixel(args, pixel.exists, pixel.image, pixel.depth, pixel.height, pixel.width);
}

/* Where a pixel's tap 0 reads the first channel of a group. That may be in the padding. */
typedef struct {
    s64 in_x;
    int depth, height, width;
} conv_window;

/* No tap leads from here into x. */
#define NOWHERE (-0x7FFFFFFF - 1)

/* A pixel that does not exist reads nothing but padding. */
INLINE conv_window window_of_pixel(const conv_geometry *conv, conv_pixel pixel, int group)
{
    const int depth = pixel.depth * conv->depth.stride + conv->depth.first;
    const int height = pixel.height * conv->height.stride + conv->height.first;
    const int width = pixel.width * conv->width.stride + conv->width.first;
    const conv_window window = {offset_of_pixel(&conv->x_strides, pixel.image, depth, height, width) +
                                    group * conv->channels.value * conv->x_strides.channel,
                                depth, height, pixel.exists ? width : NOWHERE};
    return window;
}

/* The compiler drops the work for members that a kernel does not use. */
typedef struct {
    s64 in_x, in_w;
    int depth, height, width; /* from the window's start */
    int plane, row, column;   /* of the tap, in the filter */
    int tap, channel;
    bool exists; /* where it does not, x and w must both count as zero */
} conv_term;

INLINE conv_term find_tap_and_channel(const conv_geometry *conv, int tap, int channel, bool exists)
{
    const int line = quotient(tap, conv->width.filter), plane = quotient(line, conv->height.filter);
    const int row = line - plane * conv->height.filter.value, column = tap - line * conv->width.filter.value;
    conv_term term;
    /* Unsigned, since the tap of a term that does not exist may lie too far out for an int. */
    term.depth = (int)((u32)plane * (u32)conv->depth.tap_step);
    term.height = row * conv->height.tap_step;
    term.width = column * conv->width.tap_step;
    term.in_x = offset_of_pixel(&conv->x_strides, 0, term.depth, term.height, term.width) +
                channel * conv->x_strides.channel;
    term.in_w = offset_of_pixel(&conv->w_strides, 0, plane, row, column) + channel * conv->w_strides.channel;
    term.plane = plane;
    term.row = row;
    term.column = column;
    term.tap = tap;
    term.channel = channel;
    term.exists = exists;
    return term;
}

/* `index` may pass the last term by up to 2^16. */
INLINE conv_term find_term(const conv_geometry *conv, int index)
{
    const int tap = quotient(index, conv->channels);
    return find_tap_and_channel(conv, tap, index - tap * conv->channels.value, index < conv->terms);
}

INLINE bool is_within(const conv_axis *axis, int start, int step)
{
    return (u32)start + (u32)step < (u32)axis->in;
}

INLINE bool reads_input(const conv_geometry *conv, const conv_window *window, const conv_term *term)
{
    return term->exists & is_within(&conv->width, window->width, term->width) &
           is_within(&conv->height, window->height, term->height) &
           is_within(&conv->depth, window->depth, term->depth);
}
