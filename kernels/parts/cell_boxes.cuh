/* A block brings a box of 16-bit elements from any layout into shared memory, as cells of 8: an octet of
 * channels, or fewer channels of several taps along the width. A place is a pixel of the box, and its cells
 * lie side by side. What does not exist becomes zero.
 *
 * A thread takes a brick at a time, which is a cell of one or two adjacent places. Adjacent channels are
 * copied directly if the target can. Anything else waits in registers until it is deposited.
 *
 * Constants: THREADS. */
#pragma once

#include "arch/async_copy.cuh"
#include "arch/memory.cuh"
#include "arch/strided.cuh"
#include "parts/indices.cuh"
#include "weight_gradient_patch.h"

/* All constants. */
typedef struct {
    int cell_channels;
    int access;        /* adjacent channels in one */
    int places;        /* of a brick. With two, an access has both. */
    bool places_first; /* neighbouring lanes take neighbouring places, and not neighbouring octets */
    int held;          /* bricks of each thread; 0 if they are copied directly */
} cell_shape;

typedef struct {
    int image, first[3];
} tile_corner;

/* A box, for one tile. */
typedef struct {
    const char *origin;
    int first[3];
    int channels; /* that exist, from the origin on */
    u32 shared;
} placed_box;

typedef struct {
    u32 shared;
    int offset, column;
    int channels; /* that exist, from its first on; none if its row does not */
    bool in_box;
} brick;

typedef u32 held_brick[8];

INLINE placed_box place_box(const cell_box *box, tile_corner corner, int channel, u32 stage)
{
    placed_box placed;
    s64 offset = corner.image * box->image_stride + (s64)channel * box->channel_stride;
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        placed.first[axis] = corner.first[axis] * box->axes[axis].stride + box->axes[axis].first;
        offset += placed.first[axis] * box->axes[axis].memory_stride;
    }
    placed.origin = box->data + 2 * offset;
    placed.channels = box->channels - channel;
    placed.shared = stage + box->start;
    return placed;
}

INLINE brick find_brick(cell_shape shape, const cell_box *box, const placed_box *placed, int index)
{
    const int outer =
        shape.cell_channels < 8 ? 0 : quotient(index, shape.places_first ? box->places : box->octets);
    const int octet =
        shape.cell_channels < 8 || shape.places_first ? outer : index - outer * box->octets.value;
    const int place =
        shape.cell_channels < 8 || shape.places_first ? index - outer * box->places.value : outer;
    const int line = quotient(place, box->columns), plane = quotient(line, box->rows);
    const int at[3] = {plane, line - plane * box->rows.value,
                       (place - line * box->columns.value) * shape.places};
    u32 offset = (u32)octet * 8 * (shape.access > 1 ? 1 : (u32)box->channel_stride);
    bool exists = index < box->bricks;
    brick found;
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        const u32 element = (u32)placed->first[axis] + (u32)at[axis] * (u32)box->axes[axis].step;
        offset += (u32)at[axis] * (u32)box->axes[axis].distance;
        exists &= axis == 2 || element < (u32)box->axes[axis].end;
        found.column = (int)element;
    }
    found.shared = placed->shared + (u32)(place * shape.places) * box->pitch + (u32)octet * CELL_BYTES;
    found.offset = (int)offset;
    found.channels = exists ? placed->channels - 8 * octet : 0;
    found.in_box = index < box->bricks;
    return found;
}

/* `words` is not used by a direct copy. */
INLINE void start_brick(cell_shape shape, const cell_box *box, const placed_box *placed, int index,
                        u32 *words)
{
    const brick found = find_brick(shape, box, placed, index);
    UNROLL
    for (int element = 0; element < 8; element += shape.access) {
        const int tap = element / shape.cell_channels, channel = element % shape.cell_channels;
        const bool reads = (channel < found.channels) &
                           ((u32)found.column + (u32)(tap * box->dilation) < (u32)box->axes[2].end);
        const int offset = (int)((u32)found.offset + (u32)tap * (u32)box->tap_distance +
                                 (u32)channel * (shape.access > 1 ? 1 : (u32)box->channel_stride));
        if (shape.held > 0) {
            u32 *to = words + (shape.access > 1 ? element / 2 : element);
            UNROLL
            for (int word = 0; word < (shape.access + 1) / 2; word++)
                to[word] = 0;
            load_strided_if(reads, to, placed->origin, offset, 2, 2 * shape.access * shape.places);
        } else if (found.in_box)
            async_copy(found.shared + 2 * (u32)element, strided_address(placed->origin, offset, 2),
                       2 * shape.access, reads);
    }
}

/* Direct copies go in batches, so that their index arithmetic overlaps. */
INLINE void start_box(cell_shape shape, const cell_box *box, const placed_box *placed, int thread,
                      held_brick *held)
{
    const int batch = shape.held > 0 ? shape.held : 3;
    int first = 0;
    NO_UNROLL
    do {
        UNROLL
        for (int pass = 0; pass < batch; pass++)
            start_brick(shape, box, placed, first + pass * THREADS + thread, held[shape.held > 0 ? pass : 0]);
        first += batch * THREADS;
    } while (shape.held == 0 && first < box->bricks);
}

INLINE void deposit_box(cell_shape shape, const cell_box *box, const placed_box *placed, int thread,
                        held_brick *held)
{
    UNROLL
    for (int pass = 0; pass < shape.held; pass++) {
        const brick found = find_brick(shape, box, placed, pass * THREADS + thread);
        UNROLL
        for (int place = 0; place < shape.places; place++) {
            u32 cell[4];
            UNROLL
            for (int word = 0; word < 4; word++) {
                const u32 *two = &held[pass][2 * word];
                cell[word] = shape.access > 1 ? held[pass][word]
                             : place == 0     ? (two[0] & 0xFFFF) | two[1] << 16
                                              : two[0] >> 16 | (two[1] & 0xFFFF0000);
            }
            if (found.in_box)
                store_shared(found.shared + (u32)place * box->pitch, cell, CELL_BYTES);
        }
    }
}
