#include "cuda/compile.h"

#include "core/hash.h"
#include "core/status.h"
#include "cuda/disk_cache.h"
#include "cuda/expression.h"
#include "cuda/nvrtc.h"
#include "cuda/sources.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_OPTIONS = WK_MAX_DEFINES + 5, OPTION_BYTES = 96, WGMMA_INPUTS = 6 };

/* Everything that the compiler is given, but for the headers. */
typedef struct {
    const wk_kernel_spec *spec;
    bool makes_ptx;
    char file[OPTION_BYTES];
    wk_text source;
    int option_count;
    char options[MAX_OPTIONS][OPTION_BYTES];
} compilation;

#define add_option(job, ...) (void)snprintf((job)->options[(job)->option_count++], OPTION_BYTES, __VA_ARGS__)

static void choose_options(int target, compilation *job)
{
    const wk_kernel_spec *spec = job->spec;
    if (job->makes_ptx)
        add_option(job, "-arch=compute_%d", target);
    else
        add_option(job, "-arch=sm_%d%s", target, target == 90 ? "a" : "");
    add_option(job, "-std=c++20"); /* for C's designated initialisers */
    add_option(job, "-w");         /* the log is read only after an error, which warnings would bury */
    if (wk_nvrtc.version >= 12040)
        add_option(job, "-minimal"); /* spares parsing the declarations of textures and of the runtime */
    if (wk_nvrtc.version >= 12090)
        add_option(job, "--no-cache"); /* NVRTC's own would only double ours */
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++)
        add_option(job, "-D%s=%d", spec->defines[i].name, spec->defines[i].value);
}

/* The macros that kernels/arch/wgmma.cuh describes. */
static void write_wgmma_operands(wk_text *source, const char *shape, int sums)
{
    wk_text_print(source, "#define WGMMA_SUMS%s \"{", shape);
    for (int i = 0; i < sums; i++)
        wk_text_print(source, "%s%%%d", i ? ", " : "", i);
    wk_text_print(source, "}\"\n#define WGMMA_BIND%s(c, d) ", shape);
    for (int i = 0; i < sums; i++)
        wk_text_print(source, "%sc((d)[%d])", i ? ", " : "", i);
    wk_text_print(source, "\n");
    for (int i = 0; i < WGMMA_INPUTS; i++)
        wk_text_print(source, "#define WGMMA_IN%d%s \"%%%d\"\n", i, shape, sums + i);
}

static wk_status write_source(compilation *job)
{
    static const char width[] = "WGMMA_N";
    const wk_kernel_spec *spec = job->spec;
    (void)snprintf(job->file, sizeof job->file, "%s.cu", spec->name);
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++)
        if (strncmp(spec->defines[i].name, width, strlen(width)) == 0)
            write_wgmma_operands(&job->source, spec->defines[i].name + strlen(width),
                                 spec->defines[i].value / 2);
    if (spec->expression)
        WK_TRY(wk_write_expression(spec, &job->source));

    for (int i = wk_header_count; i < wk_source_count; i++)
        if (strcmp(wk_source_names[i], job->file) == 0) {
            wk_text_print(&job->source, "#line 1 \"%s\"\n%s", job->file, wk_source_texts[i]);
            return WK_OK;
        }
    return wk_fail(WK_ERR_COMPILE, "the library was built without kernels/%s", job->file);
}

static void write_command(const compilation *job, wk_text *text)
{
    wk_text_print(text, "%s", job->file);
    for (int i = 0; i < job->option_count; i++)
        wk_text_print(text, " %s", job->options[i]);
}

/* One line that holds all that the image depends on. The expression is part of the source. */
static void write_key(const compilation *job, wk_text *key)
{
    write_command(job, key);
    wk_text_print(key, " nvrtc=%d/%" PRId64 " sources=%s/%016" PRIx64, wk_nvrtc.version, wk_nvrtc.file_bytes,
                  wk_source_digest, wk_hash(0, job->source.bytes, job->source.length));
}

static void explain_failure(const compilation *job)
{
    const char *complaint = strstr(wk_last_error(), WK_EXPRESSION_FILE);
    wk_text command = {0};
    write_command(job, &command);
    if (complaint)
        wk_set_error("%s", complaint);
    else if (!command.out_of_memory)
        wk_set_error("NVRTC failed on %s:\n%s", command.bytes, wk_last_error());
    wk_text_free(&command);
}

static wk_status run_nvrtc(const compilation *job, wk_text *image)
{
    const char *options[MAX_OPTIONS];
    for (int i = 0; i < job->option_count; i++)
        options[i] = job->options[i];
    const wk_nvrtc_job request = {.file = job->file,
                                  .source = job->source.bytes,
                                  .header_count = wk_header_count,
                                  .header_names = wk_source_names,
                                  .header_texts = wk_source_texts,
                                  .option_count = job->option_count,
                                  .options = options};
    const wk_status status = wk_nvrtc_compile(&request, image);
    if (status == WK_ERR_COMPILE)
        explain_failure(job);
    return status;
}

static wk_status build(compilation *job, wk_text *key, wk_text *image)
{
    WK_TRY(write_source(job));
    write_key(job, key);
    if (job->source.out_of_memory || key->out_of_memory)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory while compiling %s", job->file);

    if (wk_disk_cache_read(job->spec->name, key->bytes, image))
        return WK_OK;
    WK_TRY(run_nvrtc(job, image));
    wk_disk_cache_write(job->spec->name, key->bytes, image);
    return WK_OK;
}

wk_status wk_cuda_compile(const wk_kernel_spec *spec, int device_capability, wk_text *image)
{
    int target = 0;
    WK_TRY(wk_nvrtc_load());
    WK_TRY(wk_nvrtc_choose_target(wk_spec_target(spec, device_capability), &target));

    compilation job = {.spec = spec, .makes_ptx = target != device_capability};
    choose_options(target, &job);
    wk_text key = {0};
    const wk_status status = build(&job, &key, image);
    wk_text_free(&job.source);
    wk_text_free(&key);
    return status;
}
