/* The threads of a run: which chunk goes to which slot, when a stage may take it, and how a failure stops
 * all. */
#include "pipeline/pipeline.h"

#include "core/arithmetic.h"
#include "core/clock.h"
#include "core/status.h"
#include "cpu/threads.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { STAGES = 5, COPIERS_FOR_A_BUS = 16 };

static wk_stage *const stages[STAGES] = {wk_stage_fill, wk_stage_send, wk_stage_compute, wk_stage_await,
                                         wk_stage_receive};

typedef struct schedule schedule;
typedef struct traffic traffic;

typedef struct {
    traffic *lane;
    int stage;
    bool is_started;
    pthread_t thread;
} worker;

/* A lane during a run. Its nth chunk is in slot n % depth. */
struct traffic {
    schedule *run;
    wk_passage passage;
    int64_t reached[STAGES + 1]; /* how many chunks have come to each stage, and out of the last */
    pthread_cond_t changed;
    worker workers[STAGES];
};

/* The lock covers all that changes here and in the traffic. */
struct schedule {
    wk_pipeline *pipeline;
    const wk_pipeline_args *args;
    traffic *lanes;
    wk_copy_crew crew;
    pthread_mutex_t lock;
    int64_t dealt_samples;
    wk_status status; /* of the first failure */
    char message[WK_MESSAGE_BYTES];
};

static wk_slot *slot_of(const traffic *lane, int64_t number)
{
    return &lane->passage.lane->slots[number % lane->passage.lane->depth];
}

/* Gives the lane the next chunk, if it has room and there is one. */
static bool deal(traffic *lane)
{
    schedule *run = lane->run;
    const int64_t left = run->args->samples - run->dealt_samples;
    if (left == 0 || lane->reached[0] - lane->reached[STAGES] == lane->passage.lane->depth)
        return false;
    wk_chunk *chunk = &slot_of(lane, lane->reached[0]++)->chunk;
    chunk->first = run->dealt_samples;
    chunk->samples = wk_min(left, run->pipeline->chunk_samples);
    run->dealt_samples += chunk->samples;
    return true;
}

/* Takes this thread's message, unless another failure came first. `chunk` may be NULL. */
static void stop(const traffic *lane, const wk_chunk *chunk, wk_status status)
{
    schedule *run = lane->run;
    char place[80] = "";
    if (chunk)
        (void)snprintf(place, sizeof place, ", samples %" PRId64 " to %" PRId64, chunk->first,
                       chunk->first + chunk->samples - 1);
    pthread_mutex_lock(&run->lock);
    if (run->status == WK_OK) {
        run->status = status;
        (void)snprintf(run->message, sizeof run->message, "%s%s: %s", lane->passage.lane->device->info.name,
                       place, wk_last_error());
    }
    for (int i = 0; i < run->pipeline->lane_count; i++)
        pthread_cond_broadcast(&run->lanes[i].changed);
    pthread_mutex_unlock(&run->lock);
}

/* NULL when the stage has no more to do. */
static wk_slot *await_slot(traffic *lane, int stage)
{
    schedule *run = lane->run;
    pthread_mutex_lock(&run->lock);
    const int64_t done = lane->reached[stage + 1];
    while (run->status == WK_OK && lane->reached[stage] == done &&
           (done < lane->reached[0] || run->dealt_samples < run->args->samples))
        pthread_cond_wait(&lane->changed, &run->lock);
    wk_slot *slot = run->status == WK_OK && lane->reached[stage] > done ? slot_of(lane, done) : NULL;
    pthread_mutex_unlock(&run->lock);
    return slot;
}

static void pass_on(traffic *lane, int stage)
{
    pthread_mutex_lock(&lane->run->lock);
    lane->reached[stage + 1]++;
    deal(lane);
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->run->lock);
}

static void *work(void *argument)
{
    const worker *self = argument;
    traffic *lane = self->lane;
    wk_device *device = lane->passage.lane->device;
    wk_status status = device->backend->adopt_thread(device);
    wk_slot *slot = NULL;
    while (status == WK_OK && (slot = await_slot(lane, self->stage))) {
        status = stages[self->stage](&lane->passage, slot);
        if (status == WK_OK)
            pass_on(lane, self->stage);
    }
    if (status != WK_OK)
        stop(lane, slot ? &slot->chunk : NULL, status);
    return NULL;
}

