/* Allocations and copies. */
#include "driver/standin.h"

#include <string.h>

/* Stands in for a context, as the owner of pinned host memory. */
static const char host;

static CUresult allocate(CUdeviceptr *address, size_t bytes)
{
    CUcontext context = sim_context();
    if (bytes == 0)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
    if (bytes > SIM_MEMORY_BYTES - context->used_bytes)
        return sim_refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    const void *start = sim_allocate(context, bytes);
    if (!start)
        return sim_no_host_memory();
    context->used_bytes += bytes;
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

static CUresult check_range(CUdeviceptr address, size_t bytes, const sim_allocation **found)
{
    *found = sim_allocation_near((const void *)address);
    if (!*found || !sim_allocation_holds(*found, (const void *)address, bytes))
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "no allocation holds the %zu bytes at %#llx", bytes,
                          address);
    if ((*found)->owner != sim_context())
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%#llx is not of the current context", address);
    return CUDA_SUCCESS;
}

/* A sim_work on a CUdeviceptr. */
static CUresult release(const void *data)
{
    const CUdeviceptr address = *(const CUdeviceptr *)data;
    const sim_allocation *allocation;
    TRY(check_range(address, 0, &allocation));
    if (address != (uintptr_t)allocation->start)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%#llx is not the start of an allocation", address);
    sim_context()->used_bytes -= allocation->bytes;
    sim_release(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    ENTER(CONTEXT);
    *free_bytes = SIM_MEMORY_BYTES - sim_context()->used_bytes;
    *total_bytes = SIM_MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes)
{
    ENTER(CONTEXT);
    TRY(sim_check_no_capture());
    return allocate(address, bytes);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check_no_capture());
    sim_reach_all();
    if (address != 0)
        TRY(release(&address));
    return sim_released();
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    ENTER(CONTEXT);
    CUgraph graph;
    TRY(sim_check_stream(stream, &graph));
    return allocate(address, bytes);
}

/* Memory that is freed in a capture stays with the graph, whose replays use it. */
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER(CONTEXT | RELEASES);
    CUgraph graph;
    TRY(sim_check_stream(stream, &graph));
    TRY(graph ? sim_graph_add(graph, release, &address, sizeof address, true)
              : sim_enqueue(stream, release, &address, sizeof address));
    return sim_released();
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    ENTER(CONTEXT);
    TRY(sim_check_no_capture());
    if (flags != CU_MEMHOSTALLOC_PORTABLE)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model host memory flags %u", flags);
    *memory = sim_allocate(&host, bytes);
    return *memory ? CUDA_SUCCESS : sim_no_host_memory();
}

static const sim_allocation *allocation_at(const void *address)
{
    const sim_allocation *found = sim_allocation_near(address);
    return found && sim_allocation_holds(found, address, 1) ? found : NULL;
}

CUresult cuMemFreeHost(void *memory)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check_no_capture());
    sim_reach_all();
    const sim_allocation *found = allocation_at(memory);
    if (!found || found->owner != &host || found->start != memory)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%p is not the start of pinned memory", memory);
    sim_release(found);
    return sim_released();
}

/* What the driver knows nothing of has zeros. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address)
{
    ENTER(INIT);
    const sim_allocation *found = allocation_at((const void *)address);
    const sim_allocation range = found ? *found : (sim_allocation){0};
    const unsigned type = range.owner == &host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)data[i] = found ? type : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(unsigned *)data[i] = 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(CUdeviceptr *)data[i] = (uintptr_t)range.start;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)data[i] = range.bytes;
        else
            return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model pointer attribute %d",
                              attributes[i]);
    }
    return CUDA_SUCCESS;
}

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
    bool to_device, from_device;
} copy_work;

static CUresult copy(const void *data)
{
    const copy_work *work = data;
    const sim_allocation *allocation;
    if (work->to_device)
        TRY(check_range((uintptr_t)work->to, work->bytes, &allocation));
    if (work->from_device)
        TRY(check_range((uintptr_t)work->from, work->bytes, &allocation));
    memmove(work->to, work->from, work->bytes);
    return CUDA_SUCCESS;
}

/* Only a copy of pinned memory is asynchronous. */
static CUresult copy_with_host(const copy_work *work, const void *on_host, CUstream stream)
{
    const sim_allocation *pinned = allocation_at(on_host);
    if (pinned && !sim_allocation_holds(pinned, on_host, work->bytes))
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "only some of the %zu bytes at %p are pinned",
                          work->bytes, on_host);
    TRY(sim_enqueue(stream, copy, work, sizeof *work));
    CUgraph graph;
    return pinned ? CUDA_SUCCESS : sim_use_stream(stream, &graph);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    ENTER(CONTEXT);
    const copy_work work = {(void *)to, from, bytes, true, false};
    return copy_with_host(&work, from, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(CONTEXT);
    const copy_work work = {to, (const void *)from, bytes, false, true};
    return copy_with_host(&work, to, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(CONTEXT);
    const copy_work work = {(void *)to, (const void *)from, bytes, true, true};
    return sim_enqueue(stream, copy, &work, sizeof work);
}
