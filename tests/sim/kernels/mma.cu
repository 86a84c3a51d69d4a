#include "arch/mma.cuh"
#include "test_args.h"

/* Each lane's input is 4 sums, 4 words of A and 2 of B, of which the shorter form takes the first half. */
KERNEL(multiply, test_args, 32, 1)
{
    const u32 *in = args.in + 10 * thread_index();
    mma_sum sums[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        sums[i] = ((const mma_sum *)in)[i];
    if (BYTES == 32)
        mma_32_bytes(sums, in + 4, in + 8);
    else
        mma_16_bytes(sums, in + 4, in + 8);
    UNROLL
    for (int i = 0; i < 4; i++)
        ((mma_sum *)args.out)[4 * thread_index() + i] = sums[i];
}

KERNEL(round_words, test_args, 128, 1)
{
    if (BYTES == 32)
        args.out[thread_index()] =
            round_to_tf32(args.in[thread_index()]) & 0xFFFFE000; /* the bits that count */
}

KERNEL(widen_words, test_args, 128, 1)
{
    UNROLL
    for (int pair = 0; pair < 2; pair++) {
        args.out[2 * thread_index() + pair] = widen_f8e4m3(args.in[thread_index()], pair);
        args.out[256 + 2 * thread_index() + pair] = widen_f8e5m2(args.in[thread_index()], pair);
    }
}
