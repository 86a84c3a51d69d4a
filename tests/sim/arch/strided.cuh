/* The host twin of kernels/arch/strided.cuh. */
#pragma once

#include "arch/memory.cuh"

INLINE void load_strided_if(u32 condition, u32 *words, const char *base, int index, int stride, int bytes)
{
    if (condition)
        load_global(words, base + (s64)index * stride, bytes);
}

INLINE void store_strided_if(u32 condition, const u32 *words, char *base, int index, int stride, int bytes)
{
    if (condition)
        store_global(base + (s64)index * stride, words, bytes);
}
