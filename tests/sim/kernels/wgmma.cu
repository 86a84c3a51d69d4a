#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "test_args.h"

/* The input is an image of shared memory, then each thread's first sums, then its A registers by step. */
enum { BYTES, STEPS, ADD, A_LOW, B_LOW, HIGH };
enum { SUMS = WGMMA_N / 2 };

INLINE u64 descriptor(int low, int high, int step)
{
    return (u64)(u32)high << 32 | (u32)(low + ((shared_base() & 0x3FFFF) + 32 * step) / 16);
}

INLINE void multiply(const test_args *test, bool from_registers)
{
    const int *values = test->values;
    const u32 *first_sums = test->in + values[BYTES] / 4, *a_words = first_sums + 128 * SUMS;
    wgmma_sum sums[SUMS];
    UNROLL
    for (int i = 0; i < SUMS; i++)
        sums[i] = ((const wgmma_sum *)first_sums)[SUMS * thread_index() + i];
    fill_shared(test->in, values[BYTES], 128);
    async_fence();
    sync_block();

    NO_UNROLL
    for (int step = 0; step < values[STEPS]; step++) {
        const u64 b = descriptor(values[B_LOW], values[HIGH], step);
        const bool add = step > 0 || values[ADD];
        if (from_registers) {
            u32 a[4];
            load_global(a, a_words + 4 * (128 * step + thread_index()), 16);
            wgmma_hold_fragment(a);
            wgmma_fence();
            if (step == 0)
                wgmma_from_registers(sums, a, b, add);
            else
                wgmma_shape_from_registers(, WGMMA_TRANSPOSES, sums, a, b, add);
            wgmma_commit();
            wgmma_wait(0);
        } else {
            const u64 a = descriptor(values[A_LOW], values[HIGH], step);
            wgmma_fence();
            if (step == 0)
                wgmma_from_shared(sums, a, b, add);
            else
                wgmma_shape_from_shared(, WGMMA_TRANSPOSES, sums, a, b, add);
            wgmma_commit();
            wgmma_wait(1);
        }
    }
    wgmma_wait(0);
    wgmma_hold(sums);
    wgmma_shape_hold(, sums);
    UNROLL
    for (int i = 0; i < SUMS; i++)
        ((wgmma_sum *)test->out)[SUMS * thread_index() + i] = sums[i];
}

KERNEL(from_shared, test_args, 128, 1)
{
    multiply(&args, false);
}

KERNEL(from_registers, test_args, 128, 1)
{
    multiply(&args, true);
}

/* Each of two warpgroups reverses its words. */
KERNEL(reverse_in_warpgroup, test_args, 256, 1)
{
    store_shared(shared_base() + 4 * (u32)thread_index(), &args.in[thread_index()], 4);
    sync_warpgroup();
    load_shared(&args.out[thread_index()], shared_base() + 4 * (u32)(thread_index() ^ 127), 4);
}

/* Two warpgroups take turns at a word for each thread. */
KERNEL(take_turns, test_args, 256, 1)
{
    const int group = thread_index() / 128;
    const u32 place = shared_base() + 4 * (u32)(thread_index() % 128);
    if (group == 1) {
        store_shared(place, &args.in[thread_index()], 4);
        warpgroup_pair_arrive(1);
    }
    for (int turn = 0; turn < 3; turn++) {
        u32 word;
        warpgroup_pair_wait(1 + group);
        load_shared(&word, place, 4);
        args.out[thread_index()] = word = 3 * word + (u32)group;
        store_shared(place, &word, 4);
        if (turn < 2 || group == 0)
            warpgroup_pair_arrive(2 - group);
    }
}

/* Each thread starts with 168 registers, so this takes the whole pool. */
KERNEL(trade_registers, test_args, 384, 1)
{
    if (thread_index() < 128) {
        warpgroup_shrink_registers(40);
        args.out[thread_index()] = ~args.in[thread_index()];
    } else {
        warpgroup_grow_registers(232);
        args.out[thread_index()] = args.in[thread_index()];
    }
}
