/* What every kernel needs from CUDA: its entry point, its place in the grid, and plain synchronisation.
 *
 * Outside arch/, kernel source is standard C that reaches the hardware through these files alone. Each file
 * has a host twin in tests/sim/arch/, which is how the same source runs without a GPU. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

#define INLINE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

/* Starts the definition of kernel wk_NAME. Its one parameter is `const args_type args`, whose address may
 * be taken. `blocks` of `threads` threads must fit one multiprocessor, which bounds the registers. */
#define KERNEL(name, args_type, threads, blocks)                  \
    extern "C" __global__ void __launch_bounds__(threads, blocks) \
        wk_##name(const __grid_constant__ args_type args)

INLINE int thread_index(void)
{
    return (int)threadIdx.x;
}

INLINE int block_index(void)
{
    return (int)blockIdx.x;
}

INLINE int block_count(void)
{
    return (int)gridDim.x;
}

INLINE void sync_block(void)
{
    __syncthreads();
}

INLINE void sync_warp(void)
{
    __syncwarp();
}

/* All 32 lanes take part. The compiler knows that the result is the same across the warp. */
INLINE int warp_broadcast(int value, int from_lane)
{
    return __shfl_sync(~0U, value, from_lane);
}

/* The value of the lane whose number differs from this one's in these bits. All 32 lanes take part. */
INLINE u32 warp_exchange(u32 value, int lane_bits)
{
    return __shfl_xor_sync(~0U, value, lane_bits);
}

/* A bit for each lane whose condition holds. All 32 lanes take part. */
INLINE u32 warp_vote(bool condition)
{
    return __ballot_sync(~0U, condition);
}

/* True in one lane, the same one each time. All 32 lanes take part. From sm_90. */
INLINE bool elect_one(void)
{
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected != 0;
}

/* Programmatic dependent launch, from sm_90; before that these do nothing. A kernel that is launched with
 * overlap may start while the one before it still runs, and must not touch global memory until it has waited.
 */
INLINE void wait_for_earlier_kernels(void)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE void let_later_kernels_start(void)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
