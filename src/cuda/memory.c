/* Device memory and copies. */
#include "cuda/context.h"
#include "cuda/services.h"

#include <inttypes.h>

static void *pointer_to(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

/* Puts the sizes into the message of an allocation that found no room. */
static wk_status explain(const wk_device *device, int64_t bytes, wk_status status)
{
    size_t available = 0, total = 0;
    if (status == WK_ERR_OUT_OF_MEMORY && wk_driver.cuMemGetInfo(&available, &total) == CUDA_SUCCESS)
        wk_set_error("out of memory on %s: %" PRId64 " bytes were asked for, and %zu of its %zu are free",
                     device->info.name, bytes, available, total);
    return status;
}

wk_status wk_cuda_allocate(wk_device *device, int64_t bytes, void **memory)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    CUdeviceptr address = 0;
    const wk_status allocated = WK_CU(cuMemAlloc, &address, (size_t)bytes);
    const wk_status status = wk_gpu_leave(&scope, explain(device, bytes, allocated));
    if (status == WK_OK)
        *memory = pointer_to(address);
    else if (allocated == WK_OK)
        wk_cuda_release(device, pointer_to(address));
    return status;
}

void wk_cuda_release(wk_device *device, void *memory)
{
    WK_GPU_RELEASE(device, cuMemFree, (uintptr_t)memory);
}

wk_status wk_cuda_allocate_in_stream(wk_device *device, int64_t bytes, wk_stream stream, void **memory)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    CUdeviceptr address = 0;
    const wk_status allocated = WK_CU(cuMemAllocAsync, &address, (size_t)bytes, stream);
    const wk_status status = wk_gpu_leave(&scope, explain(device, bytes, allocated));
    if (status == WK_OK)
        *memory = pointer_to(address);
    else if (allocated == WK_OK)
        wk_cuda_release_in_stream(device, pointer_to(address), stream);
    return status;
}

void wk_cuda_release_in_stream(wk_device *device, void *memory, wk_stream stream)
{
    WK_GPU_RELEASE(device, cuMemFreeAsync, (uintptr_t)memory, stream);
}

wk_status wk_cuda_allocate_pinned(wk_device *device, int64_t bytes, void **memory)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    void *pinned = NULL;
    const wk_status allocated = WK_CU(cuMemHostAlloc, &pinned, (size_t)bytes, CU_MEMHOSTALLOC_PORTABLE);
    if (allocated == WK_ERR_OUT_OF_MEMORY)
        wk_set_error("the host cannot pin %" PRId64 " more bytes of memory for %s", bytes, device->info.name);
    const wk_status status = wk_gpu_leave(&scope, allocated);
    if (status == WK_OK)
        *memory = pinned;
    else if (allocated == WK_OK)
        wk_cuda_release_pinned(device, pinned);
    return status;
}

void wk_cuda_release_pinned(wk_device *device, void *memory)
{
    WK_GPU_RELEASE(device, cuMemFreeHost, memory);
}

/* A copy cannot span two pinned ranges, so only what lies within one counts. */
wk_status wk_cuda_classify(wk_device *device, const void *memory, int64_t bytes, wk_host_memory *kind)
{
    unsigned type = 0, is_managed = 0;
    CUdeviceptr start = 0;
    size_t size = 0;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&type, &is_managed, &start, &size};
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    WK_TRY(wk_gpu_leave(&scope, WK_CU(cuPointerGetAttributes, 4, asked, answers, (uintptr_t)memory)));

    const size_t offset = (uintptr_t)memory - start;
    const bool is_pinned = type == CU_MEMORYTYPE_HOST && offset <= size && (size_t)bytes <= size - offset;
    *kind = is_pinned ? WK_HOST_PINNED : WK_HOST_PAGEABLE;
    if (type == CU_MEMORYTYPE_DEVICE && !is_managed)
        *kind = WK_NOT_HOST;
    return WK_OK;
}

wk_status wk_cuda_start_upload(wk_device *device, void *to, const void *from, int64_t bytes, wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuMemcpyHtoDAsync, (uintptr_t)to, from, (size_t)bytes, stream));
}

wk_status wk_cuda_start_download(wk_device *device, void *to, const void *from, int64_t bytes,
                                 wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuMemcpyDtoHAsync, to, (uintptr_t)from, (size_t)bytes, stream));
}

static wk_status copy_and_wait(wk_copier *start, wk_device *device, void *to, const void *from, int64_t bytes,
                               wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    const wk_status status = start(device, to, from, bytes, stream);
    return wk_gpu_leave(&scope, status == WK_OK ? WK_CU(cuStreamSynchronize, stream) : status);
}

wk_status wk_cuda_upload(wk_device *device, void *to, const void *from, int64_t bytes, wk_stream stream)
{
    return copy_and_wait(wk_cuda_start_upload, device, to, from, bytes, stream);
}

wk_status wk_cuda_download(wk_device *device, void *to, const void *from, int64_t bytes, wk_stream stream)
{
    return copy_and_wait(wk_cuda_start_download, device, to, from, bytes, stream);
}

wk_status wk_cuda_copy(wk_device *device, void *to, const void *from, int64_t bytes, wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    return wk_gpu_leave(&scope,
                        WK_CU(cuMemcpyDtoDAsync, (uintptr_t)to, (uintptr_t)from, (size_t)bytes, stream));
}
