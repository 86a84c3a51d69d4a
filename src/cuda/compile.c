#include "cuda/compile.h"

#include "core/hash.h"
#include "core/status.h"
#include "cuda/disk_cache.h"
#include "cuda/nvrtc.h"
#include "cuda/sources.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_OPTIONS = WK_MAX_DEFINES + 4, OPTION_BYTES = 96, WGMMA_INPUTS = 6 };

/* Everything that the compiler is given, but for the headers. */
typedef struct {
    char file[OPTION_BYTES];
    wk_text source;
    int option_count;
    char options[MAX_OPTIONS][OPTION_BYTES];
} compilation;

#define add_option(job, ...) (void)snprintf((job)->options[(job)->option_count++], OPTION_BYTES, __VA_ARGS__)

static void choose_options(const wk_kernel_spec *spec, int compute_capability, compilation *job)
{
    add_option(job, "-arch=sm_%d%s", compute_capability, compute_capability == 90 ? "a" : "");
    add_option(job, "-std=c++20"); /* for C's designated initialisers */
    if (wk_nvrtc.version >= 12040)
        add_option(job, "-minimal"); /* spares parsing the declarations of textures and of the runtime */
    if (wk_nvrtc.version >= 12090)
        add_option(job, "--no-cache"); /* NVRTC's own would only double ours */
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++)
        add_option(job, "-D%s=%d", spec->defines[i].name, spec->defines[i].value);
}

/* The macros that kernels/arch/wgmma.cuh describes. */
static void write_wgmma_operands(wk_text *source, int sums)
{
    wk_text_print(source, "#define WGMMA_SUMS \"{");
    for (int i = 0; i < sums; i++)
        wk_text_print(source, "%s%%%d", i ? ", " : "", i);
    wk_text_print(source, "}\"\n#define WGMMA_BIND(c, d) ");
    for (int i = 0; i < sums; i++)
        wk_text_print(source, "%sc((d)[%d])", i ? ", " : "", i);
    wk_text_print(source, "\n");
    for (int i = 0; i < WGMMA_INPUTS; i++)
        wk_text_print(source, "#define WGMMA_IN%d \"%%%d\"\n", i, sums + i);
}

static wk_status write_source(const wk_kernel_spec *spec, compilation *job)
{
    (void)snprintf(job->file, sizeof job->file, "%s.cu", spec->name);
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++)
        if (strcmp(spec->defines[i].name, "WGMMA_N") == 0)
            write_wgmma_operands(&job->source, spec->defines[i].value / 2);

    for (int i = wk_header_count; i < wk_source_count; i++)
        if (strcmp(wk_source_names[i], job->file) == 0) {
            wk_text_print(&job->source, "#line 1\n%s", wk_source_texts[i]);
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

/* One line that holds all that the machine code depends on. */
static void write_key(const compilation *job, wk_text *key)
{
    write_command(job, key);
    wk_text_print(key, " nvrtc=%d/%" PRId64 " sources=%s/%016" PRIx64, wk_nvrtc.version, wk_nvrtc.file_bytes,
                  wk_source_digest, wk_hash(0, job->source.bytes, job->source.length));
}

static wk_status explain_failure(const compilation *job, nvrtcProgram program, nvrtcResult result)
{
    wk_text message = {0};
    wk_text_print(&message, "NVRTC failed with error %d on ", (int)result);
    write_command(job, &message);
    size_t log_bytes = 0;
    if (program && wk_nvrtc.nvrtcGetProgramLogSize(program, &log_bytes) == NVRTC_SUCCESS && log_bytes > 1) {
        wk_text_print(&message, ":\n");
        char *log = wk_text_extend(&message, log_bytes);
        if (log && wk_nvrtc.nvrtcGetProgramLog(program, log) != NVRTC_SUCCESS)
            log[0] = '\0';
    }
    wk_set_error("%s", message.out_of_memory ? "out of host memory while compiling a kernel" : message.bytes);
    wk_text_free(&message);

    if (result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
        return wk_fail(WK_ERR_MISSING, "%s cannot load libnvrtc-builtins.so.%d.%d, which belongs beside it",
                       wk_nvrtc.path, wk_nvrtc.version / 1000, wk_nvrtc.version % 1000 / 10);
    return result == NVRTC_ERROR_OUT_OF_MEMORY ? WK_ERR_OUT_OF_MEMORY : WK_ERR_COMPILE;
}

static nvrtcResult fetch_cubin(nvrtcProgram program, wk_text *cubin)
{
    size_t bytes = 0;
    const nvrtcResult result = wk_nvrtc.nvrtcGetCUBINSize(program, &bytes);
    if (result != NVRTC_SUCCESS)
        return result;
    char *room = wk_text_extend(cubin, bytes);
    return room ? wk_nvrtc.nvrtcGetCUBIN(program, room) : NVRTC_ERROR_OUT_OF_MEMORY;
}

static wk_status run_nvrtc(const compilation *job, wk_text *cubin)
{
    const char *options[MAX_OPTIONS];
    for (int i = 0; i < job->option_count; i++)
        options[i] = job->options[i];

    nvrtcProgram program = NULL;
    nvrtcResult result = wk_nvrtc.nvrtcCreateProgram(&program, job->source.bytes, job->file, wk_header_count,
                                                     wk_source_texts, wk_source_names);
    if (result == NVRTC_SUCCESS)
        result = wk_nvrtc.nvrtcCompileProgram(program, job->option_count, options);
    if (result == NVRTC_SUCCESS)
        result = fetch_cubin(program, cubin);
    const wk_status status = result == NVRTC_SUCCESS ? WK_OK : explain_failure(job, program, result);
    if (program)
        wk_nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

static wk_status build(const wk_kernel_spec *spec, int compute_capability, compilation *job, wk_text *key,
                       wk_text *cubin)
{
    choose_options(spec, compute_capability, job);
    WK_TRY(write_source(spec, job));
    write_key(job, key);
    if (job->source.out_of_memory || key->out_of_memory)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory while compiling %s", job->file);

    if (wk_disk_cache_read(spec->name, key->bytes, cubin))
        return WK_OK;
    WK_TRY(wk_nvrtc_check_target(compute_capability));
    WK_TRY(run_nvrtc(job, cubin));
    wk_disk_cache_write(spec->name, key->bytes, cubin);
    return WK_OK;
}

wk_status wk_cuda_compile(const wk_kernel_spec *spec, int compute_capability, wk_text *cubin)
{
    WK_TRY(wk_nvrtc_load());
    compilation job = {0};
    wk_text key = {0};
    const wk_status status = build(spec, compute_capability, &job, &key, cubin);
    wk_text_free(&job.source);
    wk_text_free(&key);
    return status;
}
