/* The main loop of the mma tier. All warps both load and multiply, and meet once in a step.
 *
 * It knows nothing of where the operands come from. Include their loaders first, which define
 *
 *     operand_loaders                    their state
 *     load_part(loaders, stage, part)    starts a part of the next step, if it is one of the LOAD_PARTS
 *     finish_step(loaders, stage)        stores what came through registers, and moves on
 *
 * The loop loads up to STAGES steps more than it multiplies, which the loaders fill without reading. */
#pragma once

#include "parts/mma_fragments.cuh"
#include "parts/mma_share.cuh"

INLINE u32 stage_after(u32 stage)
{
    return stage == shared_base() + (STAGES - 1) * STAGE_BYTES ? shared_base() : stage + STAGE_BYTES;
}

INLINE void commit_step(operand_loaders *loaders, u32 stage)
{
    finish_step(loaders, stage);
    if (HAS_ASYNC_COPY)
        async_copy_commit();
}

/* For all steps but the latest `pending`, in every thread. */
INLINE void wait_for_steps(int pending)
{
    if (HAS_ASYNC_COPY)
        async_copy_wait(pending);
    sync_block();
}

INLINE void fill_stages(operand_loaders *loaders)
{
    NO_UNROLL
    for (int step = 0; step < STAGES - 1; step++) {
        const u32 stage = shared_base() + (u32)step * STAGE_BYTES;
        UNROLL
        for (int part = 0; part < LOAD_PARTS; part++)
            load_part(loaders, stage, part);
        commit_step(loaders, stage);
    }
}

/* Adds `steps` steps to the sums. Shared memory is free when it returns. */
INLINE void multiply_tile(warp_sums *sums, operand_loaders *loaders, int steps)
{
    u32 reading = shared_base(), writing = shared_base() + (STAGES - 1) * STAGE_BYTES;
    fragments loaded[2];
    fill_stages(loaders);
    load_part(loaders, writing, 0);
    wait_for_steps(STAGES - 2);
    load_fragments(&loaded[0], reading, 0);

    NO_UNROLL
    for (int step = 0; step < steps; step++) {
        UNROLL
        for (int next = 1; next < SLICES; next++) {
            load_fragments(&loaded[next % 2], reading, next);
            load_part(loaders, writing, next);
            multiply_fragments(sums, &loaded[1 - next % 2]);
        }
        /* The last slice is in registers by now, so after the sync its stage can be filled again. */
        commit_step(loaders, writing);
        wait_for_steps(STAGES - 2);
        writing = reading;
        reading = stage_after(reading);
        load_fragments(&loaded[0], reading, 0);
        load_part(loaders, writing, 0);
        multiply_fragments(sums, &loaded[1]);
    }
    if (HAS_ASYNC_COPY)
        async_copy_commit();
    wait_for_steps(0);
}