/* The first chunks go round the lanes, so that a short batch is shared too. */
static wk_status prepare(schedule *run)
{
    wk_pipeline *pipeline = run->pipeline;
    for (int i = 0; i < pipeline->lane_count; i++) {
        pipeline->lanes[i].report = (wk_pipeline_report)WK_PIPELINE_REPORT_INIT;
        run->lanes[i] = (traffic){.run = run,
                                  .passage = {pipeline, run->args, &run->crew, &pipeline->lanes[i]},
                                  .changed = PTHREAD_COND_INITIALIZER};
    }
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        for (int i = 0; i < pipeline->lane_count; i++)
            goes_on |= deal(&run->lanes[i]);
    }
    for (int i = 0; i < pipeline->lane_count && run->lanes[i].reached[0] > 0; i++)
        WK_TRY(wk_lane_prepare(pipeline, &pipeline->lanes[i], run->args, (int)run->lanes[i].reached[0]));
    return WK_OK;
}

static bool has_large_copies(const schedule *run, const wk_lane *lane)
{
    for (int i = 0; i < run->pipeline->array_count; i++)
        if (lane->is_staged[i] && run->args->host[i] &&
            run->pipeline->arrays[i].bytes * run->pipeline->chunk_samples > WK_COPY_PIECE_BYTES)
            return true;
    return false;
}

/* The two stages that ask for copies take part in them. A quarter of the cores stay free for the other stages
 * and the driver, whose threads would otherwise displace a copier that a chunk is waiting for. */
static wk_status count_helpers(const schedule *run, int *helpers)
{
    int32_t threads = 0;
    int64_t buses = 0;
    WK_TRY(wk_count_threads(&threads));
    for (int i = 0; i < run->pipeline->lane_count; i++)
        buses += run->lanes[i].reached[0] > 0 && has_large_copies(run, &run->pipeline->lanes[i]);
    *helpers = (int)(wk_min(threads - threads / 4, buses * COPIERS_FOR_A_BUS) - 2 * buses);
    return WK_OK;
}

static void start_workers(traffic *lane)
{
    for (int stage = 0; stage < STAGES; stage++) {
        worker *one = &lane->workers[stage];
        *one = (worker){.lane = lane, .stage = stage};
        one->is_started = pthread_create(&one->thread, NULL, work, one) == 0;
        if (!one->is_started)
            stop(lane, NULL, wk_fail(WK_ERR_DEVICE, "the system refuses a thread for the pipeline"));
    }
}

static wk_status run_lanes(schedule *run)
{
    const wk_pipeline *pipeline = run->pipeline;
    int helpers = 0;
    WK_TRY(prepare(run));
    WK_TRY(count_helpers(run, &helpers));
    for (int i = 0; i < pipeline->lane_count; i++)
        start_workers(&run->lanes[i]);
    wk_copy_crew_start(&run->crew, helpers); /* so many threads take as long as several chunks */
    for (int i = 0; i < pipeline->lane_count; i++)
        for (const worker *one = run->lanes[i].workers; one < run->lanes[i].workers + STAGES; one++)
            if (one->is_started)
                pthread_join(one->thread, NULL);
    wk_copy_crew_stop(&run->crew);
    if (run->status == WK_OK)
        return WK_OK;

    /* The streams may still hold copies of the caller's memory. */
    for (const wk_lane *lane = pipeline->lanes; lane < pipeline->lanes + pipeline->lane_count; lane++)
        for (int stream = 0; stream < WK_LANE_STREAMS; stream++)
            (void)wk_synchronize(lane->device, lane->stream[stream]);
    return wk_fail(run->status, "%s", run->message);
}

wk_status wk_pipeline_execute(wk_pipeline *pipeline, const wk_pipeline_args *args)
{
    const int64_t start = wk_nanoseconds();
    schedule run = {
        .pipeline = pipeline, .args = args, .crew = WK_COPY_CREW_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};
    run.lanes = calloc((size_t)pipeline->lane_count, sizeof *run.lanes);
    if (!run.lanes)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a pipeline's run");
    const wk_status status = run_lanes(&run);
    free(run.lanes);
    const double elapsed_ms = wk_milliseconds_since(start);
    for (int i = 0; i < pipeline->lane_count; i++)
        pipeline->lanes[i].report.elapsed_ms = elapsed_ms;
    return status;
}
