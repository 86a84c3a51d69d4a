/* Index arithmetic. */
#pragma once

#include "arch/numbers.cuh"
#include "parts/divisor.h"

INLINE int smaller(int a, int b)
{
    return a < b ? a : b;
}

INLINE int larger(int a, int b)
{
    return a > b ? a : b;
}

INLINE int quotient(int value, divisor by)
{
    return (int)((multiply_high((u32)value, by.multiplier) + (u32)value) >> by.shift);
}

INLINE int modulo(int value, divisor by)
{
    return value - quotient(value, by) * by.value;
}

INLINE int lane_index(void)
{
    return thread_index() & 31;
}

/* Where the copy engine and the Tensor Cores put a byte of a tile whose rows have `row_bytes`: they permute
 * each row's 16-byte pieces, so that the same piece of eight rows falls into eight different banks. */
INLINE u32 swizzled(u32 address, u32 row_bytes)
{
    return address ^ (address >> 3 & (row_bytes - 16));
}
