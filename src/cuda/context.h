/* An open GPU, and how a call borrows its context. */
#pragma once

#include "core/device.h"
#include "core/status.h"
#include "cuda/driver.h"

enum { WK_KERNEL_BUCKETS = 4096 };

typedef struct {
    wk_device device;
    CUdevice handle;
    CUcontext context;
    bool context_is_primary; /* then it was retained */
    char name[24], model[256];
    struct wk_cuda_kernel *_Atomic kernels[WK_KERNEL_BUCKETS]; /* chains that only grow; see kernel.c */
} wk_gpu;

static inline wk_gpu *wk_gpu_of(wk_device *device)
{
    return (wk_gpu *)device;
}

/* What wk_gpu_leave has to undo. */
typedef struct {
    bool pushed, relaxed;
    CUstreamCaptureMode capture_mode;
} wk_gpu_scope;

/* Makes the device's context current, unless it is already. After a failure there is nothing to leave.
 * Scopes nest, so one around several launches saves each of them a push and a pop. */
static inline wk_status wk_gpu_enter(wk_device *device, wk_gpu_scope *scope)
{
    CUcontext current = NULL, ours = wk_gpu_of(device)->context;
    *scope = (wk_gpu_scope){0};
    WK_TRY(WK_CU(cuCtxGetCurrent, &current));
    scope->pushed = current != ours;
    return scope->pushed ? WK_CU(cuCtxPushCurrent, ours) : WK_OK;
}

/* Gives `status`, or else its own failure. */
static inline wk_status wk_gpu_leave(wk_gpu_scope *scope, wk_status status)
{
    CUcontext popped = NULL;
    const CUresult restored =
        scope->relaxed ? wk_driver.cuThreadExchangeStreamCaptureMode(&scope->capture_mode) : CUDA_SUCCESS;
    const CUresult left = scope->pushed ? wk_driver.cuCtxPopCurrent(&popped) : CUDA_SUCCESS;
    WK_TRY(status);
    WK_TRY(wk_driver_check("cuThreadExchangeStreamCaptureMode", restored));
    return wk_driver_check("cuCtxPopCurrent", left);
}

/* For calls that allocate, load or wait. While a graph is being captured anywhere in the process, the driver
 * refuses those and spoils the capture, unless the thread declares that they are no part of it. */
static inline wk_status wk_gpu_enter_relaxed(wk_device *device, wk_gpu_scope *scope)
{
    WK_TRY(wk_gpu_enter(device, scope));
    scope->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const wk_status status = WK_CU(cuThreadExchangeStreamCaptureMode, &scope->capture_mode);
    scope->relaxed = status == WK_OK;
    if (!scope->relaxed)
        (void)wk_gpu_leave(scope, status);
    return status;
}

static inline wk_gpu_scope wk_gpu_enter_quietly(wk_device *device)
{
    CUcontext current = NULL, ours = wk_gpu_of(device)->context;
    (void)wk_driver.cuCtxGetCurrent(&current);
    wk_gpu_scope scope = {.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    /* Without the context nothing can be given back, so it is worth a second try. */
    for (int tries = 0; tries < 2 && current != ours && !scope.pushed; tries++)
        scope.pushed = wk_driver.cuCtxPushCurrent(ours) == CUDA_SUCCESS;
    scope.relaxed = wk_driver.cuThreadExchangeStreamCaptureMode(&scope.capture_mode) == CUDA_SUCCESS;
    return scope;
}

/* Gives back a resource. With nobody to report to it goes on whatever fails, and it leaves alone the message
 * of the failure that may have led here (as wk_gpu_leave does when given one). */
#define WK_GPU_RELEASE(device, function, ...)               \
    do {                                                    \
        wk_gpu_scope scope_ = wk_gpu_enter_quietly(device); \
        (void)wk_driver.function(__VA_ARGS__);              \
        (void)wk_gpu_leave(&scope_, WK_ERR_DEVICE);         \
    } while (0)
