/* The copy engine (TMA). One thread starts a copy of a whole box. Coordinates go from the fastest axis to
 * the slowest. A load counts its bytes towards `barrier`. If `blocks`, a constant mask of cluster ranks, is
 * not 0, the load lands and counts at the same addresses in each of those blocks. */
#pragma once

#include "arch/base.cuh"
#include "parts/tensor_map.h"

#define TMA_LOAD(rank, mode) \
    "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes"
#define TMA_MULTICAST ".multicast::cluster"

/* Reads the map itself, which is a kernel parameter, and none of the tensor. */
INLINE void tma_prefetch_map(const tensor_map *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

INLINE void tma_load_2d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, u16 blocks)
{
    if (blocks == 0)
        asm volatile(TMA_LOAD("2d", "") " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(map), "r"(barrier),
                     "r"(i0), "r"(i1)
                     : "memory");
    else
        asm volatile(TMA_LOAD("2d", "") TMA_MULTICAST " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to), "l"(map),
                     "r"(barrier), "r"(i0), "r"(i1), "h"(blocks)
                     : "memory");
}

INLINE void tma_load_3d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, u16 blocks)
{
    if (blocks == 0)
        asm volatile(TMA_LOAD("3d", "") " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to), "l"(map), "r"(barrier),
                     "r"(i0), "r"(i1), "r"(i2)
                     : "memory");
    else
        asm volatile(TMA_LOAD("3d", "") TMA_MULTICAST " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(i0), "r"(i1), "r"(i2), "h"(blocks)
                     : "memory");
}

INLINE void tma_load_4d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, int i3)
{
    asm volatile(TMA_LOAD("4d", "") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(map), "r"(barrier),
                 "r"(i0), "r"(i1), "r"(i2), "r"(i3)
                 : "memory");
}

INLINE void tma_load_5d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, int i3, int i4,
                        u16 blocks)
{
    if (blocks == 0)
        asm volatile(TMA_LOAD("5d", "") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to), "l"(map),
                     "r"(barrier), "r"(i0), "r"(i1), "r"(i2), "r"(i3), "r"(i4)
                     : "memory");
    else
        asm volatile(TMA_LOAD("5d", "") TMA_MULTICAST
                     " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(i0), "r"(i1), "r"(i2), "r"(i3), "r"(i4), "h"(blocks)
                     : "memory");
}

/* Walks the map's box from (w, h, n), and loads the pixel that lies (right, down) from each position. */
INLINE void tma_load_im2col_4d(u32 to, const tensor_map *map, u32 barrier, int c, int w, int h, int n,
                               u16 right, u16 down, u16 blocks)
{
    if (blocks == 0)
        asm volatile(TMA_LOAD("4d", ".im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(c), "r"(w), "r"(h), "r"(n), "h"(right), "h"(down)
                     : "memory");
    else
        asm volatile(TMA_LOAD("4d", ".im2col") TMA_MULTICAST
                     " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, %9;" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(c), "r"(w), "r"(h), "r"(n), "h"(right), "h"(down),
                     "h"(blocks)
                     : "memory");
}

INLINE void tma_load_im2col_5d(u32 to, const tensor_map *map, u32 barrier, int c, int w, int h, int d, int n,
                               u16 right, u16 down, u16 back, u16 blocks)
{
    if (blocks == 0)
        asm volatile(
            TMA_LOAD("5d", ".im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
            "l"(map), "r"(barrier), "r"(c), "r"(w), "r"(h), "r"(d), "r"(n), "h"(right), "h"(down), "h"(back)
            : "memory");
    else
        asm volatile(TMA_LOAD("5d", ".im2col") TMA_MULTICAST
                     " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}, %11;" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(c), "r"(w), "r"(h), "r"(d), "r"(n), "h"(right), "h"(down),
                     "h"(back), "h"(blocks)
                     : "memory");
}

/* Shows this thread's shared-memory stores to the copy engine and the Tensor Cores. */
INLINE void async_fence(void)
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void tma_store_4d(const tensor_map *map, u32 from, int i0, int i1, int i2, int i3)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(map),
        "r"(from), "r"(i0), "r"(i1), "r"(i2), "r"(i3)
        : "memory");
}

/* Closes a group of this thread's stores. */
INLINE void tma_store_commit(void)
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Waits until all but this thread's latest `pending` groups have read their shared memory. */
#define tma_store_wait_read(pending) \
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory")
