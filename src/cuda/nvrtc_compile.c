/* One run of NVRTC. */
#include "core/status.h"
#include "cuda/nvrtc.h"

typedef nvrtcResult size_getter(nvrtcProgram program, size_t *bytes);
typedef nvrtcResult text_getter(nvrtcProgram program, char *text);

static nvrtcResult fetch(nvrtcProgram program, size_getter *get_size, text_getter *get, wk_text *text)
{
    size_t bytes = 0;
    const nvrtcResult result = get_size(program, &bytes);
    if (result != NVRTC_SUCCESS || bytes == 0)
        return result;
    char *room = wk_text_extend(text, bytes);
    return room ? get(program, room) : NVRTC_ERROR_OUT_OF_MEMORY;
}

static nvrtcResult fetch_products(const wk_nvrtc_job *job, nvrtcProgram program, wk_text *image)
{
    nvrtcResult result = fetch(program, wk_nvrtc.nvrtcGetCUBINSize, wk_nvrtc.nvrtcGetCUBIN, image);
    if (result == NVRTC_SUCCESS && image->length == 0)
        result = fetch(program, wk_nvrtc.nvrtcGetPTXSize, wk_nvrtc.nvrtcGetPTX, image);
    for (int i = 0; i < job->instance_count && result == NVRTC_SUCCESS; i++) {
        const char *symbol = NULL;
        result = wk_nvrtc.nvrtcGetLoweredName(program, job->instances[i], &symbol);
        if (result == NVRTC_SUCCESS)
            wk_text_print(image, "%c%s", '\0', symbol);
    }
    return image->out_of_memory ? NVRTC_ERROR_OUT_OF_MEMORY : result;
}

static wk_status explain_failure(nvrtcProgram program, nvrtcResult result)
{
    if (result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
        return wk_fail(WK_ERR_MISSING, "%s cannot load libnvrtc-builtins.so.%d.%d, which belongs beside it",
                       wk_nvrtc.path, wk_nvrtc.version / 1000, wk_nvrtc.version % 1000 / 10);
    if (result == NVRTC_ERROR_OUT_OF_MEMORY)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory while compiling a kernel");

    wk_text log = {0};
    const bool has_log =
        program &&
        fetch(program, wk_nvrtc.nvrtcGetProgramLogSize, wk_nvrtc.nvrtcGetProgramLog, &log) == NVRTC_SUCCESS &&
        log.length > 1;
    if (has_log)
        wk_set_error("%s", log.bytes);
    else
        wk_set_error("it gave error %d and no log", (int)result);
    wk_text_free(&log);
    return WK_ERR_COMPILE;
}

wk_status wk_nvrtc_compile(const wk_nvrtc_job *job, wk_text *image)
{
    nvrtcProgram program = NULL;
    nvrtcResult result = wk_nvrtc.nvrtcCreateProgram(&program, job->source, job->file, job->header_count,
                                                     job->header_texts, job->header_names);
    for (int i = 0; i < job->instance_count && result == NVRTC_SUCCESS; i++)
        result = wk_nvrtc.nvrtcAddNameExpression(program, job->instances[i]);
    if (result == NVRTC_SUCCESS)
        result = wk_nvrtc.nvrtcCompileProgram(program, job->option_count, job->options);
    if (result == NVRTC_SUCCESS)
        result = fetch_products(job, program, image);
    const wk_status status = result == NVRTC_SUCCESS ? WK_OK : explain_failure(program, result);
    if (program)
        wk_nvrtc.nvrtcDestroyProgram(&program);
    return status;
}
