/* The host twin of kernels/arch/atomic.cuh. No other thread runs between a load and the store after it. */
#pragma once

#include "arch/memory.cuh"

INLINE void add_to_shared(u32 address, u32 amount)
{
    u32 word;
    load_shared(&word, address, 4);
    word += amount;
    store_shared(address, &word, 4);
}

INLINE void increment_shared(u32 address)
{
    add_to_shared(address, 1);
}

INLINE u32 claim_shared(u32 address, u32 word)
{
    u32 held;
    load_shared(&held, address, 4);
    store_shared(address, held ? &held : &word, 4);
    return held;
}

INLINE void add_to_global(u64 *address, u64 amount)
{
    u32 words[2];
    load_global(words, address, 8);
    amount += (u64)words[1] << 32 | words[0];
    store_global(address, (const u32[]){(u32)amount, (u32)(amount >> 32)}, 8);
}
