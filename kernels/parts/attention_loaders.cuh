/* The last warpgroup of attention's wgmma kernels. It gives its registers away, and one thread of each of its
 * warps feeds a ring: the two streamed operands, the own rows, and where queries stream their row terms. So
 * none waits for another's stages. The blocks of a cluster stream the same rows, and each loads half for
 * both. */
#pragma once

#include "arch/tma.cuh"
#include "parts/attention_walk.cuh"
#include "parts/ring.cuh"

#define WGMMA_TYPE IN_TYPE
#define WGMMA_B_TYPE IN_TYPE
#include "arch/wgmma.cuh"

enum { MATH_WARPS = 4 * GROUPS, THREADS = 32 * (MATH_WARPS + 4) };
enum { OWN_LOADER_WARP = MATH_WARPS + 2, TERMS_LOADER_WARP };

INLINE int size_of(int operand)
{
    return operand == OF_HEAD ? WGMMA_N_HEAD : WGMMA_N_VALUE;
}

INLINE u32 block_bytes(int operand)
{
    return BLOCK_BYTES_OF(size_of(operand));
}

/* Within a stage of own rows. */
INLINE u32 own_offset(int operand)
{
    return operand == OF_HEAD ? 0 : SLAB_ROWS * 2 * WGMMA_N_HEAD;
}

INLINE ring streamed_ring(const attention_wgmma_args *args, int operand)
{
    return ring_start(&args->streamed_ring[operand], CLUSTER_BLOCKS > 1);
}

/* The warpgroups take the stages of own rows in turn, and each always the same ones. So one can have its next
 * rows fetched while the others still work on theirs. */
INLINE void skip_own_stages(ring *cursor, int count)
{
    NO_UNROLL
    for (; count > 0; count--)
        ring_advance(cursor);
}

/* `rows` are those of the whole tile, of which the map's box may be a part. */
INLINE void load_tile(const ring *stage, u32 offset, const tensor_map *map, kept_axes kept, int operand,
                      u32 rows, int batch, int head, int row)
{
    UNROLL
    for (u32 byte = 0; byte < 2 * (u32)size_of(operand); byte += block_bytes(operand))
        tma_load_5d(stage->data + offset + byte * rows, map, stage->full_barrier, (int)byte / 2, row,
                    head & kept.head, batch & kept.batch, 0, stage->is_shared ? 3 : 0);
}

INLINE void load_streamed(const attention_wgmma_args *args, int operand)
{
    const int first = rank_in_cluster() * (STEP_ROWS / 2);
    ring stage = streamed_ring(args, operand);
    attention_walk walk = start_walk(args);
    tma_prefetch_map(&args->streamed[operand]);
    wait_for_earlier_kernels();
    do {
        ring_claim(&stage);
        load_tile(&stage, (u32)first * block_bytes(operand), &args->streamed[operand],
                  args->streamed_axes[operand], operand, STEP_ROWS, walk.batch, walk.streamed_head,
                  walk.column + first);
        ring_advance(&stage);
    } while (next_step(&walk, args));
    ring_finish(&stage);
}

INLINE void load_own(const attention_wgmma_args *args)
{
    ring stage = ring_start(&args->own_ring, false);
    attention_walk walk = start_walk(args);
    tma_prefetch_map(&args->own[OF_HEAD]);
    wait_for_earlier_kernels();
    do {
        NO_UNROLL
        for (int row = 0; row < TILE_ROWS; row += SLAB_ROWS) {
            ring_claim(&stage);
            UNROLL
            for (int operand = 0; operand < OWN_OPERANDS; operand++)
                load_tile(&stage, own_offset(operand), &args->own[operand], args->own_axes[operand], operand,
                          SLAB_ROWS, walk.batch, walk.head, walk.row + row);
            ring_advance(&stage);
        }
    } while (next_job(&walk, args));
}

INLINE void load_terms(const attention_wgmma_args *args)
{
    ring stage = ring_start(&args->terms_ring, false);
    attention_walk walk = start_walk(args);
    wait_for_earlier_kernels();
    do {
        ring_claim(&stage);
        tma_load_2d(stage.data, &args->terms_map, stage.full_barrier, 2 * walk.column,
                    walk.batch * args->attention.heads.value + walk.streamed_head, 0);
        ring_advance(&stage);
    } while (next_step(&walk, args));
}

/* Touches no global memory, so it can overlap the kernel before this one. */
INLINE void set_up_rings(const attention_wgmma_args *args, int warp)
{
    if (elect_one()) {
        ring_init(ring_start(&args->own_ring, false), 1, 4, warp, THREADS / 32);
        ring_init(streamed_ring(args, OF_HEAD), 1, MATH_WARPS, warp, THREADS / 32);
        ring_init(streamed_ring(args, OF_VALUE), 1, MATH_WARPS, warp, THREADS / 32);
        if (BY_KEYS)
            ring_init(ring_start(&args->terms_ring, false), 1, MATH_WARPS, warp, THREADS / 32);
    }
    barrier_init_fence();
    sync_block();
    if (CLUSTER_BLOCKS > 1)
        sync_cluster();
}

INLINE void run_loaders(const attention_wgmma_args *args, int warp)
{
    if (GROUPS > 1)
        warpgroup_shrink_registers(LOADER_REGISTERS);
    if (warp == MATH_WARPS + OF_HEAD && elect_one())
        load_streamed(args, OF_HEAD);
    if (warp == MATH_WARPS + OF_VALUE && elect_one())
        load_streamed(args, OF_VALUE);
    if (warp == OWN_LOADER_WARP && elect_one())
        load_own(args);
    if (BY_KEYS && warp == TERMS_LOADER_WARP && elect_one())
        load_terms(args);
}
