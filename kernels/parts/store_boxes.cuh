/* Takes a warp's finished sums to a channels-last y through the copy engine, with no barrier among the warps.
 *
 * A warp writes boxes of 16 rows by STORE_BYTES into STORE_BUFFERS buffers of its own, and the engine stores
 * them, whole lines at a time and clipped at the output's edges. With ADDEND_BY_COPY there is a buffer for
 * each box of a tile, which the engine fills with the addend during the main loop.
 *
 * With STORE_RUN the warp copies the box out itself, that many bytes in an access. That takes a y whose
 * pixels lie anywhere, or are not aligned to 16 bytes.
 *
 * Include the loaders first: they say where a row goes. */
#pragma once

#include "arch/mbarrier.cuh"
#include "arch/strided.cuh"
#include "arch/tma.cuh"
#include "parts/schedule.cuh"
#include "parts/tile_channels.cuh"

enum {
    BOX_COLUMNS = STORE_BYTES * 8 / OUT_BITS,
    BOX_PIECES = BOX_COLUMNS / 8,
    BOX_BYTES = 16 * STORE_BYTES,
    PIECE_BYTES = OUT_BITS,
};

typedef struct {
    u32 first, next; /* an address, and a buffer's number */
    u32 addend_barrier, parity;
} tile_store;

typedef element_pair box_pairs[BOX_PIECES][2];

INLINE tile_store start_stores(const pipeline_args *pipeline, int warp)
{
    const tile_store store = {shared_base() + pipeline->output_staging +
                                  (u32)warp * STORE_BUFFERS * BOX_BYTES,
                              0, shared_base() + pipeline->addend_barriers + 8 * (u32)warp, 0};
    return store;
}

/* The buffers must outlive the copy engine's reads. */
INLINE void finish_stores(void)
{
    if (STORE_RUN == 0 && elect_one())
        tma_store_wait_read(0);
}

INLINE void request_addend(const kernel_args *args, const tile_store *store, tile_origin tile, int team_warp)
{
    if (!ADDEND_BY_COPY || !elect_one())
        return;
    tma_store_wait_read(0);
    barrier_arrive_expecting(store->addend_barrier, STORE_BUFFERS * BOX_BYTES);
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) {
        const output_rows rows = place_rows(args, tile.row + first_row_of(team_warp, slab));
        UNROLL
        for (int first = 0; first < TILE_N; first += BOX_COLUMNS)
            tma_load_4d(store->first + (u32)((slab * TILE_N + first) / BOX_COLUMNS * BOX_BYTES),
                        &args->addend, store->addend_barrier, ((tile.column + first) >> 3) * PIECE_BYTES,
                        rows.of_box[0], rows.of_box[1], rows.of_box[2]);
    }
}

/* For matrices of 16-bit elements: the row that this lane names, in two pieces from an even one on. */
INLINE u32 matrix_row(u32 box, u32 piece)
{
    return swizzled(box + (u32)(lane_index() & 15) * STORE_BYTES + (lane_index() & 16), STORE_BYTES) ^
           piece * PIECE_BYTES;
}

/* The swizzle repeats after eight rows, and leaves the place within 16 bytes alone. */
INLINE u32 pair_address(u32 box, u32 piece, u32 half)
{
    const u32 first =
        swizzled(box + (u32)(quad_row() * STORE_BYTES + quad_column() / 2 * PAIR_BYTES), STORE_BYTES);
    return (first ^ piece * PIECE_BYTES / 16 * 16) + piece * PIECE_BYTES % 16 + half * 8 * STORE_BYTES;
}

INLINE void read_box(box_pairs pairs, u32 box)
{
    UNROLL
    for (u32 piece = 0; OUT_BITS == 16 && piece < BOX_PIECES; piece += 2) {
        u32 words[4];
        load_matrices_x4(words, matrix_row(box, piece));
        UNROLL
        for (u32 index = 0; index < 4; index++)
            pairs[piece + index / 2][index % 2].words[0] = words[index];
    }
    UNROLL
    for (u32 index = 0; OUT_BITS != 16 && index < 2 * BOX_PIECES; index++) {
        const u32 address = pair_address(box, index / 2, index % 2);
        u32 *words = pairs[index / 2][index % 2].words;
        load_shared(words, address & ~3U, OUT_BITS == 32 ? 8 : 4);
        if (OUT_BITS < 16)
            words[0] >>= (u32)(quad_column() / 2 * PAIR_BYTES) % 4 * 8;
    }
}

INLINE void fill_box(u32 box, box_pairs pairs)
{
    UNROLL
    for (u32 piece = 0; OUT_BITS == 16 && piece < BOX_PIECES; piece += 2) {
        const u32 words[4] = {pairs[piece][0].words[0], pairs[piece][1].words[0],
                              pairs[piece + 1][0].words[0], pairs[piece + 1][1].words[0]};
        store_matrices_x4(matrix_row(box, piece), words);
    }
    UNROLL
    for (u32 index = 0; OUT_BITS != 16 && index < 2 * BOX_PIECES; index++)
        store_shared(pair_address(box, index / 2, index % 2), pairs[index / 2][index % 2].words, PAIR_BYTES);
}

