/* A block moves 16-bit elements between any layout in global memory and the one that a Tensor Core kernel
 * wants in shared memory. A thread takes a brick, which is an octet of 8 channels by 2 adjacent pixels, and
 * turns it over in registers where the two layouts differ. Threads take bricks in the order of global memory.
 *
 * Constants: THREADS; TILE_N, the channels of a box; and
 *   WHOLE_OCTETS         the tensors' channels are a multiple of 8
 *   AHEAD                bricks whose loads a thread has in flight
 *   PLANE_PITCH          in bytes, like the other pitches; 0 if a pixel's channels lie side by side
 *   OCTET_PITCH, SLICE_PITCH, ROW_PITCH, COLUMN_PITCH
 *   ROW_GAP, GAP_ROWS    so many bytes follow each run of so many rows */
#pragma once

#include "arch/async_copy.cuh"
#include "parts/box.cuh"
#include "parts/brick_access.h"

enum { IN_PLANES = PLANE_PITCH > 0, TILE_OCTETS = TILE_N / 8 };

INLINE u32 row_offset(u32 row)
{
    return row * ROW_PITCH + row / GAP_ROWS * ROW_GAP;
}

typedef struct {
    int access, slices, rows, columns; /* constants */
    u32 shared;
    const char *origin;
    box_axis along_channels, along_slices, along_rows, along_columns;
} brick_box;

typedef struct {
    u32 shared;
    const char *global;
    int channels; /* that exist, from the brick's first on */
    bool in_box, pixel_exists[2];
} brick;

/* In one pass a block takes some whole lines of a box, or a part of one. So from pass to pass a thread mostly
 * just moves down, and has little to work out again. */
INLINE int line_bricks(const brick_box *box)
{
    return TILE_OCTETS * box->columns / 2;
}

INLINE int pass_lines(const brick_box *box)
{
    return larger(smaller(THREADS / line_bricks(box), box->slices * box->rows), 1);
}

INLINE int line_passes(const brick_box *box)
{
    return (line_bricks(box) + THREADS - 1) / THREADS;
}

INLINE int brick_passes(const brick_box *box)
{
    return (box->slices * box->rows + pass_lines(box) - 1) / pass_lines(box) * line_passes(box);
}

INLINE brick find_brick(const brick_box *box, int pass)
{
    const u32 pairs = (u32)box->columns / 2, lines = (u32)pass_lines(box), parts = (u32)line_passes(box);
    const u32 index = (u32)pass % parts * THREADS + (u32)thread_index();
    const u32 octet = box->access == BY_OCTETS ? index % TILE_OCTETS : index / (pairs * lines);
    const u32 pair = box->access == BY_OCTETS ? index / TILE_OCTETS : index % (pairs * lines);
    const u32 column = pair % pairs * 2, line = (u32)pass / parts * lines + pair / pairs;
    const u32 slice = box->slices == 1 ? 0 : line / (u32)box->rows, row = line - slice * (u32)box->rows;

    brick found;
    found.shared =
        box->shared + octet * OCTET_PITCH + column * COLUMN_PITCH + slice * SLICE_PITCH + row_offset(row);
    found.global = box->origin +
                   (s64)(int)(8 * octet) * (box->access == BY_OCTETS ? 2 : 2 * box->along_channels.stride) +
                   (s64)(int)column * (box->access == BY_PAIRS ? 2 : 2 * box->along_columns.stride) +
                   (s64)(int)slice * (2 * box->along_slices.stride) +
                   (s64)(int)row * (2 * box->along_rows.stride);
    found.channels = box->along_channels.end - box->along_channels.first - 8 * (int)octet;
    found.in_box = (index < lines * (u32)line_bricks(box)) & (line < (u32)(box->slices * box->rows));
    const bool line_exists = found.in_box & (found.channels > 0) & index_exists(box->along_slices, slice) &
                             index_exists(box->along_rows, row);
    found.pixel_exists[0] = line_exists & index_exists(box->along_columns, column);
    found.pixel_exists[1] = line_exists & index_exists(box->along_columns, column + 1);
    return found;
}

/* A brick's words are by pixels, four for each, or by planes, one for each. */
INLINE void turn_brick(u32 words[8], bool to_planes)
{
    union { /* with shifts and masks, a word would take two instructions */
        u32 words[8];
        u16 halves[16];
    } from, to;
    UNROLL
    for (int i = 0; i < 8; i++)
        from.words[i] = words[i];
    UNROLL
    for (int i = 0; i < 16; i++)
        to.halves[i] = from.halves[to_planes ? i % 2 * 8 + i / 2 : i % 8 * 2 + i / 8];
    UNROLL
    for (int i = 0; i < 8; i++)
        words[i] = to.words[i];
}

/* Loads or stores a brick in global memory. BY_ELEMENTS has the second pixel in words of its own, from 8 on.
 */
