#include "test_args.h"

#include "arch/strided.cuh"

/* For each width, 1 KiB of output: the words that the lanes load, then the bytes that they store. */
KERNEL(global_widths, test_args, 32, 1)
{
    const int lane = thread_index();
    UNROLL
    for (int i = 0; i < 5; i++) {
        u32 words[4] = {0, 0, 0, 0};
        load_global(words, (const u8 *)args.in + (lane << i), 1 << i);
        store_global(args.out + 256 * i + 4 * lane, words, 16);
        load_global(words, args.in + 4 * lane, 16);
        store_global(args.out + 256 * i + 128 + 4 * lane, words, 1 << i);
    }
}

/* For each width, 512 bytes of the input in which each lane overwrites the start of its 16. */
KERNEL(shared_widths, test_args, 32, 1)
{
    const int lane = thread_index();
    fill_shared(args.in, 2560, 32);
    sync_block();
    UNROLL
    for (int i = 0; i < 5; i++)
        store_shared(shared_base() + 512 * i + 16 * lane, args.in + 640 + 4 * lane, 1 << i);
    sync_block();
    dump_shared(args.out, 2560, 32);
}

/* For each width, 1 KiB of output. The odd lanes load from the end of the input backwards, and then the even
 * lanes store. */
KERNEL(strided_widths, test_args, 32, 1)
{
    const int lane = thread_index();
    UNROLL
    for (int i = 0; i < 5; i++) {
        u32 words[4] = {7, 7, 7, 7};
        load_strided_if((u32)lane << i & 1U << i, words, (const char *)args.in + 496, -lane, 16, 1 << i);
        store_global(args.out + 256 * i + 4 * lane, words, 16);
        load_global(words, args.in + 4 * lane, 16);
        store_strided_if(lane % 2 == 0, words, (char *)(args.out + 256 * i + 128), lane, 16, 1 << i);
    }
}

/* For each width, the lanes copy the start of the input. */
KERNEL(shared_loads, test_args, 32, 1)
{
    const int lane = thread_index();
    fill_shared(args.in, 512, 32);
    sync_block();
    UNROLL
    for (int i = 0; i < 3; i++) {
        u32 words[4];
        load_shared(words, shared_base() + (4 * lane << i), 4 << i);
        store_global(args.out + (32 << i) - 32 + (lane << i), words, 4 << i);
    }
}

/* The input is 32 rows of 16 bytes, and then the row that each lane names. */
KERNEL(load_matrices, test_args, 32, 1)
{
    const int lane = thread_index();
    const u32 row = shared_base() + 16 * args.in[128 + lane];
    u32 words[4];
    fill_shared(args.in, 512, 32);
    sync_block();
    load_matrices_x4(words, row);
    store_global(args.out + 4 * lane, words, 16);
    load_matrices_x2(words, row);
    store_global(args.out + 128 + 2 * lane, words, 8);
    load_transposed_matrices_x4(words, row);
    store_global(args.out + 192 + 4 * lane, words, 16);
}

KERNEL(store_matrices, test_args, 32, 1)
{
    const int lane = thread_index();
    store_matrices_x4(shared_base() + 16 * args.in[128 + lane], args.in + 4 * lane);
    sync_block();
    dump_shared(args.out, 512, 32);
}
