/* Split-K within a cluster: each of its SPLIT_K blocks has summed one slice of the same tile.
 *
 * The tile is cut into pieces of 16 rows by 8 columns, which are dealt out to the blocks in turn. Every
 * block sends each piece's partial sums to its owner's shared memory, and the owner adds them in the order
 * of the slices, so the bits never vary and no workspace is needed. A block gets one tile only. */
#pragma once

#include "arch/mbarrier.cuh"
#include "parts/schedule.cuh"
#include "parts/tile_channels.cuh"

enum { PIECES_ACROSS = TILE_N / 8 };

/* In the owner's memory. */
INLINE u32 partial_sum_address(const pipeline_args *pipeline, u32 piece, u32 slice)
{
    return shared_base() + pipeline->output_staging +
           (piece / SPLIT_K * SPLIT_K + slice) * SPLIT_PIECE_BYTES + (u32)lane_index() * 16;
}

INLINE void send_partial_sums(const pipeline_args *pipeline, const sum_type *sums, u32 first_piece)
{
    UNROLL
    for (u32 across = 0; across < PIECES_ACROSS; across++) {
        const u32 piece = first_piece + across;
        const int owner = (int)(piece % SPLIT_K);
        const sum_type *quad = &sums[4 * across];
        const u32 words[4] = {bits_of_sum(quad[0]), bits_of_sum(quad[1]), bits_of_sum(quad[2]),
                              bits_of_sum(quad[3])};
        const u32 to = partial_sum_address(pipeline, piece, (u32)cluster_rank());
        /* The network between blocks is far slower than shared memory, even from a block to itself. */
        if (owner == cluster_rank())
            store_shared(to, words, 16);
        else
            cluster_send_x4(cluster_address(to, owner), words,
                            cluster_address(shared_base() + pipeline->split_barrier, owner));
    }
}

INLINE void add_partial_sums(sum_type total[4], const pipeline_args *pipeline, u32 piece)
{
    UNROLL
    for (u32 slice = 0; slice < SPLIT_K; slice++) {
        u32 words[4];
        load_shared_x4(words, partial_sum_address(pipeline, piece, slice));
        UNROLL
        for (int index = 0; index < 4; index++)
            total[index] = slice == 0 ? sum_from_bits(words[index])
                                      : add_sums(total[index], sum_from_bits(words[index]));
    }
}

INLINE void store_split_tile(const kernel_args *args, warp_sums sums, tile_origin tile,
                             const tile_channels *channels, int warp)
{
    const pipeline_args *pipeline = &args->pipeline;
    /* Rows beyond the output do not travel. */
    const int rows = smaller(args->schedule.rows - tile.row, TILE_M);
    const u32 pieces = (u32)(rows + 15) / 16 * PIECES_ACROSS, rank = (u32)cluster_rank();
    const u32 barrier = shared_base() + pipeline->split_barrier;
    UNROLL
    for (int slab = 0; slab < SLABS; slab++)
        if (first_row_of(warp, slab) < rows)
            send_partial_sums(pipeline, sums[slab], (u32)first_row_of(warp, slab) / 16 * PIECES_ACROSS);
    const u32 owned = (pieces + SPLIT_K - 1 - rank) / SPLIT_K;
    sync_warp();
    if (lane_index() == 0)
        barrier_arrive_expecting(barrier, warp == 0 ? owned * (SPLIT_K - 1) * SPLIT_PIECE_BYTES : 0);
    barrier_wait(barrier, 0);

    NO_UNROLL
    for (u32 piece = (u32)warp * SPLIT_K + rank; piece < pieces; piece += TEAM_WARPS * SPLIT_K) {
        sum_type total[4];
        add_partial_sums(total, pipeline, piece);
        store_quad(&args->epilogue, total, place_rows(args, tile.row + (int)(piece / PIECES_ACROSS) * 16),
                   channels, (int)(piece % PIECES_ACROSS));
    }
}
