/* Opens and closes GPUs, and gathers the CUDA back end. */
#include "cuda/cache_limit.h"
#include "cuda/context.h"
#include "cuda/disk_cache.h"
#include "cuda/gpu.h"
#include "cuda/nvrtc.h"
#include "cuda/packed_filter.h"
#include "cuda/services.h"
#include "cuda/sources.h"

#include <stdio.h>
#include <stdlib.h>

static void stream_destroy(wk_device *device, wk_stream stream)
{
    WK_GPU_RELEASE(device, cuStreamDestroy, stream);
}

static wk_status stream_create(wk_device *device, wk_stream *stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    CUstream created = NULL;
    const wk_status status = wk_gpu_leave(&scope, WK_CU(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING));
    if (status == WK_OK)
        *stream = created;
    else if (created)
        stream_destroy(device, created);
    return status;
}

static wk_status synchronize(wk_device *device, wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuStreamSynchronize, stream));
}

/* In doubt, yes: asking about the legacy stream fails just when a stream that waits for it is capturing. */
static bool is_capturing(wk_device *device, wk_stream stream)
{
    wk_gpu_scope scope;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return wk_gpu_enter(device, &scope) != WK_OK ||
           wk_gpu_leave(&scope, WK_CU(cuStreamIsCapturing, stream, &capture)) != WK_OK ||
           capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

static wk_status adopt_thread(wk_device *device)
{
    return WK_CU(cuCtxPushCurrent, wk_gpu_of(device)->context);
}

static void close_gpu(wk_device *device)
{
    wk_gpu *gpu = wk_gpu_of(device);
    wk_cuda_unload_kernels(device);
    if (gpu->context_is_primary)
        (void)wk_driver.cuDevicePrimaryCtxRelease(gpu->handle);
    free(gpu);
}

static const wk_backend backend = {
    .kind = WK_CUDA,
    .close = close_gpu,
    .adopt_thread = adopt_thread,
    .allocate = wk_cuda_allocate,
    .release = wk_cuda_release,
    .allocate_in_stream = wk_cuda_allocate_in_stream,
    .release_in_stream = wk_cuda_release_in_stream,
    .allocate_pinned = wk_cuda_allocate_pinned,
    .release_pinned = wk_cuda_release_pinned,
    .classify = wk_cuda_classify,
    .upload = wk_cuda_upload,
    .download = wk_cuda_download,
    .start_upload = wk_cuda_start_upload,
    .start_download = wk_cuda_start_download,
    .copy = wk_cuda_copy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = synchronize,
    .is_capturing = is_capturing,
    .timer_create = wk_cuda_timer_create,
    .timer_start = wk_cuda_timer_start,
    .timer_end = wk_cuda_timer_end,
    .timer_await = wk_cuda_timer_await,
    .timer_read = wk_cuda_timer_read,
    .timer_destroy = wk_cuda_timer_destroy,
    .time_calls = wk_cuda_time_calls,
    .packed_filter_bytes = wk_cuda_packed_filter_bytes,
    .pack_filter = wk_cuda_pack_filter,
    .load_kernel = wk_cuda_load_kernel,
    .kernel_is_loaded = wk_cuda_kernel_is_loaded,
    .check_compiler = wk_nvrtc_load,
    .set_trying = wk_cuda_set_trying,
    .visit_kernels = wk_cuda_visit_kernels,
    .adopt_kernel = wk_cuda_adopt_kernel,
    .kernel_digest = wk_source_digest,
};

/* Gives 0 once anything has failed. */
static int attribute(const wk_gpu *gpu, CUdevice_attribute which, wk_status *status)
{
    int value = 0;
    if (*status == WK_OK)
        *status = WK_CU(cuDeviceGetAttribute, &value, which, gpu->handle);
    return value;
}

static wk_status describe(wk_gpu *gpu)
{
    size_t memory_bytes = 0;
    WK_TRY(WK_CU(cuDeviceTotalMem, &memory_bytes, gpu->handle));
    WK_TRY(WK_CU(cuDeviceGetName, gpu->model, (int)sizeof gpu->model - 1, gpu->handle));
    (void)snprintf(gpu->name, sizeof gpu->name, "cuda:%d", gpu->handle); /* a handle is the ordinal */

    wk_status status = WK_OK;
    wk_device_info *info = &gpu->device.info;
    *info = (wk_device_info){.size = sizeof *info, .name = gpu->name, .model = gpu->model, .is_gpu = true};
    info->memory_bytes = (int64_t)memory_bytes;
    info->compute_capability = 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &status);
    info->compute_capability += attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &status);
    info->processors = attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &status);
    info->max_threads_per_block = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &status);
    info->cache_bytes = attribute(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &status);
    info->shared_bytes_per_block =
        attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &status);
    info->shared_bytes_per_processor =
        attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, &status);
    return status;
}

static wk_status attach_primary_context(wk_gpu *gpu, int ordinal)
{
    WK_TRY(WK_CU(cuDeviceGet, &gpu->handle, ordinal));
    WK_TRY(WK_CU(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle));
    gpu->context_is_primary = true;
    return WK_OK;
}

static wk_status attach_context(wk_gpu *gpu, CUcontext context)
{
    gpu->context = context;
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(&gpu->device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuCtxGetDevice, &gpu->handle));
}

static wk_status open_gpu(int ordinal, CUcontext context, wk_device **device)
{
    int64_t cache_limit = 0; /* a mistake in it is reported here, since the cache itself cannot fail */
    WK_TRY(wk_cache_limit(&cache_limit));
    wk_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for a device");
    gpu->device.backend = &backend;
    wk_status status = context ? attach_context(gpu, context) : attach_primary_context(gpu, ordinal);
    if (status == WK_OK)
        status = describe(gpu);
    if (status == WK_OK)
        *device = &gpu->device;
    else
        close_gpu(&gpu->device);
    return status;
}

int wk_cuda_device_count(void)
{
    (void)wk_driver_load();
    return wk_driver.gpus;
}

wk_status wk_cuda_open(int ordinal, wk_device **device)
{
    WK_TRY(wk_driver_load());
    if (ordinal < 0 || ordinal >= wk_driver.gpus)
        return wk_fail(WK_ERR_MISSING, "there is no cuda:%d; the last GPU here is cuda:%d", ordinal,
                       wk_driver.gpus - 1);
    return open_gpu(ordinal, NULL, device);
}

wk_status wk_cuda_open_context(void *context, wk_device **device)
{
    if (!context)
        return wk_fail(WK_ERR_INVALID, "context is NULL; it must be a CUcontext");
    WK_TRY(wk_driver_load());
    return open_gpu(0, context, device);
}

void wk_cuda_describe_system(wk_system_info *info)
{
    info->gpus = wk_cuda_device_count();
    info->driver_version = wk_driver.version;
    info->gpu_advice = wk_driver.advice;
    (void)wk_nvrtc_load();
    info->nvrtc_version = wk_nvrtc.version;
    info->nvrtc_path = wk_nvrtc.path;
    info->nvrtc_advice = wk_nvrtc.advice;
    info->cache_folder = wk_disk_cache_folder();
}
