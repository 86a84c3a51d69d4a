/* warpknit probe: the ceilings of a GPU, as small kernels reach them. */
#include "probe.h"
#include "command.h"

#include "files/text.h"

#include <math.h>
#include <string.h>

enum { ROUNDS = 3, MAX_TURNS = 1 << 20 };

/* cli/probes/ and what that needs of kernels/: a name, its text, another name and so on. */
static const char *const sources[] = {
#include "probe_sources.inc"
};

exit_status probe_load(const probe *p, const char *file, const char *const *defines, const char *const *more,
                       wk_module **module, const wk_kernel **kernel)
{
    const char *headers[COUNT_OF(sources) + 3] = {0};
    wk_module_desc desc = WK_MODULE_DESC_INIT;
    int count = 0;
    for (int i = 0; i < COUNT_OF(sources); i += 2) {
        if (strcmp(sources[i], file) == 0) {
            desc.code = sources[i + 1];
        } else {
            headers[count++] = sources[i];
            headers[count++] = sources[i + 1];
        }
    }
    if (more)
        memcpy((void *)&headers[count], (const void *)more, 2 * sizeof *more);
    desc.path = file;
    desc.defines = defines;
    desc.headers = headers;
    show_progress("compiling");
    TRY(from_library(wk_module_load(p->device, &desc, module)));
    return from_library(wk_module_get_kernel(*module, NULL, kernel));
}

static exit_status time_once(const probe *p, probe_work *work, const void *context, int64_t turns,
                             double *milliseconds)
{
    TRY(from_library(wk_timer_start(p->timer, NULL)));
    TRY(from_library(work(context, turns)));
    return from_library(wk_timer_stop(p->timer, NULL, milliseconds));
}

exit_status probe_time(const probe *p, probe_work *work, const void *context, double *milliseconds)
{
    int64_t turns = 1;
    double taken = 0;
    show_progress("measuring");
    /* A short run is mostly its launch, so the number of turns is found in steps. They also warm the GPU up.
     */
    TRY(time_once(p, work, context, turns, &taken));
    while (taken < p->milliseconds / 2 && turns < MAX_TURNS) {
        turns = (int64_t)fmin((double)turns * p->milliseconds / fmax(taken, 1e-3), MAX_TURNS);
        TRY(time_once(p, work, context, turns, &taken));
    }
    *milliseconds = taken / (double)turns;
    for (int round = 1; round < ROUNDS; round++) {
        TRY(time_once(p, work, context, turns, &taken));
        *milliseconds = fmin(*milliseconds, taken / (double)turns);
    }
    return EXIT_OK;
}

void probe_heading(const probe *p, const char *text)
{
    show_progress(NULL);
    if (!p->json)
        printf("\n%s\n", text);
}

void probe_report(probe *p, const probe_row *row)
{
    const double gflops = row->operations / row->milliseconds / 1e6,
                 gbytes = row->bytes / row->milliseconds / 1e6;
    show_progress(NULL);
    if (!p->json) {
        printf("  %-44s%10.1f %s\n", row->name, row->operations > 0 ? gflops / 1e3 : gbytes,
               row->operations > 0 ? "TFLOP/s" : "GB/s");
        return;
    }
    fputs(p->rows++ == 0 ? "{\"schema\": 1, \"results\": [\n  {" : ",\n  {", stdout);
    text_write_member(stdout, "name", row->name);
    text_write_member(stdout, "kind", row->kind);
    text_write_member(stdout, "device", p->info.name);
    text_write_member(stdout, "model", p->info.model);
    printf("\"problem\": null, \"family\": null, \"check\": null, \"tensor_cores\": %s, ",
           strcmp(row->kind, "tensor_cores") == 0 ? "true" : "false");
    printf("%s, \"runtime_ms\": %g, \"gflops\": %g, \"gbytes_per_s\": %g}", row->members, row->milliseconds,
           gflops, gbytes);
}

typedef struct {
    flag_value device, only, bytes, milliseconds, json;
} probe_flags;

/* Far more than the cache, where there is room. */
static exit_status choose_bytes(const probe_flags *f, probe *p)
{
    const double fitting =
        fmin(fmax(16.0 * (double)p->info.cache_bytes, 256 << 20), (double)p->info.memory_bytes / 8);
    if (f->bytes.given && f->bytes.integer < PROBE_GRAIN_BYTES)
        return fail(EXIT_BAD_INPUT, "--bytes is '%s'; it must be at least %s", f->bytes.text,
                    format_bytes(PROBE_GRAIN_BYTES).text);
    p->bytes = (f->bytes.given ? f->bytes.integer : (int64_t)fitting) / PROBE_GRAIN_BYTES * PROBE_GRAIN_BYTES;
    if (p->bytes < 4 * p->info.cache_bytes)
        note("buffers of %s lie partly in the cache, so copies will seem faster than memory is",
             format_bytes((double)p->bytes).text);
    return EXIT_OK;
}

static exit_status measure(const probe_flags *f, probe *p)
{
    static exit_status (*const kinds[])(probe *) = {probe_copies, probe_transfers, probe_tensor_cores,
                                                    probe_fma};
    TRY(from_library(wk_device_open(f->device.text, &p->device)));
    TRY(from_library(wk_device_get_info(p->device, &p->info)));
    if (!p->info.is_gpu)
        return fail(EXIT_UNSUPPORTED, "probe measures GPUs, and the device is %s", p->info.name);
    TRY(choose_bytes(f, p));
    TRY(from_library(wk_timer_create(p->device, &p->timer)));
    if (!p->json)
        printf("%s: %s, %d multiprocessors\n", p->info.name, p->info.model, p->info.processors);
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (!f->only.given || f->only.integer == i)
            TRY(kinds[i](p));
    return EXIT_OK;
}

static exit_status run_probe(const void *flags)
{
    const probe_flags *f = flags;
    probe p = {
        .info = WK_DEVICE_INFO_INIT, .milliseconds = (double)f->milliseconds.integer, .json = f->json.on};
    const exit_status status = measure(f, &p);
    if (p.rows > 0)
        fputs("\n]}\n", stdout);
    wk_timer_destroy(p.timer);
    wk_device_close(p.device);
    return status;
}

#define AT(member) offsetof(probe_flags, member)

static const flag flags[] = {
    {"device", FLAG_TEXT, AT(device), "cuda:N", "which GPU", .fallback = "cuda"},
    {"only", FLAG_CHOICE, AT(only), "copy|transfer|tensor-cores|fma", .help = "measure one kind of ceiling"},
    {"bytes", FLAG_BYTES, AT(bytes), "BYTES",
     .help = "the size of each buffer (default far more than the cache)"},
    {"milliseconds", FLAG_INTEGER, AT(milliseconds), "N", "how long each timing runs", "30", 1},
    {"json", FLAG_SWITCH, AT(json), .help = "print one JSON object in place of the table"},
    {0},
};

static const flag_group groups[] = {{"Flags", flags, 0}, {0}};

const command probe_command = {
    .syntax = {"probe", "Measure a GPU's ceilings: copies, transfers, Tensor Cores and FMA.", NULL, groups},
    .flags_size = sizeof(probe_flags),
    .run = run_probe,
};
