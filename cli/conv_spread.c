/* conv --devices. To job.c this is a job on the CPU, whose launch is a run of a pipeline. Each device has a
 * job of its own for one chunk, with the layer's usual methods. */
#include "conv.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

/* The pipeline's arrays are the job's inputs and then these. */
enum { RESULT = JOB_MAX_INPUTS, WORKSPACE, ARRAYS };

typedef struct {
    session session;
    job job;
} lane;

typedef struct {
    const conv_layer *layer;
    const job_methods *methods; /* the layer's */
    const flag_value *chunk_flag;
    conv_layer chunk;
    int lane_count;
    lane *lanes;
    wk_plan *lent; /* the plan that stands for all in the report, and that job.c destroys */
    wk_pipeline *pipeline;
    bool has_run;
    pthread_mutex_t progress_lock;
    int64_t finished_samples;
} spread;

static spread *spread_of(const job *j)
{
    return (spread *)j->operation;
}

static int64_t batch_of(const conv_layer *layer)
{
    return layer->x.shape[0];
}

static void tell_times(const spread *s, int index)
{
    wk_pipeline_report times = WK_PIPELINE_REPORT_INIT;
    wk_device_info info = WK_DEVICE_INFO_INIT;
    if (wk_pipeline_get_report(s->pipeline, index, &times) == WK_OK &&
        wk_device_get_info(s->lanes[index].session.device, &info) == WK_OK)
        say("pipeline",
            "%s took %" PRId64 " samples in chunks of %" PRId64
            ": upload %.3g ms, kernel %.3g ms, download %.3g ms, "
            "host copies %.3g ms in and %.3g ms out, all within %.3g ms",
            info.name, times.samples, batch_of(&s->chunk), times.upload_ms, times.compute_ms,
            times.download_ms, times.before_ms, times.after_ms, times.elapsed_ms);
}

static void finish(spread *s)
{
    for (int i = 0; s->has_run && i < s->lane_count; i++)
        tell_times(s, i);
    wk_pipeline_destroy(s->pipeline);
    for (lane *one = s->lanes; one < s->lanes + s->lane_count; one++) {
        if (one->job.plan != s->lent)
            wk_plan_destroy(one->job.plan);
        one->job.plan = NULL;
    }
    s->pipeline = NULL;
    s->lent = NULL;
    s->has_run = false;
}

static void describe_arrays(const job *j, int64_t batch, wk_array *arrays)
{
    for (int i = 0; i <= RESULT; i++) {
        const operand *o = job_operand(j, i);
        const int64_t bytes = o->role ? wk_tensor_bytes(&o->tensor) : 0;
        const wk_array_role role = i == RESULT ? WK_ARRAY_OUTPUT : WK_ARRAY_INPUT;
        const bool is_cut = i == SUM_X || i == SUM_ADDEND || i == RESULT;
        arrays[i] = is_cut ? (wk_array){role, batch ? bytes / batch : 0} : (wk_array){WK_ARRAY_WHOLE, bytes};
    }
    arrays[WORKSPACE] = (wk_array){WK_ARRAY_WHOLE, 0};
}

/* The one to report uses Tensor Cores if any does, since the check's bound depends on that. */
static wk_status plan_lanes(spread *s, const job *j, wk_plan **reported, int64_t *workspace_bytes)
{
    bool has_tensor_cores = false;
    for (int i = 0; i < s->lane_count; i++) {
        lane *one = &s->lanes[i];
        one->session.device = j->session->spread[i];
        one->job = (job){.operation = &s->chunk, .session = &one->session, .options = j->options};
        wk_plan_info info = WK_PLAN_INFO_INIT;
        wk_status status = s->methods->plan(&one->job, &one->job.plan);
        if (status == WK_OK)
            status = wk_plan_get_info(one->job.plan, &info);
        if (status != WK_OK)
            return status;
        if (i == 0 || (info.tensor_cores && !has_tensor_cores))
            *reported = one->job.plan;
        has_tensor_cores |= info.tensor_cores;
        *workspace_bytes = info.workspace_bytes > *workspace_bytes ? info.workspace_bytes : *workspace_bytes;
    }
    return WK_OK;
}

