#include "arch/cluster.cuh"
#include "arch/mbarrier.cuh"
#include "test_args.h"

/* Each block sends its input to the next in its cluster, which tells the sender when it has come. */
KERNEL(pass_on, test_args, 32, 1)
{
    const int size = args.values[0], rank = cluster_rank(), lane = thread_index();
    const u32 full = shared_base() + 512, received = full + 8;
    if (lane == 0) {
        barrier_init(full, 1);
        barrier_init(received, 32);
        barrier_init_fence();
        barrier_arrive_expecting(full, 512);
    }
    sync_warp();
    sync_cluster();

    u32 words[4];
    const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    load_global(words, args.in + 128 * block_index() + 4 * lane, 16);
    cluster_send_x4(cluster_address(shared_base() + 16 * lane, next), words, cluster_address(full, next));
    barrier_wait(full, 0);
    dump_shared(args.out + 128 * block_index(), 512, 32);
    cluster_barrier_arrive(cluster_address(received, previous));
    barrier_wait(received, 0);
    if (lane == 0)
        args.out[128 * block_count() + block_index()] = rank;
}