/* With ADDEND_BY_COPY the pairs hold the addend at first. */
INLINE void finish_box(box_pairs pairs, const epilogue_args *args, const sum_type *sums, output_rows rows,
                       const tile_channels *tile, int first)
{
    UNROLL
    for (int piece = 0; piece < BOX_PIECES; piece++) {
        channel_pair channels = channels_at(args, tile, first + 8 * piece, quad_column());
        channels.exists[1] |= STORE_RUN != 1; /* only then can y have a spare nibble */
        UNROLL
        for (int half = 0; half < 2; half++) {
            float addend[2];
            UNROLL
            for (int index = 0; ADDEND_BY_COPY && index < 2; index++)
                addend[index] = unpack(OUT_TYPE, pairs[piece][half].words, index);
            if (!ADDEND_BY_COPY)
                load_addend(addend, args, rows.of_quad[half], &channels);
            pairs[piece][half] =
                finish_sums(args, &channels, &sums[first / 2 + 4 * piece + 2 * half], addend);
        }
    }
}

enum {
    COPIED_RUN = STORE_RUN > 0 ? STORE_RUN : 16,
    BOX_RUNS = BOX_BYTES / COPIED_RUN,
    RUNS_AT_ONCE = 4 * 32
};

INLINE void copy_run_out(const epilogue_args *args, u32 box, output_rows rows, int index, int first, int end)
{
    const int row = index / (STORE_BYTES / COPIED_RUN) % 16, byte = index * COPIED_RUN % STORE_BYTES;
    /* Lanes 0 and 1 of a quad offer its two rows. No offset is negative. */
    const output_pixel own = lane_index() % 2 ? rows.of_quad[1] : rows.of_quad[0];
    const int lane = row % 8 * 4 + row / 8, column = first + byte * 8 / OUT_BITS;
    const s64 high = warp_broadcast(own.exists ? (int)(own.in_y >> 32) : -1, lane);
    const s64 offset = high * (1LL << 32) + (u32)warp_broadcast((int)own.in_y, lane);
    u32 words[4];
    load_shared(words, swizzled(box + (u32)(row * STORE_BYTES + (byte & ~3)), STORE_BYTES),
                larger(COPIED_RUN, 4));
    if (COPIED_RUN < 4)
        words[0] >>= byte % 4 * 8;
    store_strided_if(high >= 0 && column < end && (BOX_RUNS >= 32 || index < BOX_RUNS), words,
                     args->y + byte_offset(OUT_TYPE, offset + column), 0, 0, COPIED_RUN);
}

INLINE void copy_box_out(const epilogue_args *args, u32 box, output_rows rows, int first, int end)
{
    NO_UNROLL
    for (int start = 0; start < BOX_RUNS; start += RUNS_AT_ONCE) {
        UNROLL
        for (int index = 0; index < RUNS_AT_ONCE && index < BOX_RUNS; index += 32)
            copy_run_out(args, box, rows, start + index + lane_index(), first, end);
    }
}

INLINE void store_slab(const kernel_args *args, tile_store *store, const sum_type *sums, output_rows rows,
                       const tile_channels *channels)
{
    UNROLL
    for (int first = 0; first < TILE_N; first += BOX_COLUMNS) {
        const u32 box = store->first + store->next * BOX_BYTES;
        store->next = store->next + 1 == STORE_BUFFERS ? 0 : store->next + 1;
        box_pairs pairs;
        if (ADDEND_BY_COPY)
            read_box(pairs, box);
        finish_box(pairs, &args->epilogue, sums, rows, channels, first);

        if (STORE_RUN == 0 && !ADDEND_BY_COPY && elect_one())
            tma_store_wait_read(STORE_BUFFERS - 1);
        sync_warp();
        fill_box(box, pairs);
        if (STORE_RUN == 0)
            async_fence();
        sync_warp();
        if (STORE_RUN > 0)
            copy_box_out(&args->epilogue, box, rows, channels->first + first, channels->end);
        else if (elect_one()) {
            tma_store_4d(&args->y, box, ((channels->first + first) >> 3) * PIECE_BYTES, rows.of_box[0],
                         rows.of_box[1], rows.of_box[2]);
            tma_store_commit();
        }
    }
}

INLINE void store_tile(const kernel_args *args, tile_store *store, warp_sums sums, tile_origin tile,
                       const tile_channels *channels, int team_warp)
{
    if (ADDEND_BY_COPY) {
        barrier_wait(store->addend_barrier, store->parity);
        store->parity ^= 1;
        store->next = 0;
    }
    UNROLL
    for (int slab = 0; slab < SLABS; slab++)
        store_slab(args, store, sums[slab], place_rows(args, tile.row + first_row_of(team_warp, slab)),
                   channels);
}
