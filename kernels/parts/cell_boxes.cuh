/* A block brings a box of 16-bit elements from any layout into shared memory, as cells of 8: an octet of
 * channels, or fewer channels of several taps along the width. A place is a pixel of the box, and its cells
 * lie side by side. What does not exist becomes zero.
 *
 * A brick is a cell of one or two adjacent places. A thread has the same few in every tile, so it finds them
 * once. Adjacent channels are copied directly if the target can. Anything else waits in registers until it is
 * deposited.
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
    int passes;        /* bricks of each thread */
    bool places_first; /* neighbouring lanes take neighbouring places, and not neighbouring octets */
    bool whole_octets; /* the channels are a multiple of 8 */
} cell_shape;

typedef struct {
    int image, first[3];
} tile_corner;

typedef struct {
    int offset; /* from the box's first element */
    u32 code;
} brick;

typedef u32 held_brick[8];

/* A guard bit is set in both code + lower and upper - code if its index is within the range. */
typedef struct {
    u32 lower, upper;
} code_range;

INLINE bool is_held(cell_shape shape)
{
    return shape.access == 1 || __CUDA_ARCH__ < 800;
}

/* `channel` is the box's first. */
INLINE void find_bricks(brick *bricks, cell_shape shape, const cell_box *box, int channel)
{
    UNROLL
    for (int pass = 0; pass < shape.passes; pass++) {
        const int index = pass * THREADS + thread_index();
        const int octet =
            shape.places_first ? quotient(index, box->octet_bricks) : modulo(index, box->octets);
        int rest = shape.places_first ? modulo(index, box->octet_bricks) : quotient(index, box->octets);
        const int channels =
            index < box->bricks ? larger(smaller(box->channels - channel - 8 * octet, 8), 0) : 0;
        const u32 cell = (u32)(rest * shape.places) * (box->pitch / CELL_BYTES) + (u32)octet;
        u32 code = (u32)channels << CODE_CHANNELS | cell << CODE_CELL;
        u32 offset = 8 * (u32)octet * (u32)box->channel_stride;
        UNROLL
        for (int axis = 2; axis >= 0; axis--) {
            const cell_axis *along = &box->axes[axis];
            const u32 at = (u32)(axis > 0 ? modulo(rest, along->bricks) : rest);
            rest = quotient(rest, along->bricks);
            code += at * along->unit;
            offset += at * (u32)along->step.value * (u32)along->memory_stride;
        }
        bricks[pass].offset = (int)offset;
        bricks[pass].code = index < box->bricks ? code : 0;
    }
}

/* Only the last pass can go beyond the box. */
INLINE bool is_in_box(cell_shape shape, const cell_box *box, int pass)
{
    return pass + 1 < shape.passes || pass * THREADS + thread_index() < box->bricks;
}

INLINE u32 place_of_brick(const cell_box *box, u32 stage, u32 code)
{
    return stage + box->start + (code >> CODE_CELL) % (1 << (CODE_CHANNELS - CODE_CELL)) * CELL_BYTES;
}

/* Those that start less than so many elements after the first. */
INLINE u32 bricks_within(const cell_axis *axis, int elements)
{
    return (u32)smaller(quotient(larger(elements, 0) + axis->step.value - 1, axis->step), axis->bricks.value);
}

/* Narrows a range to the bricks that exist along one more axis, if the first starts at element `first`. */
INLINE code_range narrow_range(code_range range, const cell_axis *axis, int first)
{
    range.lower += axis->guard - bricks_within(axis, -first) * axis->unit;
    range.upper += axis->guard + (bricks_within(axis, axis->end - first) - 1) * axis->unit;
    return range;
}

INLINE void start_access(cell_shape shape, u32 to, u32 *held, int element, const char *origin, int offset,
                         bool reads)
{
    u32 *words = held + (shape.access > 1 ? element / 2 : element);
    if (!is_held(shape)) {
        async_copy(to + 2 * (u32)element, strided_address(origin, offset, 2), 2 * shape.access, reads);
        return;
    }
    UNROLL
    for (int word = 0; word < (shape.access + 1) / 2; word++)
        words[word] = 0;
    load_strided_if(reads, words, origin, offset, 2, 2 * shape.access * shape.places);
}

/* Gives the offset of a tile's box, and for each tap of a cell the bricks that exist. */
INLINE s64 place_box(code_range *ranges, cell_shape shape, const cell_box *box, tile_corner corner,
                     int channel)
{
    s64 offset = corner.image * box->image_stride + channel * box->channel_stride;
    code_range lines = {0, 0};
    int first = 0;
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        first = corner.first[axis] * box->axes[axis].stride + box->axes[axis].first;
        offset += first * box->axes[axis].memory_stride;
        lines = axis < 2 ? narrow_range(lines, &box->axes[axis], first) : lines;
    }
    UNROLL
    for (int tap = 0; tap < 8 / shape.cell_channels; tap++)
        ranges[tap] = narrow_range(lines, &box->axes[2], first + tap * box->dilation);
    return offset;
}

INLINE void start_box(cell_shape shape, const cell_box *box, const brick *bricks, s64 offset,
                      const code_range *ranges, u32 stage, held_brick *held)
{
    const u32 guards = box->axes[0].guard | box->axes[1].guard | box->axes[2].guard;
    UNROLL
    for (int index = 0; index < shape.passes * 8; index += shape.access) {
        const int pass = index / 8, tap = index % 8 / shape.cell_channels,
                  within = index % shape.cell_channels;
        const code_range range = ranges[tap];
        const char *origin = box->data + 2 * (offset + tap * box->dilation * box->axes[2].memory_stride +
                                              within * (shape.access > 1 ? 1 : box->channel_stride));
        const u32 code = bricks[pass].code;
        const bool reads = (~((code + range.lower) & (range.upper - code)) & guards) == 0 &&
                           code >= (u32)(shape.whole_octets ? 1 : within + 1) << CODE_CHANNELS;
        if (is_held(shape) || is_in_box(shape, box, pass))
            start_access(shape, place_of_brick(box, stage, code), held[pass], index % 8, origin,
                         bricks[pass].offset, reads);
    }
}

INLINE void deposit_box(cell_shape shape, const cell_box *box, const brick *bricks, u32 stage,
                        held_brick *held)
{
    UNROLL
    for (int index = 0; index < is_held(shape) * shape.passes * shape.places; index++) {
        const int pass = index / shape.places, place = index % shape.places;
        u32 cell[4];
        UNROLL
        for (int word = 0; word < 4; word++) {
            const u32 *two = &held[pass][2 * word];
            cell[word] = shape.access > 1 ? held[pass][word]
                         : place == 0     ? (two[0] & 0xFFFF) | two[1] << 16
                                          : two[0] >> 16 | (two[1] & 0xFFFF0000);
        }
        if (is_in_box(shape, box, pass))
            store_shared(place_of_brick(box, stage, bricks[pass].code) + (u32)place * box->pitch, cell,
                         CELL_BYTES);
    }
}
