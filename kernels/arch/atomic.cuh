/* Atomic updates of integers, whose order cannot change a result. They order no other access. */
#pragma once

#include "arch/base.cuh"

INLINE void increment_shared(u32 address)
{
    asm volatile("red.shared.add.u32 [%0], 1;" ::"r"(address) : "memory");
}

INLINE void add_to_shared(u32 address, u32 amount)
{
    asm volatile("red.shared.add.u32 [%0], %1;" ::"r"(address), "r"(amount) : "memory");
}

/* Writes `word` if the address holds 0. Gives what it held. */
INLINE u32 claim_shared(u32 address, u32 word)
{
    u32 held;
    asm volatile("atom.shared.cas.b32 %0, [%1], 0, %2;" : "=r"(held) : "r"(address), "r"(word) : "memory");
    return held;
}

INLINE void add_to_global(u64 *address, u64 amount)
{
    asm volatile("red.global.add.u64 [%0], %1;" ::"l"(address), "l"(amount) : "memory");
}
