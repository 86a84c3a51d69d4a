/* The host twin of kernels/arch/cluster.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE int cluster_rank(void);
ENGINE void sync_cluster(void);
ENGINE u32 cluster_address(u32 address, int rank);
ENGINE void cluster_barrier_arrive(u32 barrier);
ENGINE void cluster_send_x4(u32 to, const u32 *words, u32 barrier);
