/* The entry points for pipelines: checks the arguments, and chooses the size of a chunk. */
#include "pipeline/pipeline.h"

#include "core/arithmetic.h"
#include "core/status.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

enum { MAX_COUNT = 1024 }; /* of devices, of arrays, and of chunks on a device */

static wk_status check_range(const char *name, int64_t value, int64_t least, int64_t most)
{
    if (value >= least && value <= most)
        return WK_OK;
    if (most == INT64_MAX)
        return wk_fail(WK_ERR_INVALID, "%s is %" PRId64 "; it must be at least %" PRId64, name, value, least);
    return wk_fail(WK_ERR_INVALID, "%s is %" PRId64 "; it must be from %" PRId64 " to %" PRId64, name, value,
                   least, most);
}

static wk_status check_array(const wk_array *array, int index)
{
    if (array->role < WK_ARRAY_INPUT || array->role > WK_ARRAY_WHOLE)
        return wk_fail(WK_ERR_INVALID, "arrays[%d].role is %d; it must be a wk_array_role", index,
                       (int)array->role);
    if (array->bytes < 0)
        return wk_fail(WK_ERR_INVALID, "arrays[%d].bytes is %" PRId64 "; it must not be negative", index,
                       array->bytes);
    return WK_OK;
}

/* All but chunk_samples. */
static wk_status read_desc(const wk_pipeline_desc *given, wk_pipeline_desc *desc)
{
    *desc = (wk_pipeline_desc)WK_PIPELINE_DESC_INIT;
    WK_TRY(wk_read_struct("desc", given, desc));
    WK_TRY(check_range("device_count", desc->device_count, 1, MAX_COUNT));
    WK_TRY(check_range("array_count", desc->array_count, 1, MAX_COUNT));
    WK_TRY(check_range("depth", desc->depth, 1, MAX_COUNT));
    WK_TRY(wk_check_given("devices", (const void *)desc->devices));
    WK_TRY(wk_check_given("arrays", desc->arrays));
    for (int i = 0; i < desc->device_count; i++)
        if (!desc->devices[i])
            return wk_fail(WK_ERR_INVALID, "devices[%d] is NULL", i);
    for (int i = 0; i < desc->array_count; i++)
        WK_TRY(check_array(&desc->arrays[i], i));
    return WK_OK;
}

static wk_status check_fits(const char *name, int64_t samples, const wk_array *array, int index)
{
    if (array->role == WK_ARRAY_WHOLE || array->bytes == 0 || samples <= INT64_MAX / array->bytes)
        return WK_OK;
    return wk_fail(WK_ERR_INVALID,
                   "%s is %" PRId64 " and arrays[%d].bytes is %" PRId64 "; their product must fit 63 bits",
                   name, samples, index, array->bytes);
}

/* In the direction that has more. */
static double transferred_bytes(const wk_pipeline_desc *desc)
{
    double by_role[WK_ARRAY_WHOLE + 1] = {0};
    for (int i = 0; i < desc->array_count; i++)
        by_role[desc->arrays[i].role] += (double)desc->arrays[i].bytes;
    return fmax(by_role[WK_ARRAY_INPUT], by_role[WK_ARRAY_OUTPUT]) + by_role[WK_ARRAY_IN_PLACE];
}

/* Filling and draining cost about four chunks' time, and each chunk about 10 us, in which a bus moves 512
 * KiB. The square root makes the sum of the two least. Beyond the limit only the memory grows. */
wk_status wk_pipeline_suggest_chunk(const wk_pipeline_desc *desc, int64_t samples, int64_t *chunk_samples)
{
    const double overhead_bytes = 512 << 10, idle_chunks = 4, most_bytes = 32 << 20;
    wk_pipeline_desc known;
    WK_TRY(read_desc(desc, &known));
    WK_TRY(check_range("samples", samples, 0, INT64_MAX));
    WK_TRY(wk_check_given("chunk_samples", chunk_samples));
    const double sample_bytes = fmax(transferred_bytes(&known), 1);
    const double share = ceil((double)samples / known.device_count);
    const double bytes = fmin(sqrt(share * sample_bytes * overhead_bytes / idle_chunks), most_bytes);
    *chunk_samples = wk_max((int64_t)fmin(bytes / sample_bytes, share), 1);
    return WK_OK;
}

