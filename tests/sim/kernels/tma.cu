#include "arch/cluster.cuh"
#include "arch/mbarrier.cuh"
#include "arch/tma.cuh"
#include "test_args.h"

/* values[0] bytes are moved, values[1] bytes into shared memory. The coordinates follow. Each block dumps
 * its shared memory up to the box's end, and the first of a cluster loads for all. */
INLINE void load_and_dump(const test_args *test, int rank, bool im2col, u16 blocks)
{
    const int bytes = test->values[0], end = test->values[1] + bytes, *at = test->values + 2;
    const u32 to = shared_base() + test->values[1], barrier = shared_base() + end;
    fill_shared(test->out + end / 4 * block_index(), end, 32);
    if (thread_index() == 0) {
        tma_prefetch_map(&test->map);
        barrier_init(barrier, 1);
        barrier_init_fence();
        barrier_arrive_expecting(barrier, bytes);
    }
    async_fence();
    sync_block();
    sync_cluster();

    if (thread_index() == 0 && cluster_rank() == 0) {
        if (rank == 2)
            tma_load_2d(to, &test->map, barrier, at[0], at[1], blocks);
        else if (rank == 3)
            tma_load_3d(to, &test->map, barrier, at[0], at[1], at[2], blocks);
        else if (rank == 5 && !im2col)
            tma_load_5d(to, &test->map, barrier, at[0], at[1], at[2], at[3], at[4], blocks);
        else if (rank == 5)
            tma_load_im2col_5d(to, &test->map, barrier, at[0], at[1], at[2], at[3], at[4], (u16)at[5],
                               (u16)at[6], (u16)at[7], blocks);
        else if (!im2col)
            tma_load_4d(to, &test->map, barrier, at[0], at[1], at[2], at[3]);
        else
            tma_load_im2col_4d(to, &test->map, barrier, at[0], at[1], at[2], at[3], (u16)at[4], (u16)at[5],
                               blocks);
    }
    barrier_wait(barrier, 0);
    dump_shared(test->out + end / 4 * block_index(), end, 32);
    sync_warp();
    sync_cluster();
}

#define LOAD(name, rank, im2col, blocks)            \
    KERNEL(name, test_args, 32, 1)                  \
    {                                               \
        load_and_dump(&args, rank, im2col, blocks); \
    }

LOAD(load_2d, 2, false, 0)
LOAD(load_3d, 3, false, 0)
LOAD(load_4d, 4, false, 0)
LOAD(load_5d, 5, false, 0)
LOAD(load_im2col_4d, 4, true, 0)
LOAD(load_im2col_5d, 5, true, 0)
LOAD(multicast_2d, 2, false, 3)
LOAD(multicast_3d, 3, false, 3)
LOAD(multicast_5d, 5, false, 3)
LOAD(multicast_im2col_4d, 4, true, 3)
LOAD(multicast_im2col_5d, 5, true, 3)

/* Stores two boxes of values[0] bytes. The first one's memory is overwritten as soon as it has been read. */
KERNEL(store_4d, test_args, 32, 1)
{
    const int bytes = args.values[0], *at = args.values + 1;
    fill_shared(args.in, 2 * bytes, 32);
    async_fence();
    sync_block();
    if (thread_index() == 0) {
        tma_store_4d(&args.map, shared_base(), at[0], at[1], at[2], 0);
        tma_store_commit();
        tma_store_4d(&args.map, shared_base() + bytes, at[3], at[4], at[5], 1);
        tma_store_commit();
        tma_store_wait_read(1);
    }
    sync_block();
    fill_shared(args.in + bytes / 4, bytes, 32);
    if (thread_index() == 0)
        tma_store_wait_read(0);
}
