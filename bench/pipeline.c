/* A pipeline's time over that of its slowest stage: as the stages took in the same run, and as they take
 * alone on the whole batch. The bus may be slower when it carries both ways, so that is timed too. The result
 * must have the bits of one call. Prints a name and a number a line, for `python3 -m bench`.
 *      warpknit_pipeline_bench [DEVICE], where naming one makes it a tiny rehearsal. */
#include <warpknit.h>

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 5 };
enum { X, Y, W, WORKSPACE, ARRAYS };

#define STREAM_OF_THREAD ((wk_stream)2) /* CU_STREAM_PER_THREAD */

/* In f16, with y shaped like x. */
typedef struct {
    const char *name;
    int64_t side, channels, taps;
    bool is_pinned;
} scenario;

/* On Hopper with PCIe 5 the second's three stages should take about equally long. */
static const scenario scenarios[] = {
    {"transfers", 56, 64, 3, true},
    {"balanced", 28, 256, 7, true},
    {"kernel", 28, 512, 7, true},
    {"pageable", 56, 64, 3, false},
};

/* Pinning takes seconds, so the scenarios share their memory. */
typedef struct {
    int64_t batch_bytes;
    void *x[2], *y[2]; /* pageable, and pinned */
    void *expected;
} host_memory;

typedef struct {
    wk_device *device;
    scenario shape;
    int64_t samples;
    wk_array arrays[ARRAYS];
    void *host[ARRAYS];
    wk_plan *plan;
} trial;

static void give_up(const char *why)
{
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static void check(wk_status status)
{
    if (status != WK_OK)
        give_up(wk_last_error());
}

static int64_t bytes_of(const trial *t, int array)
{
    return t->arrays[array].bytes * (t->arrays[array].role == WK_ARRAY_WHOLE ? 1 : t->samples);
}

static void *allocate(wk_device *device, int64_t bytes, bool is_pinned)
{
    void *memory = is_pinned ? NULL : malloc((size_t)bytes);
    if (is_pinned)
        check(wk_allocate_pinned(device, bytes, &memory));
    if (!memory)
        give_up("the host is out of memory");
    return memory;
}

static void *randomised(void *memory, int64_t bytes)
{
    uint16_t *values = memory;
    uint32_t state = (uint32_t)bytes;
    for (int64_t i = 0; i < bytes / 2; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (uint16_t)(state >> 16 & 0x87ff) | 0x3000; /* either sign, from 1/8 to 1/2 */
    }
    return memory;
}

static void plan_for(trial *t, int64_t samples)
{
    const scenario *s = &t->shape;
    const wk_tensor image =
        wk_tensor_channels_last(WK_F16, 4, (int64_t[]){samples, s->channels, s->side, s->side});
    const wk_tensor filter =
        wk_tensor_channels_last(WK_F16, 4, (int64_t[]){s->channels, s->channels, s->taps, s->taps});
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    desc.x = desc.y = &image;
    desc.w = &filter;
    desc.pad_before[0] = desc.pad_before[1] = desc.pad_after[0] = desc.pad_after[1] = s->taps / 2;
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    options.batch_invariant = true;
    wk_plan_info info = WK_PLAN_INFO_INIT;
    wk_plan_destroy(t->plan);
    check(wk_conv_plan(t->device, &desc, &options, &t->plan));
    check(wk_plan_get_info(t->plan, &info));
    t->arrays[WORKSPACE].bytes = info.workspace_bytes;
}

static wk_status convolve(const trial *t, void *const *data, wk_stream stream)
{
    const wk_conv_args args = {sizeof args, .x = data[X], .w = data[W], .y = data[Y]};
    return wk_conv_run(t->plan, &args, data[WORKSPACE], stream);
}

static wk_status compute(void *context, const wk_chunk *chunk)
{
    return convolve(context, chunk->data, chunk->stream);
}

static wk_status run_stage(const trial *t, void *const *data, int stage)
{
    if (stage == 0)
        return wk_upload(t->device, data[X], t->host[X], bytes_of(t, X), NULL);
    return stage == 1 ? convolve(t, data, NULL)
                      : wk_download(t->device, t->host[Y], data[Y], bytes_of(t, Y), NULL);
}

/* Leaves one call's result on the host. The first round warms up. */
static double slowest_alone_ms(trial *t)
{
    plan_for(t, t->samples);
    void *data[ARRAYS];
    wk_timer *timer = NULL;
    for (int i = 0; i < ARRAYS; i++)
        check(wk_allocate(t->device, bytes_of(t, i), &data[i]));
    check(wk_upload(t->device, data[W], t->host[W], bytes_of(t, W), NULL));
    check(wk_timer_create(t->device, &timer));
    double milliseconds[3];
    for (int turn = 0; turn < 2 * 3; turn++) {
        check(wk_timer_start(timer, NULL));
        check(run_stage(t, data, turn % 3));
        check(wk_timer_stop(timer, NULL, &milliseconds[turn % 3]));
    }
    wk_timer_destroy(timer);
    for (int i = 0; i < ARRAYS; i++)
        wk_free(t->device, data[i]);
    return fmax(fmax(milliseconds[0], milliseconds[1]), milliseconds[2]);
}

typedef struct {
    wk_device *device;
    void *to, *from;
    int64_t bytes;
} transfer;

static void *upload(void *argument)
{
    const transfer *up = argument;
    check(wk_upload(up->device, up->to, up->from, up->bytes, STREAM_OF_THREAD));
    return NULL;
}

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

/* One plain upload and one plain download at once: the best that the bus can do for a pipeline. */
static double both_ways_ms(wk_device *device, const host_memory *host)
{
    transfer up = {device, NULL, host->x[true], host->batch_bytes};
    void *from = NULL;
    check(wk_allocate(device, up.bytes, &up.to));
    check(wk_allocate(device, up.bytes, &from));
    double least = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        const double start = now_ms();
        pthread_t uploader;
        if (pthread_create(&uploader, NULL, upload, &up) != 0)
            give_up("the system refuses a thread");
        check(wk_download(device, host->y[true], from, up.bytes, STREAM_OF_THREAD));
        pthread_join(uploader, NULL);
        least = fmin(least, now_ms() - start);
    }
    wk_free(device, up.to);
    wk_free(device, from);
    return least;
}

