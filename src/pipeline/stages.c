/* What happens to one chunk. Only one stage waits for the device. The first and the last make no calls to the
 * driver, since they are the slowest if they copy pageable memory. */
#include "pipeline/pipeline.h"

#include "core/clock.h"
#include "core/status.h"

static int64_t bytes_of(const wk_passage *p, const wk_slot *slot, int array)
{
    return wk_array_bytes(&p->pipeline->arrays[array], slot->chunk.samples);
}

/* The host's end of the transfer. */
static void *bus_side(const wk_passage *p, const wk_slot *slot, int array)
{
    return p->lane->is_staged[array] ? slot->pinned[array] : slot->host[array];
}

static void find_on_host(const wk_passage *p, wk_slot *slot)
{
    for (int i = 0; i < p->pipeline->array_count; i++) {
        const wk_array *array = &p->pipeline->arrays[i];
        char *all = p->args->host[i];
        if (array->role == WK_ARRAY_WHOLE)
            slot->host[i] = all;
        else
            slot->host[i] = all ? all + slot->chunk.first * array->bytes : slot->pinned[i];
    }
}

/* If the callback failed in a call to the library, that call's message is the cause. */
static wk_status call(const char *name, wk_chunk_callback *callback, const wk_passage *p, const wk_slot *slot)
{
    wk_set_error("%s", "");
    const wk_status status = callback ? callback(p->args->context, &slot->chunk) : WK_OK;
    if (status == WK_OK)
        return WK_OK;
    const char *cause = wk_last_error();
    return wk_fail(status, "`%s` returned %d%s%s", name, (int)status, *cause ? ": " : "", cause);
}

/* The chunk's work in a stream follows its work in the one before. */
static wk_status begin(const wk_lane *lane, const wk_slot *slot, int stream)
{
    const wk_backend *backend = lane->device->backend;
    if (stream != WK_UPLOADING)
        WK_TRY(backend->timer_await(lane->device, slot->timer[stream - 1], lane->stream[stream]));
    return backend->timer_start(lane->device, slot->timer[stream], lane->stream[stream]);
}

static wk_status end(const wk_lane *lane, const wk_slot *slot, int stream)
{
    return lane->device->backend->timer_end(lane->device, slot->timer[stream], lane->stream[stream]);
}

/* Whole arrays go with a lane's first chunk, so that they do not queue behind later ones. */
static bool is_sent(const wk_passage *p, int index)
{
    const wk_array *array = &p->pipeline->arrays[index];
    if (array->role == WK_ARRAY_WHOLE)
        return p->lane->report.samples == 0 && array->bytes > 0 && p->args->host[index];
    return wk_array_goes_up(array);
}

static wk_status transfer(const wk_passage *p, const wk_slot *slot, int direction)
{
    wk_device *device = p->lane->device;
    wk_stream stream = p->lane->stream[direction];
    WK_TRY(begin(p->lane, slot, direction));
    for (int i = 0; i < p->pipeline->array_count; i++) {
        void *host = bus_side(p, slot, i);
        if (direction == WK_UPLOADING && is_sent(p, i))
            WK_TRY(device->backend->start_upload(device, slot->data[i], host, bytes_of(p, slot, i), stream));
        if (direction == WK_DOWNLOADING && wk_array_comes_down(&p->pipeline->arrays[i]))
            WK_TRY(
                device->backend->start_download(device, host, slot->data[i], bytes_of(p, slot, i), stream));
    }
    return end(p->lane, slot, direction);
}

wk_status wk_stage_fill(const wk_passage *p, wk_slot *slot)
{
    const int64_t start = wk_nanoseconds();
    find_on_host(p, slot);
    WK_TRY(call("before", p->args->before, p, slot));
    for (int i = 0; i < p->pipeline->array_count; i++)
        if (wk_array_goes_up(&p->pipeline->arrays[i]) && bus_side(p, slot, i) != slot->host[i])
            wk_copy_crew_copy(p->crew, slot->pinned[i], slot->host[i], bytes_of(p, slot, i));
    p->lane->report.before_ms += wk_milliseconds_since(start);
    return WK_OK;
}

wk_status wk_stage_send(const wk_passage *p, wk_slot *slot)
{
    WK_TRY(transfer(p, slot, WK_UPLOADING));
    p->lane->report.samples += slot->chunk.samples;
    return WK_OK;
}

wk_status wk_stage_compute(const wk_passage *p, wk_slot *slot)
{
    WK_TRY(begin(p->lane, slot, WK_COMPUTING));
    WK_TRY(call("compute", p->args->compute, p, slot));
    WK_TRY(end(p->lane, slot, WK_COMPUTING));
    return transfer(p, slot, WK_DOWNLOADING);
}

wk_status wk_stage_await(const wk_passage *p, wk_slot *slot)
{
    wk_device *device = p->lane->device;
    wk_pipeline_report *report = &p->lane->report;
    double *const sums[] = {&report->upload_ms, &report->compute_ms, &report->download_ms};
    for (int stream = WK_DOWNLOADING; stream >= WK_UPLOADING; stream--) {
        double milliseconds = 0;
        WK_TRY(device->backend->timer_read(device, slot->timer[stream], &milliseconds));
        *sums[stream] += milliseconds;
    }
    return WK_OK;
}

wk_status wk_stage_receive(const wk_passage *p, wk_slot *slot)
{
    const int64_t start = wk_nanoseconds();
    for (int i = 0; i < p->pipeline->array_count; i++)
        if (wk_array_comes_down(&p->pipeline->arrays[i]) && bus_side(p, slot, i) != slot->host[i])
            wk_copy_crew_copy(p->crew, slot->host[i], slot->pinned[i], bytes_of(p, slot, i));
    WK_TRY(call("after", p->args->after, p, slot));
    p->lane->report.after_ms += wk_milliseconds_since(start);
    return WK_OK;
}
