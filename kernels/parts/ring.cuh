/* A ring of shared-memory stages between one loading thread and the warps that multiply.
 *
 * Each stage has two barriers: "full" ends a phase when the stage's bytes have landed, and "empty" when
 * every warp that reads it has let go. Everybody keeps a cursor of their own. A shared ring is filled by the
 * loaders of both blocks of a cluster, so its stages are empty only when the warps of both have let go. */
#pragma once

#include "arch/cluster.cuh"
#include "arch/mbarrier.cuh"
#include "arch/memory.cuh"
#include "parts/indices.cuh"
#include "parts/wgmma_args.h"

typedef struct {
    const ring_args *args;
    bool is_shared;
    u32 stage, parity;
} ring;

INLINE ring ring_start(const ring_args *args, bool is_shared)
{
    const ring cursor = {args, is_shared, 0, 0};
    return cursor;
}

INLINE u32 ring_data(const ring *cursor)
{
    return shared_base() + cursor->args->first_stage + cursor->stage * cursor->args->stage_bytes;
}

INLINE u32 ring_full_barrier(const ring *cursor)
{
    return shared_base() + cursor->args->first_barrier + cursor->stage * RING_BARRIER_BYTES;
}

INLINE u32 ring_empty_barrier(const ring *cursor)
{
    return ring_full_barrier(cursor) + RING_BARRIER_BYTES / 2;
}

/* By one thread of each of the block's warps: lanes of one warp would go one after the other. */
INLINE void ring_init(ring cursor, u32 reading_warps, int warp, u32 warps)
{
    NO_UNROLL
    for (cursor.stage = (u32)warp; cursor.stage < cursor.args->stages; cursor.stage += warps) {
        barrier_init(ring_full_barrier(&cursor), 1);
        barrier_init(ring_empty_barrier(&cursor), cursor.is_shared ? 2 * reading_warps : reading_warps);
    }
}

INLINE void ring_advance(ring *cursor)
{
    if (++cursor->stage == cursor->args->stages) {
        cursor->stage = 0;
        cursor->parity ^= 1;
    }
}

INLINE void ring_rewind(ring *cursor)
{
    cursor->stage = cursor->parity = 0;
}

INLINE void ring_skip(ring *cursor, int stages)
{
    NO_UNROLL
    for (cursor->stage += (u32)stages; cursor->stage >= cursor->args->stages;
         cursor->stage -= cursor->args->stages)
        cursor->parity ^= 1;
}

/* The loader waits for the stage to be empty, and announces the bytes that will fill it. */
INLINE void ring_claim(const ring *cursor)
{
    barrier_wait(ring_empty_barrier(cursor), cursor->parity ^ 1);
    barrier_arrive_expecting(ring_full_barrier(cursor), cursor->args->load_bytes);
}

/* A block must outlive the other block's last arrival on its barriers. */
INLINE void ring_finish(ring *cursor)
{
    NO_UNROLL
    for (u32 stage = 0; cursor->is_shared && stage < cursor->args->stages; stage++) {
        barrier_wait(ring_empty_barrier(cursor), cursor->parity ^ 1);
        ring_advance(cursor);
    }
}

INLINE void ring_wait(const ring *cursor)
{
    barrier_wait(ring_full_barrier(cursor), cursor->parity);
}

/* By each reading warp, once its reads of the stage are complete. */
INLINE void ring_release(const ring *cursor)
{
    if (cursor->is_shared && lane_index() < 2)
        cluster_barrier_arrive(cluster_address(ring_empty_barrier(cursor), lane_index()));
    if (!cursor->is_shared && lane_index() == 0)
        barrier_arrive(ring_empty_barrier(cursor));
}
