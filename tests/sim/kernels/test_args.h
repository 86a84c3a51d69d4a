/* The parameter of every test kernel. runner.py has the same layout. */
#pragma once

#include "arch/memory.cuh"
#include "parts/tensor_map.h"

typedef struct {
    tensor_map map;
    const u32 *in;
    u32 *out;
    int values[12];
} test_args;

/* The whole block copies `bytes`, a multiple of 16, to or from the start of its shared memory. */
INLINE void fill_shared(const u32 *from, int bytes, int threads)
{
    for (int word = thread_index(); word < bytes / 4; word += threads)
        store_shared(shared_base() + 4 * word, &from[word], 4);
}

INLINE void dump_shared(u32 *to, int bytes, int threads)
{
    for (int word = 4 * thread_index(); word < bytes / 4; word += 4 * threads) {
        u32 words[4];
        load_shared_x4(words, shared_base() + 4 * word);
        store_global(to + word, words, 16);
    }
}
