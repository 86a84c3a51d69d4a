#include "arch/atomic.cuh"
#include "test_args.h"

/* The input is twelve words of shared memory and a number for each thread. Thread t updates words t % 4,
 * 4 + t % 4 and 8 + t % 4. Those twelve are then followed by a 64-bit sum and the number of claims won. */
KERNEL(updates, test_args, 64, 1)
{
    const u32 own = args.in[12 + thread_index()], address = shared_base() + 4 * (u32)(thread_index() % 4);
    const u32 zeros[4] = {0, 0, 0, 0};
    fill_shared(args.in, 48, 64);
    if (thread_index() == 0)
        store_global(args.out + 12, zeros, 16);
    sync_block();
    increment_shared(address);
    add_to_shared(address + 16, own);
    const u32 held = claim_shared(address + 32, 7);
    add_to_global((u64 *)(args.out + 12), own);
    add_to_global((u64 *)(args.out + 14), held == 0);
    sync_block();
    dump_shared(args.out, 48, 64);
}
