/* The CPU as a device: its memory is the host's, and all work is complete when the call returns. */
#include "cpu/cpu.h"

#include "core/clock.h"
#include "core/status.h"
#include "cpu/crew.h"
#include "cpu/machine.h"
#include "cpu/threads.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    wk_device base;
    char model[128];
} cpu_device;

/* ---- Memory ---------------------------------------------------------------------------------------- */

enum { ALIGNMENT = 256, WORTH_ASKING_BYTES = 64 << 20 };

/* Linux grants more than it has, and kills the process that then uses it. Memory that has not been written
 * yet shows in none of its figures, so we keep our own, for all devices together. */
static _Atomic int64_t allocated_bytes;

static wk_status allocate(wk_device *device, int64_t bytes, void **memory)
{
    int64_t available = device->info.memory_bytes - allocated_bytes;
    if (bytes >= WORTH_ASKING_BYTES) {
        const int64_t system = wk_machine_available_bytes();
        available = system < available ? system : available;
    }
    if (bytes > available)
        return wk_fail(WK_ERR_OUT_OF_MEMORY,
                       "cannot allocate %" PRId64 " bytes on the CPU: %" PRId64 " of its %" PRId64
                       " bytes of memory are available",
                       bytes, available, device->info.memory_bytes);

    void *block;
    if (posix_memalign(&block, ALIGNMENT, (size_t)bytes) != 0)
        return wk_fail(WK_ERR_OUT_OF_MEMORY,
                       "cannot allocate %" PRId64
                       " bytes on the CPU: the system gives the process no more memory",
                       bytes);
    allocated_bytes += (int64_t)malloc_usable_size(block);
    *memory = block;
    return WK_OK;
}

static void release(wk_device *device, void *memory)
{
    (void)device;
    allocated_bytes -= (int64_t)malloc_usable_size(memory);
    free(memory);
}

static wk_status allocate_in_stream(wk_device *device, int64_t bytes, wk_stream stream, void **memory)
{
    (void)stream;
    return allocate(device, bytes, memory);
}

static void release_in_stream(wk_device *device, void *memory, wk_stream stream)
{
    (void)stream;
    release(device, memory);
}

/* The CPU copies any memory as fast as any other. */
static wk_status classify(wk_device *device, const void *memory, int64_t bytes, wk_host_memory *kind)
{
    (void)device, (void)memory, (void)bytes;
    *kind = WK_HOST_PINNED;
    return WK_OK;
}

static wk_status copy(wk_device *device, void *to, const void *from, int64_t bytes, wk_stream stream)
{
    (void)device, (void)stream;
    memmove(to, from, (size_t)bytes);
    return WK_OK;
}

/* ---- Streams, which mean nothing here -------------------------------------------------------------- */

static wk_status stream_create(wk_device *device, wk_stream *stream)
{
    (void)device;
    *stream = NULL;
    return WK_OK;
}

static void stream_destroy(wk_device *device, wk_stream stream)
{
    (void)device, (void)stream;
}

static wk_status synchronize(wk_device *device, wk_stream stream)
{
    (void)device, (void)stream;
    return WK_OK;
}

static bool is_capturing(wk_device *device, wk_stream stream)
{
    (void)device, (void)stream;
    return false;
}

/* ---- Time ------------------------------------------------------------------------------------------ */

typedef struct {
    int64_t start, end;
} interval;

static wk_status timer_allocate(wk_device *device, void **timer)
{
    return allocate(device, sizeof(interval), timer);
}

static wk_status timer_start(wk_device *device, void *timer, wk_stream stream)
{
    (void)device, (void)stream;
    ((interval *)timer)->start = wk_nanoseconds();
    return WK_OK;
}

static wk_status timer_end(wk_device *device, void *timer, wk_stream stream)
{
    (void)device, (void)stream;
    ((interval *)timer)->end = wk_nanoseconds();
    return WK_OK;
}

static wk_status timer_await(wk_device *device, void *timer, wk_stream stream)
{
    (void)device, (void)timer, (void)stream;
    return WK_OK;
}

static wk_status timer_read(wk_device *device, void *timer, double *milliseconds)
{
    (void)device;
    const interval *timed = timer;
    *milliseconds = (double)(timed->end - timed->start) / 1e6;
    return WK_OK;
}

static wk_status time_calls(wk_device *device, wk_stream stream, wk_timed_call *call, void *context,
                            int calls, int rounds, double *microseconds)
{
    (void)device;
    WK_TRY(call(context, 0, stream));
    for (int round = 0; round < rounds; round++) {
        const int64_t start = wk_nanoseconds();
        for (int index = 0; index < calls; index++)
            WK_TRY(call(context, index, stream));
        microseconds[round] = (double)(wk_nanoseconds() - start) / 1e3 / calls;
    }
    return WK_OK;
}

/* ---- The device ------------------------------------------------------------------------------------ */

static wk_status adopt_thread(wk_device *device)
{
    (void)device;
    return WK_OK;
}

static void close_device(wk_device *device)
{
    wk_crew_release();
    free(device);
}

static const wk_backend backend = {
    .kind = WK_CPU,
    .close = close_device,
    .adopt_thread = adopt_thread,
    .allocate = allocate,
    .release = release,
    .allocate_in_stream = allocate_in_stream,
    .release_in_stream = release_in_stream,
    .allocate_pinned = allocate,
    .release_pinned = release,
    .classify = classify,
    .upload = copy,
    .download = copy,
    .start_upload = copy,
    .start_download = copy,
    .copy = copy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = synchronize,
    .is_capturing = is_capturing,
    .timer_create = timer_allocate,
    .timer_start = timer_start,
    .timer_end = timer_end,
    .timer_await = timer_await,
    .timer_read = timer_read,
    .timer_destroy = release,
    .time_calls = time_calls,
    .packed_filter_bytes = wk_cpu_packed_filter_bytes,
    .pack_filter = wk_cpu_pack_filter,
};

wk_status wk_cpu_open(wk_device **device)
{
    int32_t threads;
    WK_TRY(wk_count_threads(&threads));
    cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a device", sizeof *cpu);
    wk_machine_model(cpu->model, sizeof cpu->model);
    cpu->base.backend = &backend;
    cpu->base.info = (wk_device_info){.size = sizeof(wk_device_info),
                                      .name = "cpu",
                                      .model = cpu->model,
                                      .processors = threads,
                                      .memory_bytes = wk_machine_memory_bytes(),
                                      .cache_bytes = wk_machine_cache_bytes()};
    wk_crew_retain();
    *device = &cpu->base;
    return WK_OK;
}
