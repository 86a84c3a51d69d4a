/* The streams and the memory of a pipeline. */
#include "pipeline/pipeline.h"

#include "core/status.h"

#include <stdlib.h>
#include <string.h>

static wk_status no_host_memory(void)
{
    return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a pipeline");
}

static bool owns_data(const wk_lane *lane, const wk_slot *slot, const wk_array *array)
{
    return array->role != WK_ARRAY_WHOLE || slot == lane->slots;
}

static wk_status build_slot(const wk_pipeline *pipeline, const wk_lane *lane, wk_slot *slot)
{
    const size_t arrays = (size_t)pipeline->array_count;
    slot->data = (void **)calloc(3 * arrays, sizeof(void *));
    if (!slot->data)
        return no_host_memory();
    slot->host = slot->data + arrays;
    slot->pinned = slot->host + arrays;
    slot->chunk = (wk_chunk){.device = lane->device,
                             .device_index = (int32_t)(lane - pipeline->lanes),
                             .stream = lane->stream[WK_COMPUTING],
                             .data = slot->data,
                             .host = slot->host};
    for (size_t i = 0; i < arrays; i++) {
        const wk_array *array = &pipeline->arrays[i];
        if (owns_data(lane, slot, array))
            WK_TRY(wk_allocate(lane->device, wk_array_bytes(array, pipeline->chunk_samples), &slot->data[i]));
        else
            slot->data[i] = lane->slots->data[i];
    }
    for (int i = 0; i < WK_LANE_STREAMS; i++)
        WK_TRY(lane->device->backend->timer_create(lane->device, &slot->timer[i]));
    return WK_OK;
}

static void destroy_slot(const wk_pipeline *pipeline, const wk_lane *lane, wk_slot *slot)
{
    for (int i = 0; slot->data && i < pipeline->array_count; i++) {
        if (owns_data(lane, slot, &pipeline->arrays[i]))
            wk_free(lane->device, slot->data[i]);
        wk_free_pinned(lane->device, slot->pinned[i]);
    }
    for (int i = 0; i < WK_LANE_STREAMS; i++)
        if (slot->timer[i])
            lane->device->backend->timer_destroy(lane->device, slot->timer[i]);
    free((void *)slot->data);
}

static wk_status build_lane(const wk_pipeline *pipeline, wk_lane *lane, wk_device *device, int depth)
{
    *lane = (wk_lane){.device = device, .report = WK_PIPELINE_REPORT_INIT};
    lane->slots = calloc((size_t)depth, sizeof *lane->slots);
    lane->is_staged = calloc((size_t)pipeline->array_count, sizeof *lane->is_staged);
    if (!lane->slots || !lane->is_staged)
        return no_host_memory();
    lane->depth = depth;
    for (int i = 0; i < WK_LANE_STREAMS; i++)
        WK_TRY(device->backend->stream_create(device, &lane->stream[i]));
    for (int i = 0; i < depth; i++)
        WK_TRY(build_slot(pipeline, lane, &lane->slots[i]));
    return WK_OK;
}

static void destroy_lane(const wk_pipeline *pipeline, wk_lane *lane)
{
    for (int i = 0; i < lane->depth; i++)
        destroy_slot(pipeline, lane, &lane->slots[i]);
    for (int i = 0; i < WK_LANE_STREAMS; i++)
        if (lane->stream[i])
            lane->device->backend->stream_destroy(lane->device, lane->stream[i]);
    free(lane->slots);
    free(lane->is_staged);
}

/* Beside a GPU the CPU takes one chunk at a time, or the GPU would end up waiting for its backlog. */
static int depth_for(const wk_pipeline_desc *desc, const wk_device *device)
{
    for (int i = 0; i < desc->device_count; i++)
        if (desc->devices[i]->info.is_gpu && !device->info.is_gpu)
            return 1;
    return desc->depth;
}

static wk_status build_lanes(wk_pipeline *pipeline, const wk_pipeline_desc *desc)
{
    pipeline->lanes = calloc((size_t)desc->device_count, sizeof *pipeline->lanes);
    pipeline->arrays = calloc((size_t)desc->array_count, sizeof *pipeline->arrays);
    if (!pipeline->lanes || !pipeline->arrays)
        return no_host_memory();
    memcpy(pipeline->arrays, desc->arrays, (size_t)desc->array_count * sizeof *desc->arrays);
    pipeline->lane_count = desc->device_count;
    pipeline->array_count = desc->array_count;
    pipeline->chunk_samples = desc->chunk_samples;
    for (int i = 0; i < desc->device_count; i++)
        WK_TRY(
            build_lane(pipeline, &pipeline->lanes[i], desc->devices[i], depth_for(desc, desc->devices[i])));
    return WK_OK;
}

wk_status wk_pipeline_build(const wk_pipeline_desc *desc, wk_pipeline **pipeline)
{
    wk_pipeline *built = calloc(1, sizeof *built);
    const wk_status status = built ? build_lanes(built, desc) : no_host_memory();
    if (status == WK_OK)
        *pipeline = built;
    else
        wk_pipeline_destroy(built);
    return status;
}

void wk_pipeline_destroy(wk_pipeline *pipeline)
{
    if (!pipeline)
        return;
    for (int i = 0; i < pipeline->lane_count; i++)
        destroy_lane(pipeline, &pipeline->lanes[i]);
    free(pipeline->lanes);
    free(pipeline->arrays);
    free(pipeline);
}

wk_status wk_lane_prepare(const wk_pipeline *pipeline, wk_lane *lane, const wk_pipeline_args *args, int slots)
{
    for (int i = 0; i < pipeline->array_count; i++) {
        const wk_array *array = &pipeline->arrays[i];
        const bool is_cut = array->role != WK_ARRAY_WHOLE && array->bytes > 0;
        wk_host_memory kind = WK_HOST_PAGEABLE;
        if (args->host[i] && array->bytes > 0)
            WK_TRY(lane->device->backend->classify(lane->device, args->host[i],
                                                   wk_array_bytes(array, args->samples), &kind));
        if (kind == WK_NOT_HOST)
            return wk_fail(WK_ERR_INVALID, "host[%d] is at %p, in a GPU's memory; it must be the host's", i,
                           args->host[i]);
        lane->is_staged[i] = is_cut && kind == WK_HOST_PAGEABLE;
        for (wk_slot *slot = lane->slots; lane->is_staged[i] && slot < lane->slots + slots; slot++)
            if (!slot->pinned[i])
                WK_TRY(wk_allocate_pinned(lane->device, wk_array_bytes(array, pipeline->chunk_samples),
                                          &slot->pinned[i]));
    }
    return WK_OK;
}
