/* The CPU as a device: its memory is the host's, and all work is complete when the call returns. */
#include "cpu/cpu.h"

#include "core/status.h"
#include "cpu/machine.h"
#include "cpu/threads.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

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

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static wk_status timer_start(wk_device *device, void *timer, wk_stream stream)
{
    (void)device, (void)stream;
    *(int64_t *)timer = nanoseconds();
    return WK_OK;
}

static wk_status timer_stop(wk_device *device, void *timer, wk_stream stream, double *milliseconds)
{
    (void)device, (void)stream;
    *milliseconds = (double)(nanoseconds() - *(int64_t *)timer) / 1e6;
    return WK_OK;
}

static wk_status timer_allocate(wk_device *device, void **timer)
{
    WK_TRY(allocate(device, sizeof(int64_t), timer));
    return timer_start(device, *timer, NULL);
}

static wk_status time_calls(wk_device *device, wk_stream stream, wk_timed_call *call, void *context,
                            int calls, int rounds, double *microseconds)
{
    (void)device;
    WK_TRY(call(context, 0, stream));
    for (int round = 0; round < rounds; round++) {
        const int64_t start = nanoseconds();
        for (int index = 0; index < calls; index++)
            WK_TRY(call(context, index, stream));
        microseconds[round] = (double)(nanoseconds() - start) / 1e3 / calls;
    }
    return WK_OK;
}

/* ---- The device ------------------------------------------------------------------------------------ */

static void close_device(wk_device *device)
{
    free(device);
}

static const wk_backend backend = {
    .kind = WK_CPU,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .allocate_in_stream = allocate_in_stream,
    .release_in_stream = release_in_stream,
    .upload = copy,
    .download = copy,
    .copy = copy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = synchronize,
    .is_capturing = is_capturing,
    .timer_create = timer_allocate,
    .timer_start = timer_start,
    .timer_stop = timer_stop,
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
    *device = &cpu->base;
    return WK_OK;
}
