/* f32 multiply-adds in CHAINS chains, in each of which a step needs the one before. */
#include "arch/numbers.cuh"
#include "args.h"

enum { STEPS = 512 }; /* in a turn: enough to hide the loop's own instructions */

KERNEL(probe_fma, sum_args, 1024, 1)
{
    /* No two chains or threads start alike, so the compiler can share no work among them. */
    const float one = f32_from_bits(args.ones);
    float sums[CHAINS], count = 0;
    UNROLL
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = (float)(thread_index() + chain);
    NO_UNROLL
    for (int turn = 0; turn < args.turns; turn++) {
        UNROLL
        for (int step = 0; step < STEPS; step++)
            sums[step % CHAINS] = fma_f32(sums[step % CHAINS], one, 1);
    }
    UNROLL
    for (int chain = 0; chain < CHAINS; chain++)
        count += sums[chain] - (float)(thread_index() + chain);
    args.counts[block_index() * args.threads + thread_index()] = count;
}
