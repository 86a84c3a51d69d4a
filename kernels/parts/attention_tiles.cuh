/* Tiles of queries, keys or values in shared memory, in the operands' own type.
 *
 * Constants: TILE_ROWS, WARP_ROWS  that a block and a warp own; a warp has one or two pieces of 16
 *            STEP_ROWS, STAGES     of the side that is swept
 *            HEAD_COLUMNS, VALUE_COLUMNS   the sizes, rounded up to 32
 *            ACCESS                the elements in one access to an input */
#pragma once

#include "arch/async_copy.cuh"
#include "parts/attention_scores.cuh"

enum {
    PIECES = WARP_ROWS / 16,
    THREADS = TILE_ROWS / WARP_ROWS * 32,
    ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8,
    ACCESS_BYTES = ACCESS * ELEMENT_BYTES,
    PAIR_BYTES = (HEAD_COLUMNS + VALUE_COLUMNS) * ELEMENT_BYTES, /* of a row of each size */
};

/* It lies in swizzled strips, each with a part of every row. All but `base` are constants. */
typedef struct {
    u32 base;
    int rows, columns;
} tile;

INLINE u32 end_of_tile(tile of)
{
    return of.base + (u32)(of.rows * of.columns * ELEMENT_BYTES);
}

INLINE int strip_bytes(tile of)
{
    return of.columns * ELEMENT_BYTES % 128 == 0 ? 128 : 64;
}

/* Of byte `lane_byte + byte` in row `lane_row + row`. The first parts are a lane's own. The bytes' two parts
 * have no bits in common, and if the second parts are constants they cost no instruction. */
INLINE u32 address_in(tile of, int lane_row, int lane_byte, int row, int byte)
{
    const u32 strip = (u32)strip_bytes(of);
    const u32 in_strip =
        swizzled((u32)(lane_row + row % 8) * strip + (u32)lane_byte, strip) ^ (u32)byte % strip;
    return of.base + in_strip + ((u32)byte / strip * (u32)of.rows + (u32)(row - row % 8)) * strip;
}

/* The same across the warp, as the compiler knows. */
INLINE int warp_first_row(void)
{
    return THREADS == 32 ? 0 : warp_broadcast(thread_index() >> 5, 0) * WARP_ROWS;
}

INLINE tile from_row(tile of, int row)
{
    of.base += (u32)(row * strip_bytes(of));
    return of;
}

/* Rows in global memory. Strides are in bytes. */
typedef struct {
    const char *head;
    s64 row, column;
    int first_row, end_row, columns;
} tile_source;

/* The rows of a head from `first` up to `end`. */
INLINE tile_source rows_of(const attention_tensor *tensor, int batch, int head, int first, int end,
                           int columns)
{
    const tile_source source = {tensor->data + row_offset(tensor, batch, head, 0) * ELEMENT_BYTES,
                                tensor->row * ELEMENT_BYTES,
                                (ACCESS > 1 ? 1 : tensor->column) * ELEMENT_BYTES,
                                first,
                                end,
                                columns};
    return source;
}

INLINE bool copies_asynchronously(int bytes)
{
    return __CUDA_ARCH__ >= 800 && bytes >= 4;
}

/* The first half of a copy to shared memory, which gives zeros unless it `reads`. */
INLINE void start_copy(u32 *held, u32 to, const char *from, int bytes, bool reads)
{
    if (copies_asynchronously(bytes)) {
        async_copy(to, from, bytes, reads);
    } else {
        held[0] = held[1] = held[2] = held[3] = 0;
        load_strided_if(reads, held, from, 0, 0, bytes);
    }
}

INLINE void finish_copy(const u32 *held, u32 to, int bytes)
{
    if (!copies_asynchronously(bytes))
        store_shared(to, held, bytes);
}

INLINE void commit_copies(void)
{
    if (__CUDA_ARCH__ >= 800)
        async_copy_commit();
}

/* Afterwards all threads see all commits but the latest `pending`, and none still reads what it read before.
 */
INLINE void await_copies(int pending)
{
    if (__CUDA_ARCH__ >= 800)
        async_copy_wait(pending);
    sync_block();
}

INLINE int lanes_across(tile of)
{
    return smaller(strip_bytes(of) / ACCESS_BYTES, 32);
}

INLINE int copies_in_row(tile of)
{
    return of.columns / (lanes_across(of) * ACCESS);
}

/* A thread's copies from number `first` on. */
INLINE void copy_batch(tile to, tile_source from, int first, int count)
{
    const int across = lanes_across(to), down = THREADS / across;
    const int lane_row = (int)((u32)thread_index() / (u32)across);
    const int lane_column = (thread_index() & (across - 1)) * ACCESS;
    /* With the step's row in them, the compiler holds no part of these in registers from step to step. */
    const int source_row = from.first_row + lane_row;
    const char *const lane_first = from.head + source_row * from.row + lane_column * from.column;
    u32 held[8][4];
    UNROLL
    for (int index = 0; index < 2 * count; index++) {
        const u32 copy = (u32)(first + index % count);
        const int row = (int)(copy / (u32)copies_in_row(to)) * down;
        const int column = (int)(copy % (u32)copies_in_row(to)) * across * ACCESS;
        const u32 address =
            address_in(to, lane_row, lane_column * ELEMENT_BYTES, row, column * ELEMENT_BYTES);
        if (to.rows % down != 0 && lane_row + row >= to.rows)
            continue;
        if (index < count)
            start_copy(held[index], address, lane_first + row * from.row + column * from.column, ACCESS_BYTES,
                       row < from.end_row - source_row && column < from.columns - lane_column);
        else
            finish_copy(held[index - count], address, ACCESS_BYTES);
    }
}

/* What the source lacks becomes zeros. */
INLINE void load_tile(tile to, tile_source from)
{
    const int down = THREADS / lanes_across(to), copies = (to.rows + down - 1) / down * copies_in_row(to);
    const int batch = smaller(copies & -copies, ACCESS_BYTES == 16 ? 4 : 8);
    if (ACCESS_BYTES == 16) {
        UNROLL
        for (int first = 0; first < copies; first += batch)
            copy_batch(to, from, first, batch);
    } else {
        NO_UNROLL
        for (int first = 0; first < copies; first += batch)
            copy_batch(to, from, first, batch);
    }
}