INLINE void access_brick(u32 words[16], const brick_box *box, const brick *one, bool stores)
{
    const int accesses = box->access == BY_OCTETS ? 2 : box->access == BY_PAIRS ? 8 : 16;
    UNROLL
    for (int i = 0; i < accesses; i++) {
        const int pixel = accesses == 2 ? i : i / 8, channel = accesses == 2 ? 0 : i % 8;
        const bool exists = one->pixel_exists[pixel] & (WHOLE_OCTETS || channel < one->channels);
        const char *base = one->global + pixel * (s64)(2 * box->along_columns.stride);
        u32 *part = &words[accesses == 2 ? 4 * i : i];
        if (stores)
            store_strided_if(exists, part, (char *)base, channel, 2 * box->along_channels.stride,
                             32 / accesses);
        else
            load_strided_if(exists, part, base, channel, 2 * box->along_channels.stride, 32 / accesses);
    }
}

INLINE void deposit_brick(u32 words[16], const brick_box *box, const brick *one)
{
    UNROLL
    for (int i = 0; i < 8 * (box->access == BY_ELEMENTS); i++)
        words[i] |= words[8 + i] << 16;
    if (IN_PLANES == (box->access == BY_OCTETS))
        turn_brick(words, IN_PLANES);
    UNROLL
    for (int i = 0; i < 8; i += IN_PLANES ? 1 : 4)
        store_shared(one->shared + (u32)(IN_PLANES ? i * PLANE_PITCH : i / 4 * COLUMN_PITCH), &words[i],
                     IN_PLANES ? 4 : 16);
}

INLINE void copy_bricks(const brick_box *box)
{
    NO_UNROLL
    for (int pass = 0; pass < brick_passes(box); pass++) {
        const brick one = find_brick(box, pass);
        UNROLL
        for (int pixel = 0; pixel < 2; pixel++)
            if (one.in_box)
                async_copy(one.shared + (u32)pixel * COLUMN_PITCH,
                           one.global + pixel * (s64)(2 * box->along_columns.stride), 16,
                           one.pixel_exists[pixel]);
    }
}

/* A batch is the passes whose loads are in flight together. */
typedef struct {
    u32 words[AHEAD][16];
} brick_batch;

INLINE int brick_batches(const brick_box *box)
{
    const int most = box->access == BY_ELEMENTS ? (AHEAD + 1) / 2 : AHEAD;
    return (brick_passes(box) + most - 1) / most;
}

INLINE int batch_bricks(const brick_box *box)
{
    return (brick_passes(box) + brick_batches(box) - 1) / brick_batches(box);
}

INLINE void fetch_bricks(brick_batch *fetched, const brick_box *box, int batch)
{
    UNROLL
    for (int pass = 0; pass < batch_bricks(box); pass++) {
        const brick one = find_brick(box, batch * batch_bricks(box) + pass);
        UNROLL
        for (int i = 0; i < 16; i++)
            fetched->words[pass][i] = 0;
        access_brick(fetched->words[pass], box, &one, false);
    }
}

INLINE void deposit_bricks(brick_batch *fetched, const brick_box *box, int batch)
{
    UNROLL
    for (int pass = 0; pass < batch_bricks(box); pass++) {
        const brick one = find_brick(box, batch * batch_bricks(box) + pass);
        if (one.in_box)
            deposit_brick(fetched->words[pass], box, &one);
    }
}

/* What does not exist becomes zero. End with wait_for_bricks. */
INLINE void load_bricks(const brick_box *box, int first_batch)
{
    if (!IN_PLANES && box->access == BY_OCTETS) {
        copy_bricks(box);
        return;
    }
    NO_UNROLL
    for (int batch = first_batch; batch < brick_batches(box); batch++) {
        brick_batch fetched;
        fetch_bricks(&fetched, box, batch);
        deposit_bricks(&fetched, box, batch);
    }
}

INLINE void wait_for_bricks(void)
{
    if (!IN_PLANES) {
        async_copy_commit();
        async_copy_wait(0);
    }
    sync_block();
}

INLINE void store_bricks(const brick_box *box)
{
    NO_UNROLL
    for (int pass = 0; pass < brick_passes(box); pass++) {
        const brick one = find_brick(box, pass);
        if (!one.pixel_exists[0])
            continue;
        u32 words[16];
        UNROLL
        for (int i = 0; i < 8; i += IN_PLANES ? 1 : 4)
            load_shared(&words[i], one.shared + (u32)(IN_PLANES ? i * PLANE_PITCH : i / 4 * COLUMN_PITCH),
                        IN_PLANES ? 4 : 16);
        if (IN_PLANES == (box->access == BY_OCTETS))
            turn_brick(words, !IN_PLANES);
        UNROLL
        for (int i = 0; i < 8; i++)
            words[8 + i] = words[i] >> 16;
        access_brick(words, box, &one, true);
    }
}