static int by_elapsed(const void *a, const void *b)
{
    const wk_pipeline_report *first = a, *second = b;
    return (first->elapsed_ms > second->elapsed_ms) - (first->elapsed_ms < second->elapsed_ms);
}

/* The run with the median time. */
static wk_pipeline_report run_pipeline(trial *t)
{
    wk_pipeline_desc desc = WK_PIPELINE_DESC_INIT;
    desc.devices = &t->device;
    desc.device_count = 1;
    desc.arrays = t->arrays;
    desc.array_count = ARRAYS;
    wk_pipeline *pipeline = NULL;
    check(wk_pipeline_suggest_chunk(&desc, t->samples, &desc.chunk_samples));
    plan_for(t, desc.chunk_samples);
    check(wk_pipeline_create(&desc, &pipeline));

    const wk_pipeline_args args = {sizeof args, t->samples, t->host, NULL, compute, NULL, t};
    wk_pipeline_report reports[ROUNDS];
    check(wk_pipeline_run(pipeline, &args));
    for (int round = 0; round < ROUNDS; round++) {
        reports[round] = (wk_pipeline_report)WK_PIPELINE_REPORT_INIT;
        check(wk_pipeline_run(pipeline, &args));
        check(wk_pipeline_get_report(pipeline, 0, &reports[round]));
    }
    wk_pipeline_destroy(pipeline);
    qsort(reports, ROUNDS, sizeof *reports, by_elapsed);
    return reports[ROUNDS / 2];
}

static void print_figures(const char *name, const wk_pipeline_report *report, double alone_ms)
{
    const char *const stages[] = {"before", "upload", "compute", "download", "after"};
    const double times[] = {report->before_ms, report->upload_ms, report->compute_ms, report->download_ms,
                            report->after_ms};
    double slowest = 0;
    for (size_t i = 0; i < sizeof times / sizeof *times; i++) {
        printf("pipeline_%s_%s_ms %.4g\n", name, stages[i], times[i]);
        slowest = fmax(slowest, times[i]);
    }
    printf("pipeline_%s_ms %.4g\n", name, report->elapsed_ms);
    printf("pipeline_%s_over_slowest %.4g\n", name, report->elapsed_ms / slowest);
    printf("pipeline_%s_over_slowest_alone %.4g\n", name, report->elapsed_ms / alone_ms);
    fflush(stdout);
}

static void measure(wk_device *device, scenario shape, const host_memory *host)
{
    const int64_t sample_bytes = 2 * shape.side * shape.side * shape.channels;
    trial t = {
        device, shape, host->batch_bytes / sample_bytes,
        .arrays = {[X] = {WK_ARRAY_INPUT, sample_bytes},
                   [Y] = {WK_ARRAY_OUTPUT, sample_bytes},
                   [W] = {WK_ARRAY_WHOLE, 2 * shape.channels * shape.channels * shape.taps * shape.taps},
                   [WORKSPACE] = {WK_ARRAY_WHOLE, 0}}};
    t.host[X] = host->x[shape.is_pinned];
    t.host[Y] = host->y[shape.is_pinned];
    t.host[W] = randomised(allocate(device, bytes_of(&t, W), true), bytes_of(&t, W));
    const double alone_ms = slowest_alone_ms(&t);
    memcpy(host->expected, t.host[Y], (size_t)bytes_of(&t, Y));
    memset(t.host[Y], 0xFF, (size_t)bytes_of(&t, Y));
    const wk_pipeline_report report = run_pipeline(&t);
    if (memcmp(t.host[Y], host->expected, (size_t)bytes_of(&t, Y)) != 0)
        give_up("the pipeline's result differs from one call's");
    print_figures(shape.name, &report, alone_ms);
    wk_free_pinned(device, t.host[W]);
    wk_plan_destroy(t.plan);
}

int main(int argc, char **argv)
{
    const bool rehearses = argc > 1;
    wk_device *device = NULL;
    check(wk_device_open(rehearses ? argv[1] : "cuda", &device));
    const int64_t bytes = rehearses ? 4 << 10 : 1 << 30;
    const host_memory host = {
        bytes,
        {randomised(allocate(device, bytes, false), bytes), allocate(device, bytes, true)},
        {allocate(device, bytes, false), allocate(device, bytes, true)},
        allocate(device, bytes, false)};
    memcpy(host.x[true], host.x[false], (size_t)bytes);
    printf("pipeline_both_ways_ms %.4g\n", both_ways_ms(device, &host));
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        const scenario tiny = {scenarios[i].name, 4, 16, 1, scenarios[i].is_pinned};
        measure(device, rehearses ? tiny : scenarios[i], &host);
    }
    free(host.x[false]);
    free(host.y[false]);
    free(host.expected);
    wk_free_pinned(device, host.x[true]);
    wk_free_pinned(device, host.y[true]);
    wk_device_close(device);
}