static wk_status size_chunks(const spread *s, wk_pipeline_desc *desc)
{
    const int64_t samples = batch_of(s->layer), batch = samples > 0 ? samples : 1;
    int64_t chunk = s->chunk_flag->integer;
    const wk_status status = s->chunk_flag->given ? WK_OK : wk_pipeline_suggest_chunk(desc, batch, &chunk);
    if (status != WK_OK)
        return status;
    desc->chunk_samples = chunk < batch ? chunk : batch;
    const int64_t chunks = (batch - 1) / desc->chunk_samples + 1;
    desc->depth = chunks < desc->depth ? (int32_t)chunks : desc->depth;
    return WK_OK;
}

static wk_status plan(const job *j, wk_plan **made)
{
    spread *s = spread_of(j);
    finish(s); /* --compare-tensor-cores plans twice */
    wk_array arrays[ARRAYS];
    describe_arrays(j, batch_of(s->layer), arrays);
    wk_pipeline_desc desc = WK_PIPELINE_DESC_INIT;
    desc.devices = j->session->spread;
    desc.device_count = s->lane_count;
    desc.arrays = arrays;
    desc.array_count = ARRAYS;
    wk_plan *reported = NULL;
    wk_status status = size_chunks(s, &desc);
    conv_layer_resize(&s->chunk, s->layer, desc.chunk_samples);
    if (status == WK_OK)
        status = plan_lanes(s, j, &reported, &arrays[WORKSPACE].bytes);
    if (status == WK_OK)
        status = wk_pipeline_create(&desc, &s->pipeline);
    if (status == WK_OK)
        *made = s->lent = reported;
    return status;
}

static wk_status compute(void *context, const wk_chunk *chunk)
{
    const spread *s = context;
    job *j = &s->lanes[chunk->device_index].job;
    for (int i = 0; i < JOB_MAX_INPUTS; i++)
        j->inputs[i].device = chunk->data[i];
    j->result.device = chunk->data[RESULT];
    j->workspace = chunk->data[WORKSPACE];
    j->stream = chunk->stream;
    return s->methods->launch(j);
}

static wk_status count_finished(void *context, const wk_chunk *chunk)
{
    spread *s = context;
    char activity[80] = "";
    pthread_mutex_lock(&s->progress_lock);
    s->finished_samples += chunk->samples;
    append(activity, sizeof activity, "%" PRId64 " of %" PRId64 " samples", s->finished_samples,
           batch_of(s->layer));
    show_progress(activity);
    pthread_mutex_unlock(&s->progress_lock);
    return WK_OK;
}

static wk_status launch(const job *j)
{
    spread *s = spread_of(j);
    void *host[ARRAYS] = {0};
    for (int i = 0; i <= RESULT; i++)
        host[i] = job_operand(j, i)->host;
    const wk_pipeline_args args = {sizeof args, batch_of(s->layer), host, NULL, compute, count_finished, s};
    s->finished_samples = 0;
    const wk_status status = wk_pipeline_run(s->pipeline, &args);
    s->has_run = status == WK_OK;
    return status;
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    job whole = *j;
    whole.operation = spread_of(j)->layer;
    return spread_of(j)->methods->check(&whole, budget, found);
}

exit_status conv_spread_run(const job *j, const conv_flags *flags, const sum_request *r, const int64_t *sizes,
                            int count)
{
    static const job_methods methods = {plan, launch, check};
    spread s = {.layer = j->operation,
                .methods = j->methods,
                .chunk_flag = &flags->chunk,
                .lane_count = j->session->spread_count,
                .progress_lock = PTHREAD_MUTEX_INITIALIZER};
    s.lanes = calloc((size_t)s.lane_count, sizeof *s.lanes);
    if (!s.lanes)
        return fail_for_memory();
    job whole = *j;
    whole.methods = &methods;
    whole.operation = &s;
    const exit_status status = sum_job_run(&whole, &s.layer->sum, r, sizes, count);
    finish(&s);
    free(s.lanes);
    return status;
}
