/* Times a user's kernel for every combination of some constants and block sizes. */
#include "cuda/launcher/module.h"
#include "cuda/launcher/source.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 5, ROUND_MICROSECONDS = 1000, MAX_CALLS = 100, MAX_NAME = 64 };

/* A place in a list such as "TILE=8,16,32". */
typedef struct {
    const char *list;
    const char *next; /* the = or comma before the next value, or the end */
    char define[MAX_NAME + 24];
} constant;

typedef struct {
    wk_device *device;
    wk_tune_desc desc;
    wk_module_desc module_desc; /* with the constants' defines after the caller's */
    wk_stream stream;
    int constant_count;
    constant constants[WK_MAX_CONSTANTS];
    wk_trial trial, best;
    wk_module *best_module;
    wk_status first_status; /* of the first trial that failed */
    char first_failure[WK_MESSAGE_BYTES];
} tuning;

/* ---- Constants ------------------------------------------------------------------------------------- */

static bool take_next_value(constant *c, int64_t *value)
{
    const char *digits = c->next + 1;
    char *end = NULL;
    errno = 0;
    *value = strtoll(digits, &end, 10);
    c->next = end;
    (void)snprintf(c->define, sizeof c->define, "%.*s=%" PRId64, (int)strcspn(c->list, "="), c->list, *value);
    return end != digits && errno == 0 && (*end == ',' || !*end);
}

static bool take_first_value(constant *c, int64_t *value)
{
    const size_t name_bytes = strcspn(c->list, "=");
    c->next = c->list + name_bytes;
    return name_bytes > 0 && name_bytes <= MAX_NAME && *c->next && take_next_value(c, value);
}

static wk_status read_constants(tuning *t)
{
    t->constant_count = wk_count_strings(t->desc.constants);
    if (t->constant_count > WK_MAX_CONSTANTS)
        return wk_fail(WK_ERR_INVALID, "desc->constants has %d entries; it may have %d", t->constant_count,
                       WK_MAX_CONSTANTS);
    for (int i = 0; i < t->constant_count; i++) {
        constant *c = &t->constants[i];
        c->list = t->desc.constants[i];
        bool is_well_formed = take_first_value(c, &t->trial.constants[i]);
        while (is_well_formed && *c->next)
            is_well_formed = take_next_value(c, &t->trial.constants[i]);
        if (!is_well_formed)
            return wk_fail(
                WK_ERR_INVALID,
                "desc->constants[%d] is \"%.200s\"; it must be a name of up to %d characters and integers, "
                "such as \"TILE=8,16,32\"",
                i, c->list, MAX_NAME);
        take_first_value(c, &t->trial.constants[i]);
    }
    return WK_OK;
}

/* The last constant changes fastest. False after the last combination. */
static bool next_combination(tuning *t)
{
    for (int i = t->constant_count - 1; i >= 0; i--) {
        if (*t->constants[i].next)
            return take_next_value(&t->constants[i], &t->trial.constants[i]);
        take_first_value(&t->constants[i], &t->trial.constants[i]);
    }
    return false;
}

/* ---- Trials ---------------------------------------------------------------------------------------- */

static wk_status launch_trial(void *context, int index, wk_stream stream)
{
    const tuning *t = context;
    (void)index;
    wk_set_error("`launch` refused it"); /* in case that leaves no message */
    return t->desc.launch(t->desc.context, &t->trial, stream);
}

static wk_status time_trial(tuning *t)
{
    const wk_backend *backend = t->device->backend;
    double rounds[ROUNDS];
    if (t->desc.check && !t->desc.check(t->desc.context, &t->trial, t->stream))
        return wk_fail(WK_ERR_INVALID, "it failed its check");
    WK_TRY(backend->time_calls(t->device, t->stream, launch_trial, t, 1, 1, rounds));
    const int calls = (int)fmin(ceil(ROUND_MICROSECONDS / fmax(rounds[0], 1)), MAX_CALLS);
    WK_TRY(backend->time_calls(t->device, t->stream, launch_trial, t, calls, ROUNDS, rounds));
    t->trial.microseconds = rounds[0];
    for (int i = 1; i < ROUNDS; i++)
        t->trial.microseconds = fmin(t->trial.microseconds, rounds[i]);
    return WK_OK;
}

/* A trial's own failure is only noted. One that has faulted on the GPU spoils the context, so the wait fails.
 */
static wk_status record(tuning *t, wk_status status, const char *failure)
{
    if (status != WK_OK && t->first_status == WK_OK) {
        t->first_status = status;
        (void)snprintf(t->first_failure, sizeof t->first_failure, "%s", failure);
    }
    if (t->desc.visit)
        t->desc.visit(t->desc.context, &t->trial, status == WK_OK ? NULL : failure);
    return wk_synchronize(t->device, t->stream);
}

