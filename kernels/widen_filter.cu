/* Widens an s4 filter to s8 for GPUs that have no 4-bit instruction. Within each run of 32 channels the even
 * ones come first and the odd ones second: the order in which the main loop gets x out of its nibbles. */
#include "widen_filter.h"

#include "arch/memory.cuh"

/* The low nibble of each byte, sign-extended. */
INLINE u32 widen(u32 nibbles)
{
    return (nibbles & 0x0F0F0F0F) | (nibbles & 0x08080808) * 0x1E;
}

KERNEL(widen_filter, widen_filter_args, WIDEN_FILTER_THREADS, 1)
{
    const s64 run = (s64)block_index() * WIDEN_FILTER_THREADS + thread_index();
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (run >= args.runs)
        return;
    u32 nibbles[4], even[4], odd[4];
    load_global(nibbles, args.from + 16 * run, 16);
    UNROLL
    for (int word = 0; word < 4; word++) {
        even[word] = widen(nibbles[word]);
        odd[word] = widen(nibbles[word] >> 4);
    }
    store_global(args.to + 32 * run, even, 16);
    store_global(args.to + 32 * run + 16, odd, 16);
}
