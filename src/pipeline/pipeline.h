/* A pipeline has a lane for each of its devices, and a lane has a ring of slots that each hold a chunk. */
#pragma once

#include "core/device.h"
#include "pipeline/copy_crew.h"

enum { WK_UPLOADING, WK_COMPUTING, WK_DOWNLOADING, WK_LANE_STREAMS };

typedef struct {
    wk_chunk chunk;
    /* These three have an entry for each array. The first slot owns the data of whole arrays. */
    void **data, **host;
    void **pinned;                /* NULL until a run needs it */
    void *timer[WK_LANE_STREAMS]; /* the next stream waits for its end */
} wk_slot;

typedef struct {
    wk_device *device;
    wk_stream stream[WK_LANE_STREAMS];
    int depth;
    wk_slot *slots;
    bool *is_staged; /* for each array: whether this run's chunks pass through the slots' pinned memory */
    wk_pipeline_report report;
} wk_lane;

struct wk_pipeline {
    int lane_count, array_count;
    wk_lane *lanes;
    wk_array *arrays;
    int64_t chunk_samples;
    _Atomic bool is_running;
};

static inline bool wk_array_goes_up(const wk_array *array)
{
    return array->bytes > 0 && (array->role == WK_ARRAY_INPUT || array->role == WK_ARRAY_IN_PLACE);
}

static inline bool wk_array_comes_down(const wk_array *array)
{
    return array->bytes > 0 && (array->role == WK_ARRAY_OUTPUT || array->role == WK_ARRAY_IN_PLACE);
}

static inline int64_t wk_array_bytes(const wk_array *array, int64_t samples)
{
    return array->bytes * (array->role == WK_ARRAY_WHOLE ? 1 : samples);
}

/* The functions below take arguments that have been checked. */

/* ---- lanes.c ---- */

wk_status wk_pipeline_build(const wk_pipeline_desc *desc, wk_pipeline **pipeline);

/* Decides which arrays are staged, and pins memory for them in the lane's first `slots` slots. */
wk_status wk_lane_prepare(const wk_pipeline *pipeline, wk_lane *lane, const wk_pipeline_args *args,
                          int slots);

/* ---- stages.c ---- */

typedef struct {
    const wk_pipeline *pipeline;
    const wk_pipeline_args *args;
    wk_copy_crew *crew;
    wk_lane *lane;
} wk_passage;

/* A chunk goes through these in turn. Each has a thread of its own, and its own fields of the lane's report.
 */
typedef wk_status wk_stage(const wk_passage *passage, wk_slot *slot);
wk_stage wk_stage_fill, wk_stage_send, wk_stage_compute, wk_stage_await, wk_stage_receive;

/* ---- schedule.c ---- */

wk_status wk_pipeline_execute(wk_pipeline *pipeline, const wk_pipeline_args *args);
