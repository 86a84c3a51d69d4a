/* The main loop of the mma tier. All warps both load and multiply, and meet once in a step.
 *
 * A job is a tile, or a part of its terms. A PERSISTENT block takes every block_count()th, and its loads run
 * on from one job into the next, so that they are under way while it stores. Any other block has one job.
 *
 * The loop knows nothing of where the operands come from. Include their loaders first, which define
 *
 *     operand_loaders                    their state
 *     start_job(loaders, job)            turns to a job and gives its steps, without touching global memory
 *     stop_loading(loaders)              makes all later steps read nothing, as do those after a job's last
 *     load_part(loaders, stage, part)    starts a part of the next step, if it is one of the LOAD_PARTS
 *     finish_step(loaders, stage)        stores what came through registers, and moves on */
#pragma once

#include "parts/mma_fragments.cuh"
#include "parts/mma_share.cuh"

typedef struct {
    operand_loaders loaders;
    u32 reading, writing; /* stages */
    u32 next_job, jobs;   /* of the loaders, which are STAGES - 1 steps ahead */
    int steps_to_load;    /* before they turn to it */
} step_pipeline;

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

/* Of the next `wanted` steps, those that the loaders can take without turning to another job. */
INLINE int take_steps(step_pipeline *pipeline, int wanted)
{
    if (!PERSISTENT)
        return wanted;
    if (pipeline->steps_to_load == 0) {
        if (pipeline->next_job >= pipeline->jobs) {
            stop_loading(&pipeline->loaders);
            return wanted;
        }
        pipeline->steps_to_load = start_job(&pipeline->loaders, (int)pipeline->next_job);
        pipeline->next_job += (u32)block_count();
    }
    const int steps = smaller(wanted, pipeline->steps_to_load);
    pipeline->steps_to_load -= steps;
    return steps;
}

/* Starts the loads of all stages but one, and waits for the first. */
INLINE void start_pipeline(step_pipeline *pipeline, u32 jobs)
{
    pipeline->reading = pipeline->writing = shared_base();
    pipeline->steps_to_load = start_job(&pipeline->loaders, block_index());
    pipeline->next_job = (u32)block_index() + (u32)block_count();
    pipeline->jobs = jobs;
    NO_UNROLL
    while (pipeline->writing != shared_base() + (STAGES - 1) * STAGE_BYTES) {
        if (take_steps(pipeline, 1) == 0)
            continue;
        /* Ahead of the loop, the compiler would put it ahead of the setting up too. */
        wait_for_earlier_kernels();
        UNROLL
        for (int part = 0; part < LOAD_PARTS; part++)
            load_part(&pipeline->loaders, pipeline->writing, part);
        commit_step(&pipeline->loaders, pipeline->writing);
        pipeline->writing += STAGE_BYTES;
    }
    let_later_kernels_start();
    wait_for_steps(STAGES - 2);
}

/* The first slice is in loaded[0], and so is the next step's afterwards. */
INLINE void multiply_step(warp_sums *sums, step_pipeline *pipeline, fragments loaded[2])
{
    UNROLL
    for (int next = 1; next < SLICES; next++) {
        load_fragments(&loaded[next % 2], pipeline->reading, next);
        load_part(&pipeline->loaders, pipeline->writing, next - 1);
        multiply_fragments(sums, &loaded[1 - next % 2]);
    }
    /* The last slice is in registers by now, so after the sync its stage can be filled again. */
    commit_step(&pipeline->loaders, pipeline->writing);
    wait_for_steps(STAGES - 2);
    pipeline->writing = pipeline->reading;
    pipeline->reading = stage_after(pipeline->reading);
    load_fragments(&loaded[0], pipeline->reading, 0);
    multiply_fragments(sums, &loaded[1]);
}

/* Adds the block's next job, which has `steps` steps, to the sums. */
INLINE void multiply_job(warp_sums *sums, step_pipeline *pipeline, int steps)
{
    fragments loaded[2];
    /* The job before has loaded these too, but its epilogue needed the registers. */
    load_fragments(&loaded[0], pipeline->reading, 0);
    NO_UNROLL
    while (steps > 0) {
        const int later = steps - take_steps(pipeline, steps);
        NO_UNROLL
        for (; steps > later; steps--)
            multiply_step(sums, pipeline, loaded);
    }
}

/* After the last job. Shared memory is free once the block has met again. */
INLINE void drain_pipeline(void)
{
    if (HAS_ASYNC_COPY)
        async_copy_wait(0);
}
