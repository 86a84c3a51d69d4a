/* Compiled kernels and their launches. */
#pragma once

#include "core/device.h"

/* Loaded until its device closes, since a graph may hold it. */
typedef struct wk_cuda_kernel wk_cuda_kernel;

/* From the device's loaded kernels, or else its bundles, the disk cache or NVRTC. The kernel may use all the
 * dynamic shared memory that the device allows a block. */
wk_status wk_cuda_kernel_get(wk_device *device, const wk_kernel_spec *spec, const wk_cuda_kernel **kernel);

int wk_cuda_kernel_registers(const wk_cuda_kernel *kernel);

typedef struct {
    int64_t blocks; /* wide, so that too many are refused and not cut to fewer */
    unsigned threads, shared_bytes;
    unsigned cluster_blocks; /* 0 or 1 for no cluster */
    bool overlap;            /* programmatic dependent launch: the kernel calls wait_for_earlier_kernels() */
} wk_launch_shape;

/* Every kernel takes one struct. This is the hot path: no locks, no allocation, no needless driver call. */
wk_status wk_cuda_launch(const wk_cuda_kernel *kernel, const wk_launch_shape *shape, const void *args,
                         wk_stream stream);
