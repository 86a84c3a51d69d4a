/* The host twin of kernels/arch/tma.cuh. */
#pragma once

#include "arch/base.cuh"
#include "parts/tensor_map.h"

ENGINE void tma_prefetch_map(const tensor_map *map);
ENGINE void tma_load_2d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, u16 blocks);
ENGINE void tma_load_3d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, u16 blocks);
ENGINE void tma_load_4d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, int i3);
ENGINE void tma_load_5d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, int i3, int i4,
                        u16 blocks);
ENGINE void tma_load_im2col_4d(u32 to, const tensor_map *map, u32 barrier, int c, int w, int h, int n,
                               u16 right, u16 down, u16 blocks);
ENGINE void tma_load_im2col_5d(u32 to, const tensor_map *map, u32 barrier, int c, int w, int h, int d, int n,
                               u16 right, u16 down, u16 back, u16 blocks);
ENGINE void async_fence(void);
ENGINE void tma_store_4d(const tensor_map *map, u32 from, int i0, int i1, int i2, int i3);
ENGINE void tma_store_commit(void);
ENGINE void tma_store_wait_read(int pending);
