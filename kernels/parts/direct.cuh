/* What the direct convolutions share. Besides the epilogue's constants it needs THREADS, TILE_N, FILTER_D,
 * FILTER_H, FILTER_W, HAS_X_ZERO_POINT and HAS_W_ZERO_POINT. */
#pragma once

#include "parts/box.cuh"
#include "parts/direct_args.h"
#include "parts/one_channel.cuh"

enum { SUMS_INTEGERS = TYPE_IS_INTEGER(IN_TYPE) };

/* The host admits no more integer terms than s32 holds. */
#if TYPE_IS_INTEGER(IN_TYPE)
#define multiply_add(x, w, sum) ((x) * (w) + (sum))
#else
#define multiply_add fma_f32
#endif

/* Along one axis. */
typedef struct {
    int first_output, first_input; /* the input may lie in the padding */
    int outputs;                   /* that exist */
} tile_extent;

typedef struct {
    int image;
    tile_extent depth, height, width;
} pixel_tile;

/* Takes the axis's part off `index`. */
INLINE tile_extent find_extent(const direct_axis *axis, int *index)
{
    const int rest = quotient(*index, axis->tiles), tile = *index - rest * axis->tiles.value;
    const int in_phase = quotient(tile, axis->phases), phase = tile - in_phase * axis->phases.value;
    const int first = phase + in_phase * axis->tile_length * axis->spacing.value;
    const int left = quotient(larger(axis->out - first + axis->spacing.value - 1, 0), axis->spacing);
    const tile_extent extent = {first, first * axis->stride - axis->pad, smaller(left, axis->tile_length)};
    *index = rest;
    return extent;
}

/* A tile is one output deep. */
INLINE pixel_tile find_tile(const direct_args *args, int index)
{
    pixel_tile tile;
    tile.width = find_extent(&args->width, &index);
    tile.height = find_extent(&args->height, &index);
    tile.image = quotient(index, args->depth.tiles);
    tile.depth.first_output = index - tile.image * args->depth.tiles.value;
    tile.depth.first_input = tile.depth.first_output * args->depth.stride - args->depth.pad;
    tile.depth.outputs = 1;
    return tile;
}

/* The tile's first element in y or the addend, and in x. */
INLINE s64 output_offset(const tensor_strides *strides, const pixel_tile *tile, int channel)
{
    return offset_of_pixel(strides, tile->image, tile->depth.first_output, tile->height.first_output,
                           tile->width.first_output) +
           channel * strides->channel;
}

INLINE s64 input_offset(const direct_args *args, const pixel_tile *tile, int channel)
{
    return offset_of_pixel(&args->x_strides, tile->image, tile->depth.first_input, tile->height.first_input,
                           tile->width.first_input) +
           quotient(channel, args->multiplier) * args->x_strides.channel;
}

INLINE bool slice_exists(const direct_args *args, const pixel_tile *tile, int depth_tap)
{
    return (u32)(tile->depth.first_input + depth_tap * args->depth.dilation) < (u32)args->depth.in;
}

INLINE int x_zero_point(const direct_args *args)
{
    return HAS_X_ZERO_POINT ? args->x_zero_point : 0;
}

INLINE int w_zero_point(const direct_args *args, int channel)
{
    if (!HAS_W_ZERO_POINT)
        return 0;
    const u32 word = load_element(W_TYPE, args->w_zero_point.data, channel * args->w_zero_point.stride);
    return unpack_integer(W_TYPE, &word, 0);
}

/* One depth tap of the filters of a block's channels. */
INLINE box_shape filter_shape(int plane_pitch, int row_pitch, int column_pitch)
{
    const box_shape shape = {.type = W_TYPE,
                             .as_integers = SUMS_INTEGERS,
                             .planes = TILE_N,
                             .rows = FILTER_H,
                             .columns = FILTER_W,
                             .vector = 1,
                             .plane_pitch = plane_pitch,
                             .row_pitch = row_pitch,
                             .column_pitch = column_pitch,
                             .row_phases = 1};
    return shape;
}

INLINE box_place filter_place(const direct_args *args, u32 shared, int first_channel, int depth_tap)
{
    const tensor_strides *strides = &args->w_strides;
    const box_place place = {
        .shared = shared,
        .origin = args->w + byte_offset(W_TYPE, offset_of_pixel(strides, first_channel, depth_tap, 0, 0)),
        .planes = {first_channel, 1, args->channels, (int)strides->image},
        .rows = {0, 0, 1, (int)strides->height},
        .columns = {0, 0, 1, (int)strides->width},
    };
    return place;
}
