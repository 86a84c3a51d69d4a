/* The widest wgmma of WGMMA_TYPE, from shared memory. Two warpgroups keep the Tensor Cores busy in turn. */
#include "wgmma_operands.h"

#include "arch/memory.cuh"
#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "args.h"

enum { ROW_BYTES = 128, A_BYTES = 64 * ROW_BYTES, B_BYTES = WGMMA_N * ROW_BYTES, STEPS = 8 };

/* Rows of 128 swizzled bytes, of which an instruction reads 32. */
INLINE u64 describe(u32 tile, int step)
{
    return (u64)(1U << 30 | 8 * ROW_BYTES >> 4) << 32 | (tile + step % 4 * 32) >> 4;
}

KERNEL(probe_wgmma, sum_args, WGMMA_THREADS, 1)
{
    const u32 a = shared_base(), b = a + A_BYTES, ones[4] = {args.ones, args.ones, args.ones, args.ones};
    for (u32 at = 16 * thread_index(); at < A_BYTES + B_BYTES; at += 16 * WGMMA_THREADS)
        store_shared(a + at, ones, 16);
    async_fence();
    sync_block();

    wgmma_sum sums[WGMMA_N / 2], count = 0;
    NO_UNROLL
    for (int turn = 0; turn < args.turns; turn++) {
        wgmma_fence();
        UNROLL
        for (int step = 0; step < STEPS; step++)
            wgmma_from_shared(sums, describe(a, step), describe(b, step), turn > 0 || step > 0);
        wgmma_commit();
        wgmma_wait(1);
    }
    wgmma_wait(0);
    wgmma_hold(sums);
    UNROLL
    for (int i = 0; i < WGMMA_N / 2; i++)
        count += sums[i];
    args.counts[block_index() * args.threads + thread_index()] = (float)count;
}
