#include "arch/mbarrier.cuh"
#include "test_args.h"

/* One warp hands the input to the other through a single buffer, so both barriers go through many phases. */
KERNEL(hand_over, test_args, 64, 1)
{
    const int lane = thread_index() % 32;
    const u32 slot = shared_base() + 16 * lane, full = shared_base() + 512, empty = full + 8;
    if (thread_index() == 0) {
        barrier_init(full, 32);
        barrier_init(empty, 32);
    }
    sync_block();

    for (int round = 0; round < args.values[0]; round++)
        if (thread_index() < 32) {
            barrier_wait(empty, round % 2 ^ 1);
            store_shared(slot, &args.in[32 * round + lane], 4);
            barrier_arrive(full);
        } else {
            u32 words[4];
            barrier_wait(full, round % 2);
            load_shared_x4(words, slot);
            args.out[32 * round + lane] = words[0];
            barrier_arrive(empty);
        }
}
