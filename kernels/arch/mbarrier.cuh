/* Barriers in shared memory, 8 bytes each. A phase ends when all its arrivals and all its expected bytes
 * have come, and the next one starts at once. */
#pragma once

#include "arch/base.cuh"

INLINE void barrier_init(u32 barrier, u32 arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/* Shows this thread's new barriers to the copy engine and the cluster, at the next block or cluster sync. */
INLINE void barrier_init_fence(void)
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

INLINE void barrier_arrive(u32 barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void barrier_arrive_expecting(u32 barrier, u32 bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Waits while the current phase has this parity. On a new barrier, parity 1 passes at once. */
INLINE void barrier_wait(u32 barrier, u32 parity)
{
    asm volatile(
        "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(
            barrier),
        "r"(parity)
        : "memory");
}
