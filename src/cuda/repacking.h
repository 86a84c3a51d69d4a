/* The host's half of kernels/repack.cu: from any layout to channels-last without gaps. */
#pragma once

#include "core/problem.h"
#include "cuda/kernel.h"
#include "repack.h"

/* `to` is channels-last without gaps. It may have more channels and columns, and be s8 where `from` is s4;
 * its channels are then a multiple of WIDENED_RUN. */
typedef struct {
    wk_tensor from, to;
    int shift; /* columns of zeros before the source's first */
    /* If it has lengths, the source's channels are the places of a window with these axes, the fastest first.
     */
    struct {
        int64_t length, stride;
    } window[WINDOW_AXES];
} wk_repack_job;

typedef struct {
    repack_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} wk_repack;

/* The job that copies the problem's filter, with its group skew, to `to`. False if there is none. */
bool wk_filter_repacking(const wk_problem *problem, const wk_tensor *to, wk_repack_job *job);

/* The most of the source's channels that are always one aligned access, of up to 16 bytes. */
int64_t wk_repack_channels_per_read(const wk_repack_job *job);

/* Whether the kernel's 32-bit indices suffice. */
bool wk_repack_fits(const wk_repack_job *job);

/* Modelled, with its launch. */
double wk_repack_microseconds(const wk_device_info *device, const wk_repack_job *job);

wk_kernel_spec wk_repack_spec(const wk_repack_job *job);
wk_status wk_repack_prepare(wk_device *device, const wk_repack_job *job, bool overlap, wk_repack *repack);
wk_status wk_repack_run(const wk_repack *repack, const void *from, void *to, wk_stream stream);
