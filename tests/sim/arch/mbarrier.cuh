/* The host twin of kernels/arch/mbarrier.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE void barrier_init(u32 barrier, u32 arrivals);
ENGINE void barrier_init_fence(void);
ENGINE void barrier_arrive(u32 barrier);
ENGINE void barrier_arrive_expecting(u32 barrier, u32 bytes);
ENGINE void barrier_wait(u32 barrier, u32 parity);
