#include "test_args.h"

KERNEL(places, test_args, 96, 1)
{
    let_later_kernels_start();
    wait_for_earlier_kernels();
    const int thread = block_index() * 96 + thread_index();
    u32 *out = args.out + 7 * thread;
    out[0] = thread_index();
    out[1] = block_index();
    out[2] = block_count();
    out[3] = warp_broadcast(args.in[thread], args.values[0]);
    out[4] = elect_one();
    out[5] = warp_exchange(args.in[thread], args.values[0]);
    out[6] = warp_vote(args.in[thread] & 1);
}

/* Each thread reads what its mirror image wrote, first within the warp and then within the block. */
KERNEL(syncs, test_args, 640, 1)
{
    const int thread = thread_index();
    u32 words[4];
    store_shared(shared_base() + 16 * thread, &args.in[thread], 4);
    sync_warp();
    load_shared_x4(words, shared_base() + 16 * (thread ^ 31));
    args.out[thread] = words[0];
    sync_block();
    load_shared_x4(words, shared_base() + 16 * (639 - thread));
    args.out[640 + thread] = words[0];
}
