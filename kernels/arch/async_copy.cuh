/* Copies from global to shared memory that pass through no register. From sm_80. */
#pragma once

#include "arch/base.cuh"

#define ASYNC_COPY(form, bytes)                                                                      \
    asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async." form " [%0], [%1], " #bytes \
                 ", skip; }" ::"r"(to),                                                              \
                 "l"(from), "r"((u32)reads)                                                          \
                 : "memory")

/* `bytes` is a constant, 4, 8 or 16, to which both addresses are aligned. Unless it `reads`, the copy writes
 * zeros, and `from` may point anywhere. Only copies of 16 bytes can pass by the L1 cache, and these do. */
INLINE void async_copy(u32 to, const void *from, int bytes, bool reads)
{
    if (bytes == 4)
        ASYNC_COPY("ca.shared.global", 4);
    else if (bytes == 8)
        ASYNC_COPY("ca.shared.global", 8);
    else
        ASYNC_COPY("cg.shared.global.L2::128B", 16);
}

/* `base + index * stride` in one instruction, for async_copy. strided.cuh says why this is not plain C. */
INLINE const char *strided_address(const char *base, int index, int stride)
{
    const char *address;
    asm("mad.wide.s32 %0, %2, %3, %1;" : "=l"(address) : "l"(base), "r"(index), "r"(stride));
    return address;
}

/* Makes a group, which may be empty, of this thread's copies since its last commit. */
INLINE void async_copy_commit(void)
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of this thread's groups but the latest `pending`, a constant from 0 to 6. Other threads see
 * the bytes after a sync. */
INLINE void async_copy_wait(int pending)
{
#define WAIT_IF(count)    \
    if (pending == count) \
    asm volatile("cp.async.wait_group " #count ";" ::: "memory")
    WAIT_IF(0);
    WAIT_IF(1);
    WAIT_IF(2);
    WAIT_IF(3);
    WAIT_IF(4);
    WAIT_IF(5);
    WAIT_IF(6);
#undef WAIT_IF
}
