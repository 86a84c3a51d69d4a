/* The host twin of kernels/arch/async_copy.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE void async_copy(u32 to, const void *from, int bytes, bool reads);
ENGINE void async_copy_commit(void);
ENGINE void async_copy_wait(int pending);

INLINE const char *strided_address(const char *base, int index, int stride)
{
    return base + (s64)index * stride;
}
