/* As much of CUDA C++ as simple kernels use. It comes before a source that has the word __global__. */
#pragma once

extern "C" {
#include "arch/base.cuh"
#include "nvrtc/user_kernel.h"

float expf(float), fabsf(float), fmaf(float, float, float), fmaxf(float, float), fminf(float, float),
    sqrtf(float);
}
#undef static_assert

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static /* one block runs at a time */
#define __syncthreads sync_block

typedef __SIZE_TYPE__ size_t;

static sim_user_args sim_args;

static inline sim_xyz sim_place(unsigned index, sim_xyz size)
{
    return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

#define gridDim (sim_args.grid)
#define blockDim (sim_args.block)
#define blockIdx sim_place(block_index(), gridDim)
#define threadIdx sim_place(thread_index(), blockDim)

/* Threads give way only where they wait. */
template <class T> static inline T atomicAdd(T *sum, T value)
{
    const T old = *sum;
    *sum += value;
    return old;
}

template <auto kernel, int slot, class... Rest> struct sim_caller {
    template <class... Done> static void call(Done... values)
    {
        kernel(values...);
    }
};

template <auto kernel, int slot, class Next, class... Rest> struct sim_caller<kernel, slot, Next, Rest...> {
    template <class... Done> static void call(Done... values)
    {
        static_assert(sizeof(Next) <= SIM_SLOT_BYTES, "the parameter is too large for the simulator");
        Next next;
        __builtin_memcpy(&next, sim_args.slots[slot], sizeof next);
        sim_caller<kernel, slot + 1, Rest...>::call(values..., next);
    }
};

template <auto kernel, class... T> constexpr sim_user_kernel sim_export(void (*)(T...))
{
    return {{sim_caller<kernel, 0, T...>::template call<>, &sim_args, sizeof sim_args, 1024, 1, SIM_TARGET,
             SIM_IS_PTX},
            sizeof...(T),
            {sizeof(T)...}};
}

#define SIM_EXPORT(name, ...) \
    extern "C" ENGINE constexpr sim_user_kernel sim_user_##name = sim_export<&__VA_ARGS__>(&__VA_ARGS__);
