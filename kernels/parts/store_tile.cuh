/* Takes a warp's finished sums to global memory. Warps do this each for itself, with no barrier among them.
 *
 * A warp writes boxes of 16 rows by STORE_BYTES into STORE_BUFFERS buffers of its own, and the copy engine
 * stores them, whole lines at a time and clipped at the output's edges. With no buffers, threads store their
 * own elements: that starts sooner and needs no alignment, but is slower in bulk. */
#pragma once

#include "arch/tma.cuh"
#include "parts/quads.cuh"
#include "parts/schedule.cuh"

typedef struct {
    u32 first, next; /* an address, and a buffer's number */
} store_buffers;

INLINE store_buffers buffers_of(const pipeline_args *pipeline, int warp)
{
    const store_buffers buffers = {
        shared_base() + pipeline->output_staging + (u32)warp * STORE_BUFFERS * 16 * STORE_BYTES, 0};
    return buffers;
}

/* The buffers must outlive the copy engine's reads. */
INLINE void finish_stores(void)
{
    if (STORE_BUFFERS > 0 && elect_one())
        tma_store_wait_read(0);
}

#if STORE_BUFFERS == 0

INLINE void store_rows(const epilogue_args *args, const tensor_map *y, store_buffers *buffers,
                       const sum_type *sums, output_rows rows, int column, int end)
{
    (void)y, (void)buffers;
    UNROLL
    for (int piece = 0; piece < TILE_N / 8; piece++)
        store_quad(args, &sums[4 * piece], rows, column + 8 * piece + quad_column(), end);
}

#else

enum { BOX_COLUMNS = STORE_BYTES * 8 / OUT_BITS, BOX_PIECES = BOX_COLUMNS / 8, PIECE_BYTES = OUT_BITS };

INLINE void fill_box(u32 box, element_pair pairs[BOX_PIECES][2])
{
    if (OUT_BITS == 16) {
        const u32 lane_row =
            swizzled(box + (u32)(lane_index() & 15) * STORE_BYTES + (lane_index() & 16), STORE_BYTES);
        UNROLL
        for (u32 piece = 0; piece < BOX_PIECES; piece += 2) {
            const u32 words[4] = {pairs[piece][0].words[0], pairs[piece][1].words[0],
                                  pairs[piece + 1][0].words[0], pairs[piece + 1][1].words[0]};
            store_matrices_x4(lane_row ^ piece * PIECE_BYTES, words);
        }
        return;
    }
    const u32 lane_pair =
        swizzled(box + (u32)(quad_row() * STORE_BYTES + quad_column() / 2 * PAIR_BYTES), STORE_BYTES);
    UNROLL
    for (u32 piece = 0; piece < BOX_PIECES; piece++) {
        /* The swizzle repeats after eight rows, and leaves the place within 16 bytes alone. */
        const u32 address = (lane_pair ^ piece * PIECE_BYTES / 16 * 16) + piece * PIECE_BYTES % 16;
        store_shared(address, pairs[piece][0].words, PAIR_BYTES);
        store_shared(address + 8 * STORE_BYTES, pairs[piece][1].words, PAIR_BYTES);
    }
}

INLINE void store_rows(const epilogue_args *args, const tensor_map *y, store_buffers *buffers,
                       const sum_type *sums, output_rows rows, int column, int end)
{
    UNROLL
    for (int first = 0; first < TILE_N; first += BOX_COLUMNS) {
        element_pair pairs[BOX_PIECES][2];
        UNROLL
        for (int piece = 0; piece < BOX_PIECES; piece++) {
            const channel_pair channels =
                load_channel_pair(args, column + first + 8 * piece + quad_column(), end);
            const sum_type *quad = &sums[first / 2 + 4 * piece];
            pairs[piece][0] = finish_pair(args, rows.of_quad[0], &channels, quad);
            pairs[piece][1] = finish_pair(args, rows.of_quad[1], &channels, quad + 2);
        }

        const u32 box = buffers->first + buffers->next * 16 * STORE_BYTES;
        buffers->next = buffers->next + 1 == STORE_BUFFERS ? 0 : buffers->next + 1;
        if (elect_one())
            tma_store_wait_read(STORE_BUFFERS - 1);
        sync_warp();
        fill_box(box, pairs);
        async_fence();
        sync_warp();
        if (elect_one()) {
            tma_store_4d(y, box, ((column + first) >> 3) * PIECE_BYTES, rows.of_box[0], rows.of_box[1],
                         rows.of_box[2]);
            tma_store_commit();
        }
    }
}

#endif