static wk_status try_block_sizes(tuning *t, wk_module *module, wk_status loading)
{
    char failure[WK_MESSAGE_BYTES];
    (void)snprintf(failure, sizeof failure, "%s", wk_last_error());
    for (int32_t i = 0; i == 0 || i < t->desc.block_size_count; i++) {
        t->trial.threads = t->desc.block_size_count > 0 ? t->desc.block_sizes[i] : (wk_xyz){0};
        t->trial.microseconds = 0;
        const wk_status status = loading == WK_OK ? time_trial(t) : loading;
        if (loading == WK_OK)
            (void)snprintf(failure, sizeof failure, "%s", wk_last_error());
        WK_TRY(record(t, status, failure));
        if (status == WK_OK && (!t->best_module || t->trial.microseconds < t->best.microseconds)) {
            if (t->best_module != module)
                wk_module_destroy(t->best_module);
            t->best_module = module;
            t->best = t->trial;
        }
    }
    return WK_OK;
}

static wk_status try_combinations(tuning *t)
{
    do {
        wk_module *module = NULL;
        t->trial.kernel = NULL;
        wk_status status = wk_module_load(t->device, &t->module_desc, &module);
        if (status == WK_OK)
            status = wk_module_get_kernel(module, t->desc.name, &t->trial.kernel);
        status = try_block_sizes(t, module, status);
        if (module != t->best_module)
            wk_module_destroy(module);
        WK_TRY(status);
    } while (next_combination(t));
    return t->best_module
               ? WK_OK
               : wk_fail(t->first_status, "no trial could be timed; the first: %s", t->first_failure);
}

static wk_status tune(tuning *t)
{
    const int given = wk_count_strings(t->module_desc.defines);
    const char **defines = (const char **)calloc((size_t)given + WK_MAX_CONSTANTS + 1, sizeof *defines);
    if (!defines)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for tuning");
    for (int i = 0; i < given + t->constant_count; i++)
        defines[i] = i < given ? t->module_desc.defines[i] : t->constants[i - given].define;
    t->module_desc.defines = defines;

    wk_status status = t->device->backend->stream_create(t->device, &t->stream);
    if (status == WK_OK) {
        status = try_combinations(t);
        t->device->backend->stream_destroy(t->device, t->stream);
    }
    free((void *)defines);
    return status;
}

static wk_status read_desc(const wk_tune_desc *desc, tuning *t)
{
    WK_TRY(wk_read_struct("desc", desc, &t->desc));
    WK_TRY(wk_read_struct("desc->module", t->desc.module, &t->module_desc));
    if (!t->desc.launch)
        return wk_fail(WK_ERR_INVALID, "desc->launch is NULL");
    if (t->desc.block_size_count < 0)
        return wk_fail(WK_ERR_INVALID, "desc->block_size_count is %d; it must not be negative",
                       t->desc.block_size_count);
    if (t->desc.block_size_count > 0)
        WK_TRY(wk_check_given("desc->block_sizes", t->desc.block_sizes));
    return read_constants(t);
}

static wk_status check_not_capturing(wk_device *device, wk_stream stream)
{
    wk_gpu_scope scope;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    WK_TRY(wk_gpu_enter(device, &scope));
    WK_TRY(wk_gpu_leave(&scope, WK_CU(cuStreamIsCapturing, stream, &capture)));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return wk_fail(WK_ERR_INVALID, "the stream is being captured; tune before the capture begins");
    return WK_OK;
}

wk_status wk_kernel_tune(wk_device *device, const wk_tune_desc *desc, wk_stream stream, wk_module **module,
                         wk_trial *best)
{
    tuning t = {device, WK_TUNE_DESC_INIT, WK_MODULE_DESC_INIT, .trial = WK_TRIAL_INIT,
                .best = WK_TRIAL_INIT};
    WK_TRY(wk_check_given("device", device));
    WK_TRY(wk_check_given("module", module));
    WK_TRY(wk_read_struct("best", best, &t.best));
    WK_TRY(read_desc(desc, &t));
    if (!device->info.is_gpu)
        return wk_fail(WK_ERR_UNSUPPORTED, "tuning a kernel needs a GPU, and the device is %s",
                       device->info.name);
    WK_TRY(check_not_capturing(device, stream));
    WK_TRY(wk_synchronize(device, stream));
    const wk_status status = tune(&t);
    if (status != WK_OK) {
        wk_module_destroy(t.best_module);
        return status;
    }
    *module = t.best_module;
    return wk_write_struct("best", best, &t.best);
}
