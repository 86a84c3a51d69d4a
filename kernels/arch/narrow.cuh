/* Less than a word of shared memory. */
#pragma once

#include "arch/base.cuh"

/* `bytes` is a constant, 1 or 2. The bits above them are zeros. */
INLINE u32 load_shared_narrow(u32 from, int bytes)
{
    u32 word;
    if (bytes == 1)
        asm volatile("ld.shared.u8 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
    else
        asm volatile("ld.shared.u16 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
    return word;
}
