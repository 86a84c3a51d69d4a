/* mma.sync of MMA_A_TYPE, from registers. */
#include "arch/mma.cuh"
#include "args.h"

enum { CHAINS = 8, STEPS = 32 };

KERNEL(probe_mma, sum_args, MMA_THREADS, 1)
{
    const u32 ones[4] = {args.ones, args.ones, args.ones, args.ones};
    mma_sum sums[CHAINS * 4], count = 0;
    UNROLL
    for (int i = 0; i < CHAINS * 4; i++)
        sums[i] = (mma_sum)i;
    NO_UNROLL
    for (int turn = 0; turn < args.turns; turn++) {
        UNROLL
        for (int step = 0; step < STEPS; step++) {
#if __CUDA_ARCH__ >= 800
            mma_32_bytes(&sums[step % CHAINS * 4], ones, ones);
#else
            mma_16_bytes(&sums[step % CHAINS * 4], ones, ones);
#endif
        }
    }
    UNROLL
    for (int i = 0; i < CHAINS * 4; i++)
        count += sums[i] - (mma_sum)i;
    args.counts[block_index() * args.threads + thread_index()] = (float)count;
}
