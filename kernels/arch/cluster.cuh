/* Clusters: consecutive blocks that run together and reach each other's shared memory. A block's memory
 * may be reached only after a cluster sync has shown that it started, and only until it exits. */
#pragma once

#include "arch/base.cuh"

INLINE int cluster_rank(void)
{
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

/* Every thread of the cluster takes part. Orders nothing but what barrier_init_fence() has released. */
INLINE void sync_cluster(void)
{
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/* The same place in the shared memory of block `rank`. Only the functions below take such an address. */
INLINE u32 cluster_address(u32 address, int rank)
{
    u32 mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
    return mapped;
}

INLINE void cluster_barrier_arrive(u32 barrier)
{
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Sends 16 bytes, which count towards a barrier in the block that receives them. */
INLINE void cluster_send_x4(u32 to, const u32 *words, u32 barrier)
{
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::
            "r"(to),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(barrier)
        : "memory");
}
