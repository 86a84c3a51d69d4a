#include "arch/narrow.cuh"
#include "test_args.h"

KERNEL(narrow, test_args, 32, 1)
{
    fill_shared(args.in, 64, 32);
    sync_block();
    args.out[thread_index()] = load_shared_narrow(shared_base() + thread_index(), 1);
    args.out[32 + thread_index()] = load_shared_narrow(shared_base() + 2 * thread_index(), 2);
}
