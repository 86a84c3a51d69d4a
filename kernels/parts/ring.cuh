/* A ring of shared-memory stages between a loader and the warps that multiply.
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

/* Addresses rather than a stage's number: the main loop has no time to multiply. */
typedef struct {
    const ring_args *args;
    bool is_shared;
    u32 data, full_barrier, parity;
} ring;

INLINE void ring_rewind(ring *cursor)
{
    cursor->data = shared_base() + cursor->args->first_stage;
    cursor->full_barrier = shared_base() + cursor->args->first_barrier;
}

INLINE ring ring_start(const ring_args *args, bool is_shared)
{
    ring cursor = {args, is_shared, 0, 0, 0};
    ring_rewind(&cursor);
    return cursor;
}

INLINE u32 ring_empty_barrier(const ring *cursor)
{
    return cursor->full_barrier + RING_BARRIER_BYTES / 2;
}

INLINE bool ring_is_past_end(const ring *cursor)
{
    return cursor->full_barrier >=
           shared_base() + cursor->args->first_barrier + cursor->args->stages * RING_BARRIER_BYTES;
}

/* By one thread of each of the block's warps: lanes of one warp would go one after the other. */
INLINE void ring_init(ring cursor, u32 loaders, u32 reading_warps, int warp, u32 warps)
{
    NO_UNROLL
    for (cursor.full_barrier += (u32)warp * RING_BARRIER_BYTES; !ring_is_past_end(&cursor);
         cursor.full_barrier += warps * RING_BARRIER_BYTES) {
        barrier_init(cursor.full_barrier, loaders);
        barrier_init(ring_empty_barrier(&cursor), cursor.is_shared ? 2 * reading_warps : reading_warps);
    }
}

INLINE void ring_advance(ring *cursor)
{
    cursor->data += cursor->args->stage_bytes;
    cursor->full_barrier += RING_BARRIER_BYTES;
    if (ring_is_past_end(cursor)) {
        ring_rewind(cursor);
        cursor->parity ^= 1;
    }
}

/* Over as many stages as one tile takes. */
INLINE void ring_skip_tile(ring *cursor)
{
    const ring_args *args = cursor->args;
    cursor->data += args->tile_stages * args->stage_bytes;
    cursor->full_barrier += args->tile_stages * RING_BARRIER_BYTES;
    cursor->parity ^= args->tile_laps & 1;
    if (ring_is_past_end(cursor)) {
        cursor->data -= args->stages * args->stage_bytes;
        cursor->full_barrier -= args->stages * RING_BARRIER_BYTES;
        cursor->parity ^= 1;
    }
}

INLINE void ring_wait_for_room(const ring *cursor)
{
    barrier_wait(ring_empty_barrier(cursor), cursor->parity ^ 1);
}

/* The loader waits for the stage to be empty, and announces the bytes that will fill it. */
INLINE void ring_claim(const ring *cursor)
{
    ring_wait_for_room(cursor);
    barrier_arrive_expecting(cursor->full_barrier, cursor->args->load_bytes);
}

/* A block must outlive the other block's last arrival on its barriers. */
INLINE void ring_finish(ring *cursor)
{
    NO_UNROLL
    for (u32 stage = 0; cursor->is_shared && stage < cursor->args->stages; stage++) {
        ring_wait_for_room(cursor);
        ring_advance(cursor);
    }
}

INLINE void ring_wait(const ring *cursor)
{
    barrier_wait(cursor->full_barrier, cursor->parity);
}

/* By each reading warp, once its reads of the stage are complete. It does not wait for loads in flight. */
INLINE void ring_release(const ring *cursor)
{
    if (cursor->is_shared && lane_index() < 2)
        cluster_barrier_arrive(cluster_address(ring_empty_barrier(cursor), lane_index()));
    if (!cursor->is_shared && lane_index() == 0)
        barrier_arrive(ring_empty_barrier(cursor));
}
