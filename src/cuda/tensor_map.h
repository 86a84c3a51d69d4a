/* Tensor maps, which tell the copy engine (TMA) how a tensor lies in memory. A plan encodes them once,
 * without an address, and each run points a copy at its own data. */
#pragma once

#include "core/device.h"
#include "parts/tensor_map.h"

/* Every stride of a map is fewer bytes than this. */
#define WK_MAP_STRIDE_LIMIT (INT64_C(1) << 40)

enum { WK_MAP_MAX_RANK = 5 };

/* Axes go from the fastest to the slowest. Reads beyond the tensor give zeros and writes there are dropped.
 * In shared memory a box's rows are swizzled by their own length (32, 64 or 128 bytes; 16 is plain). */
typedef struct {
    int element_bytes; /* 1, 2 or 4: the engine only moves bits */
    int rank;
    int64_t shape[WK_MAP_MAX_RANK];
    int64_t stride_bytes[WK_MAP_MAX_RANK]; /* entry 0 is ignored */
} wk_map_tensor;

wk_status wk_tensor_map_tiled(wk_device *device, const wk_map_tensor *tensor, const int *box,
                              tensor_map *map);

/* For a tensor (channels, spatial..., batch). One load walks `pixels` positions of the box that goes from
 * lower[i] to shape[i + 1] - 1 + upper[i] in steps of step[i], along each spatial axis i. */
typedef struct {
    int channels, pixels;
    int lower[WK_MAX_SPATIAL], upper[WK_MAX_SPATIAL], step[WK_MAX_SPATIAL];
} wk_im2col_walk;

wk_status wk_tensor_map_im2col(wk_device *device, const wk_map_tensor *tensor, const wk_im2col_walk *walk,
                               tensor_map *map);

/* On the hot path. */
wk_status wk_tensor_map_point(wk_device *device, tensor_map *map, const void *address);
