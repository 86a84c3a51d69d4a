#include "session.h"

#include "interrupts.h"

#include "files/file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static exit_status build_pin(const common_flags *flags, char **pin)
{
    size_t size = 0;
    FILE *stream = open_memstream(pin, &size);
    if (!stream)
        return fail_for_memory();
    if (flags->family.given)
        fprintf(stream, "family=%s ", flags->family.text);
    if (flags->tile.given)
        fprintf(stream, "tile=%s ", flags->tile.text);
    if (flags->stages.given)
        fprintf(stream, "stages=%" PRId64 " ", flags->stages.integer);
    if (flags->split_k.given)
        fprintf(stream, "split_k=%" PRId64 " ", flags->split_k.integer);
    if (flags->pin.given)
        fprintf(stream, "%s ", flags->pin.text);
    if (fclose(stream) != 0)
        return fail_for_memory();
    if (size > 0)
        (*pin)[size - 1] = '\0';
    return EXIT_OK;
}

static exit_status parse_arch(const char *text, int32_t *compute_capability)
{
    const char *digits = strncmp(text, "sm_", strlen("sm_")) == 0 ? text + strlen("sm_") : text;
    const size_t count = strspn(digits, "0123456789");
    if (count < 2 || count > 3 || *digits == '0' || (digits[count] && strcmp(digits, "90a") != 0))
        return fail(EXIT_BAD_INPUT, "--arch is '%.100s'; it must be an architecture, such as sm_75", text);
    *compute_capability = (int32_t)strtol(digits, NULL, 10);
    return EXIT_OK;
}

static exit_status set_options(session *s)
{
    const common_flags *flags = s->flags;
    const int64_t candidates = flags->tune_candidates.integer;
    if (flags->tune.on || flags->tune_candidates.given)
        s->options.effort = WK_EFFORT_TUNE;
    if (flags->tune_candidates.given)
        s->options.tune_candidates = candidates < INT32_MAX ? (int32_t)candidates : INT32_MAX;
    if (flags->workspace_limit.given)
        s->options.workspace_limit = flags->workspace_limit.integer;
    if (flags->tensor_cores.given && flags->compare_tensor_cores.on)
        return fail(EXIT_BAD_INPUT,
                    "--compare-tensor-cores runs both ways, so it cannot go with --tensor-cores");
    if (flags->tensor_cores.given)
        s->options.tensor_cores = (wk_tensor_cores)(WK_TENSOR_CORES_AUTO + flags->tensor_cores.integer);
    s->options.batch_invariant = flags->batch_invariant.on;
    if (flags->arch.given)
        TRY(parse_arch(flags->arch.text, &s->options.compute_capability));
    TRY(build_pin(flags, &s->pin));
    s->options.pin = *s->pin ? s->pin : NULL;
    return EXIT_OK;
}

static exit_status add_device(session *s, const char *name, int length)
{
    char terminated[64] = "";
    append(terminated, sizeof terminated, "%.*s", length, name);
    if (s->spread_count == SESSION_MAX_DEVICES)
        return fail(EXIT_BAD_INPUT, "--devices names more than %d devices", SESSION_MAX_DEVICES);
    TRY(from_library(wk_device_open(terminated, &s->spread[s->spread_count])));
    wk_device_info info = WK_DEVICE_INFO_INIT;
    TRY(from_library(wk_device_get_info(s->spread[s->spread_count++], &info)));
    append(s->models, sizeof s->models, "%s%s", *s->models ? ", " : "", info.model);
    s->has_gpu |= info.is_gpu;
    return EXIT_OK;
}

static exit_status add_devices(session *s, const char *devices)
{
    if (s->flags->device.given)
        return fail(EXIT_BAD_INPUT, "--devices cannot go with --device");
    s->info.name = devices;
    s->info.model = s->models;
    for (const char *name = devices;; name++) {
        const size_t length = strcspn(name, ",");
        TRY(add_device(s, name, (int)length));
        name += length;
        if (!*name)
            return EXIT_OK;
    }
}

/* Before the tuning, which may take an hour. */
static exit_status check_export(const char *path, const char *devices)
{
    file_error error;
    if (path && devices)
        return fail(EXIT_BAD_INPUT, "--export is for one device, so it cannot go with --devices");
    if (path && !check_writable(path, &error))
        return fail(EXIT_BAD_INPUT, "--export=%s %s", path, error.text);
    return EXIT_OK;
}

static exit_status acquire(session *s, const char *size_columns, const char *devices)
{
    TRY(set_options(s));
    TRY(check_export(s->flags->bundle.text, devices));
    TRY(from_library(wk_device_open(devices ? "cpu" : s->flags->device.text, &s->device)));
    TRY(from_library(wk_device_get_info(s->device, &s->info)));
    s->has_gpu = s->info.is_gpu;
    if (devices)
        TRY(add_devices(s, devices));
    return report_begin(&s->results, s->flags, size_columns);
}

static void release(session *s)
{
    for (int i = 0; i < s->spread_count; i++)
        wk_device_close(s->spread[i]);
    wk_device_close(s->device);
    free(s->pin);
}

exit_status session_open(session *s, const common_flags *flags, const char *size_columns)
{
    return session_open_spread(s, flags, size_columns, NULL);
}

exit_status session_open_spread(session *s, const common_flags *flags, const char *size_columns,
                                const char *devices)
{
    *s = (session){.flags = flags, .info = WK_DEVICE_INFO_INIT, .options = WK_PLAN_OPTIONS_INIT};
    const exit_status status = acquire(s, size_columns, devices);
    if (status != EXIT_OK)
        release(s);
    return status;
}

static exit_status export_bundle(const session *s, exit_status status)
{
    const char *path = s->flags->bundle.text;
    if (status != EXIT_OK) {
        note("%s was not written", path);
        return status;
    }
    interrupts_hold();
    const wk_status exported = wk_bundle_export(s->device, path);
    interrupts_release();
    TRY(from_library(exported));
    say("bundle", "%s%s", path, s->info.is_gpu ? "" : ", with the CPU's records and no kernels for a GPU");
    return EXIT_OK;
}

exit_status session_close(session *s, exit_status status)
{
    if (s->flags->bundle.given)
        status = export_bundle(s, status);
    status = combine_statuses(status, report_end(&s->results));
    release(s);
    return status;
}

void session_name_device(session *s)
{
    if (s->device_was_named)
        return;
    s->device_was_named = true;
    const bool hoped_for_gpu = !s->has_gpu && !s->spread_count && strcmp(s->flags->device.text, "auto") == 0;
    say("device", "%s (%s)%s", s->info.name, s->info.model,
        hoped_for_gpu ? ", as no GPU can be used; `warpknit info` says why" : "");
}

exit_status combine_statuses(exit_status a, exit_status b)
{
    if (a == EXIT_CHECK_FAILED || b == EXIT_CHECK_FAILED)
        return EXIT_CHECK_FAILED;
    return a > b ? a : b;
}
