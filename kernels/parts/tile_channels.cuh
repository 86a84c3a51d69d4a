/* The bias and the scales of a tile's columns. A warp asks for them before the main loop, each lane for a
 * few, so that the epilogue waits for no memory and passes them from lane to lane. */
#pragma once

#include "parts/quads.cuh"
#include "parts/wgmma_shape.cuh"

enum { HELD_PAIRS = (TILE_N + 63) / 64 };

typedef struct {
    channel_values held[HELD_PAIRS][2];
    int first, end;
} tile_channels;

/* Columns from `end` on do not exist. */
INLINE tile_channels fetch_tile_channels(const epilogue_args *args, int first, int end)
{
    tile_channels tile;
    UNROLL
    for (int index = 0; index < 2 * HELD_PAIRS; index++)
        tile.held[index / 2][index % 2] = load_channel_values(
            args, smaller(first + index / 2 * 64 + 2 * lane_index() + index % 2, end - 1));
    tile.first = first;
    tile.end = end;
    return tile;
}

INLINE u32 from_lane(bool is_used, u32 value, int lane)
{
    return is_used ? (u32)warp_broadcast((int)value, lane) : 0;
}

/* The pair at the tile's column `base + offset`. The whole warp calls with one base, and no offset passes the
 * next multiple of 64. */
INLINE channel_pair channels_at(const epilogue_args *args, const tile_channels *tile, int base, int offset)
{
    const int lane = (base % 64 + offset) / 2;
    channel_pair pair = place_channel_pair(tile->first + base + offset, tile->end);
    UNROLL
    for (int index = 0; index < 2; index++) {
        channel_values own = tile->held[0][index];
        UNROLL
        for (int held = 1; held < HELD_PAIRS; held++)
            if (held == base / 64)
                own = tile->held[held][index];
        const channel_values values = {from_lane(BIAS_TYPE != TYPE_NONE, own.bias, lane),
                                       from_lane(HAS_SCALE, own.scale, lane),
                                       from_lane(HAS_OUT_SCALE, own.out_scale, lane)};
        set_channel_values(&pair, index, args, values);
        if (SIXTEENFOLD_SUMS)
            pair.factor[index] = multiply_f32(pair.factor[index], 1.0F / 16);
    }
    return pair;
}

/* Straight from registers to global memory. */
INLINE void store_quad(const epilogue_args *args, const sum_type sums[4], output_rows rows,
                       const tile_channels *tile, int piece)
{
    const channel_pair channels = channels_at(args, tile, 8 * piece, quad_column());
    element_pair pairs[2];
    UNROLL
    for (int half = 0; half < 2; half++)
        pairs[half] = finish_pair(args, rows.of_quad[half], &channels, &sums[2 * half]);
    UNROLL
    for (int half = 0; half < 2; half++)
        store_pair(args, rows.of_quad[half], &channels, pairs[half]);
}