wk_status wk_pipeline_create(const wk_pipeline_desc *desc, wk_pipeline **pipeline)
{
    wk_pipeline_desc known;
    WK_TRY(read_desc(desc, &known));
    WK_TRY(wk_check_given("pipeline", (const void *)pipeline));
    WK_TRY(check_range("chunk_samples", known.chunk_samples, 1, INT64_MAX));
    for (int i = 0; i < known.array_count; i++)
        WK_TRY(check_fits("chunk_samples", known.chunk_samples, &known.arrays[i], i));
    return wk_pipeline_build(&known, pipeline);
}

static uintptr_t host_bytes(const wk_array *array, const void *host, int64_t samples)
{
    return host ? (uintptr_t)wk_array_bytes(array, samples) : 0;
}

/* An output may replace an input, since a chunk's download follows its upload. */
static wk_status check_apart(const wk_pipeline *pipeline, const wk_pipeline_args *args, int written,
                             int other)
{
    const wk_array *a = &pipeline->arrays[written], *b = &pipeline->arrays[other];
    const uintptr_t a_start = (uintptr_t)args->host[written], b_start = (uintptr_t)args->host[other];
    const uintptr_t a_bytes = host_bytes(a, args->host[written], args->samples);
    const uintptr_t b_bytes = host_bytes(b, args->host[other], args->samples);
    const bool meet = a_bytes && b_bytes && (a_start - b_start < b_bytes || b_start - a_start < a_bytes);
    if (!meet || (b->role == WK_ARRAY_INPUT && a_start == b_start && a->bytes == b->bytes))
        return WK_OK;
    return wk_fail(WK_ERR_INVALID,
                   "host[%d] overlaps host[%d]; an output may share memory only with an input of the same "
                   "address and size",
                   written, other);
}

static wk_status check_args(const wk_pipeline *pipeline, const wk_pipeline_args *args)
{
    WK_TRY(check_range("samples", args->samples, 0, INT64_MAX));
    WK_TRY(wk_check_given("host", (const void *)args->host));
    if (!args->compute)
        return wk_fail(WK_ERR_INVALID, "compute is NULL");
    for (int i = 0; i < pipeline->array_count; i++) {
        const wk_array *array = &pipeline->arrays[i];
        if (args->host[i])
            WK_TRY(check_fits("samples", args->samples, array, i));
        else if (wk_array_goes_up(array) && args->samples > 0 && !args->before)
            return wk_fail(WK_ERR_INVALID, "host[%d] and before are NULL; one of them must give that input",
                           i);
    }
    for (int i = 0; i < pipeline->array_count; i++)
        for (int other = 0; other < pipeline->array_count; other++)
            if (other != i && wk_array_comes_down(&pipeline->arrays[i]))
                WK_TRY(check_apart(pipeline, args, i, other));
    return WK_OK;
}

static wk_status fail_for_running(void)
{
    return wk_fail(WK_ERR_INVALID, "the pipeline is running; wait until that run returns");
}

wk_status wk_pipeline_run(wk_pipeline *pipeline, const wk_pipeline_args *args)
{
    wk_pipeline_args known = WK_PIPELINE_ARGS_INIT;
    WK_TRY(wk_check_given("pipeline", pipeline));
    WK_TRY(wk_read_struct("args", args, &known));
    WK_TRY(check_args(pipeline, &known));
    if (atomic_exchange(&pipeline->is_running, true))
        return fail_for_running();
    const wk_status status = wk_pipeline_execute(pipeline, &known);
    pipeline->is_running = false;
    return status;
}

wk_status wk_pipeline_get_report(const wk_pipeline *pipeline, int32_t device_index,
                                 wk_pipeline_report *report)
{
    WK_TRY(wk_check_given("pipeline", pipeline));
    WK_TRY(check_range("device_index", device_index, 0, pipeline->lane_count - 1));
    if (pipeline->is_running)
        return fail_for_running();
    return wk_write_struct("report", report, &pipeline->lanes[device_index].report);
}
