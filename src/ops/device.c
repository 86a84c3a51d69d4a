/* The entry points for devices, memory and timers: checks the arguments and calls the back end. */
#include "core/files.h"
#include "core/status.h"
#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "plan/bundle.h"
#include "plan/plan_cache.h"
#include "plan/records.h"
#include "plan/reuse.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct wk_timer {
    wk_device *device;
    void *handle;
    bool started;
};

static wk_status open_by_name(const char *name, wk_device **device)
{
    static const char prefix[] = "cuda:";
    if (strcmp(name, "cpu") == 0 || (strcmp(name, "auto") == 0 && wk_cuda_device_count() == 0))
        return wk_cpu_open(device);
    if (strcmp(name, "cuda") == 0 || strcmp(name, "auto") == 0)
        return wk_cuda_open(0, device);
    if (strncmp(name, prefix, strlen(prefix)) == 0) {
        const char *digits = name + strlen(prefix);
        const long ordinal = strtol(digits, NULL, 10);
        if (digits[0] && strspn(digits, "0123456789") == strlen(digits) && ordinal <= INT_MAX)
            return wk_cuda_open((int)ordinal, device);
    }
    return wk_fail(WK_ERR_INVALID, "the device is \"%s\"; it must be auto, cpu, cuda or cuda:N", name);
}

static wk_status load_named_bundle(wk_device *device)
{
    const char *path = wk_environment("WARPKNIT_BUNDLE");
    const wk_status status = path ? wk_bundle_load(device, path) : WK_OK;
    return status == WK_OK ? WK_OK : wk_fail(status, "WARPKNIT_BUNDLE: %s", wk_last_error());
}

static wk_status finish_opening(wk_device *opened, wk_device **device)
{
    wk_status status = wk_plan_cache_create(opened);
    if (status == WK_OK)
        status = load_named_bundle(opened);
    if (status == WK_OK)
        *device = opened;
    else
        wk_device_close(opened);
    return status;
}

wk_status wk_device_open(const char *name, wk_device **device)
{
    wk_device *opened = NULL;
    WK_TRY(wk_check_given("name", name));
    WK_TRY(wk_check_given("device", device));
    WK_TRY(open_by_name(name, &opened));
    return finish_opening(opened, device);
}

wk_status wk_device_open_context(void *context, wk_device **device)
{
    wk_device *opened = NULL;
    WK_TRY(wk_check_given("context", context));
    WK_TRY(wk_check_given("device", device));
    WK_TRY(wk_cuda_open_context(context, &opened));
    return finish_opening(opened, device);
}

void wk_device_close(wk_device *device)
{
    if (!device)
        return;
    wk_plan_cache_destroy(device);
    wk_reuse_forget_all(device);
    wk_records_forget_held(device);
    wk_bundle_forget_all(device);
    device->backend->close(device);
}

wk_status wk_device_get_info(const wk_device *device, wk_device_info *info)
{
    WK_TRY(wk_check_given("device", device));
    wk_device_info known = device->info;
    known.size = sizeof known;
    return wk_write_struct("info", info, &known);
}

wk_status wk_system_get_info(wk_system_info *info)
{
    wk_system_info known = WK_SYSTEM_INFO_INIT;
    wk_cuda_describe_system(&known);
    known.tuning_file = wk_records_path();
    return wk_write_struct("info", info, &known);
}

static wk_status check_bytes(const wk_device *device, int64_t bytes)
{
    WK_TRY(wk_check_given("device", device));
    return bytes >= 0 ? WK_OK
                      : wk_fail(WK_ERR_INVALID, "bytes is %" PRId64 "; it must not be negative", bytes);
}

static wk_status allocate_with(wk_allocator *allocate, wk_device *device, int64_t bytes, void **memory)
{
    void *allocated = NULL;
    WK_TRY(wk_check_given("memory", memory));
    if (bytes > 0)
        WK_TRY(allocate(device, bytes, &allocated));
    *memory = allocated;
    return WK_OK;
}

wk_status wk_allocate(wk_device *device, int64_t bytes, void **memory)
{
    WK_TRY(check_bytes(device, bytes));
    return allocate_with(device->backend->allocate, device, bytes, memory);
}

void wk_free(wk_device *device, void *memory)
{
    if (device && memory)
        device->backend->release(device, memory);
}

wk_status wk_allocate_pinned(wk_device *device, int64_t bytes, void **memory)
{
    WK_TRY(check_bytes(device, bytes));
    return allocate_with(device->backend->allocate_pinned, device, bytes, memory);
}

void wk_free_pinned(wk_device *device, void *memory)
{
    if (device && memory)
        device->backend->release_pinned(device, memory);
}

static wk_status check_copy(const wk_device *device, const void *to, const void *from, int64_t bytes)
{
    WK_TRY(check_bytes(device, bytes));
    if (bytes == 0)
        return WK_OK;
    WK_TRY(wk_check_given("the copy's destination", to));
    return wk_check_given("the copy's source", from);
}

wk_status wk_upload(wk_device *device, void *to, const void *from_host, int64_t bytes, wk_stream stream)
{
    WK_TRY(check_copy(device, to, from_host, bytes));
    return bytes > 0 ? device->backend->upload(device, to, from_host, bytes, stream) : WK_OK;
}

wk_status wk_download(wk_device *device, void *to_host, const void *from, int64_t bytes, wk_stream stream)
{
    WK_TRY(check_copy(device, to_host, from, bytes));
    return bytes > 0 ? device->backend->download(device, to_host, from, bytes, stream) : WK_OK;
}

wk_status wk_synchronize(wk_device *device, wk_stream stream)
{
    WK_TRY(wk_check_given("device", device));
    return device->backend->synchronize(device, stream);
}

wk_status wk_timer_create(wk_device *device, wk_timer **timer)
{
    WK_TRY(wk_check_given("device", device));
    WK_TRY(wk_check_given("timer", timer));
    wk_timer *made = calloc(1, sizeof *made);
    if (!made)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a timer");
    made->device = device;
    const wk_status status = device->backend->timer_create(device, &made->handle);
    if (status == WK_OK)
        *timer = made;
    else
        free(made);
    return status;
}

wk_status wk_timer_start(wk_timer *timer, wk_stream stream)
{
    WK_TRY(wk_check_given("timer", timer));
    WK_TRY(timer->device->backend->timer_start(timer->device, timer->handle, stream));
    timer->started = true;
    return WK_OK;
}

wk_status wk_timer_stop(wk_timer *timer, wk_stream stream, double *milliseconds)
{
    WK_TRY(wk_check_given("timer", timer));
    WK_TRY(wk_check_given("milliseconds", milliseconds));
    if (!timer->started)
        return wk_fail(WK_ERR_INVALID, "the timer was never started");
    WK_TRY(timer->device->backend->timer_end(timer->device, timer->handle, stream));
    return timer->device->backend->timer_read(timer->device, timer->handle, milliseconds);
}

void wk_timer_destroy(wk_timer *timer)
{
    if (!timer)
        return;
    timer->device->backend->timer_destroy(timer->device, timer->handle);
    free(timer);
}
