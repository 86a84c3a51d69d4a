/* The host twin of kernels/arch/base.cuh. A twin marked ENGINE is defined in tests/sim/engine/, which is
 * optimised and built once; what each one means is told beside the real instruction. */
#pragma once

#include <stdbool.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

/* As on a GPU, each call gets variables of its own, which a wgmma may read after the call has returned. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL
#define NO_UNROLL
#define ENGINE __attribute__((visibility("default")))

#ifndef static_assert
#define static_assert _Static_assert
#endif

/* What an image exports under a kernel's name. */
typedef struct {
    void (*run)(void);
    void *args;
    unsigned args_bytes;
    int threads, blocks;
    int target;  /* 90 for sm_90a */
    bool is_ptx; /* so that it runs on later chips too */
} sim_kernel;

/* One launch runs at a time, so the parameter is a static variable: it has one address, as on a GPU. */
#define KERNEL(name, args_type, threads, blocks)                                                            \
    static args_type args;                                                                                  \
    static void run_##name(void);                                                                           \
    const sim_kernel wk_##name = {run_##name, &args, sizeof args, threads, blocks, SIM_TARGET, SIM_IS_PTX}; \
    static void run_##name(void)

#ifdef SIM_TARGET
/* An image calls this as it loads, before it is bound to the engine: see engine/pointers.c. */
__attribute__((visibility("hidden"), no_sanitize("thread"))) void __tsan_init(void)
{
}
#endif

ENGINE int thread_index(void);
ENGINE int block_index(void);
ENGINE int block_count(void);
ENGINE void sync_block(void);
ENGINE void sync_warp(void);
ENGINE int warp_broadcast(int value, int from_lane);
ENGINE u32 warp_exchange(u32 value, int lane_bits);
ENGINE u32 warp_vote(bool condition);
ENGINE bool elect_one(void);
ENGINE void wait_for_earlier_kernels(void);

/* The next kernel never starts before this one ends, which is one of the legal orders. */
INLINE void let_later_kernels_start(void)
{
}
