/* How wgmma is told of an operand in shared memory. Adding n moves a descriptor on by 16 * n bytes. */
#pragma once

#include "arch/base.cuh"

/* A tile of swizzled rows. The cluster rank in the top of an address falls into a field that these do not
 * use. */
INLINE u64 describe_tile(u32 address, u32 row_bytes, u32 eight_rows_bytes)
{
    const u32 swizzle_mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    return (u64)(swizzle_mode << 30 | eight_rows_bytes >> 4) << 32 | address >> 4;
}

/* Blocks of columns, each with a row for every term. Here that field holds the distance between them. */
INLINE u64 describe_transposed_tile(u32 address, u32 row_bytes, u32 terms)
{
    return describe_tile(address & 0x3FFFF, row_bytes, 8 * row_bytes) | terms * row_bytes / 16 << 16;
}
