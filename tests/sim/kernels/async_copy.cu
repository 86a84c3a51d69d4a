#include "arch/async_copy.cuh"
#include "test_args.h"

/* A group of 512 bytes for each width, in which a lane fills the start of its 16, with zeros if it is not in
 * the mask values[0]. Each group goes to the output once its wait is over. */
KERNEL(copy_widths, test_args, 32, 1)
{
    const int lane = thread_index();
    const bool reads = args.values[0] >> lane & 1;
    const char *from = strided_address((const char *)(args.in + 384 + 64), lane - 16, 16);
    fill_shared(args.in, 1536, 32);
    sync_block();
    UNROLL
    for (int i = 0; i < 3; i++) {
        async_copy(shared_base() + 512 * i + 16 * lane, reads ? from : 0, 4 << i, reads);
        async_copy_commit();
    }
    async_copy_commit();
    UNROLL
    for (int i = 0; i < 3; i++) {
        u32 words[4];
        async_copy_wait(3 - i);
        load_shared_x4(words, shared_base() + 512 * i + 16 * lane);
        store_global(args.out + 128 * i + 4 * lane, words, 16);
    }
}
