/* The NVRTC stand-in. What it calls a cubin, or PTX, is a shared library for the driver stand-in. */
#include "cuda/nvrtc.h"

#include "controls.h"
#include "nvrtc/host_compiler.h"
#include "nvrtc/user_source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define X(name, symbol, ...) WK_API nvrtcResult symbol(__VA_ARGS__);
WK_NVRTC_FUNCTIONS(X)
#undef X

enum { ERROR_INVALID_OPTION = 5, ERROR_NO_SUCH_NAME = 10, ERROR_INTERNAL = 11, MAX_INSTANCES = 16 };

static const int targets[] = {75, 80, 86, 87, 89, 90, 100, 103, 110, 120}; /* sm_121 is newer than it */

struct _nvrtcProgram {
    sim_text image, log;
    bool is_ptx;
    char *instances[MAX_INSTANCES], symbol[32];
    int instance_count, file_count;
    sim_file files[];
};

static wk_sim_judge *judge;

void wk_sim_judge_calls(wk_sim_judge *added)
{
    judge = added;
}

#define FAIL_IF_ASKED()           \
    if (judge && judge(__func__)) \
    return (nvrtcResult)ERROR_INTERNAL

/* The version is part of the kernel cache's key. This one is far above any real one and follows the twins,
 * so a cache never serves a stale image, nor a simulated one to a GPU. */
nvrtcResult nvrtcVersion(int *major, int *minor)
{
    const uint64_t hash = sim_compiler_hash();
    *major = 1000000 + (int)(hash / 100 % 1000000);
    *minor = (int)(hash % 100);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count)
{
    FAIL_IF_ASKED();
    *count = sizeof targets / sizeof targets[0];
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *list)
{
    FAIL_IF_ASKED();
    memcpy(list, targets, sizeof targets);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names)
{
    FAIL_IF_ASKED();
    *program = calloc(1, sizeof **program + (size_t)(1 + header_count) * sizeof(sim_file));
    if (!*program)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    if (strchr(name, '/'))
        name = strrchr(name, '/') + 1; /* it is written into a folder of the compiler's own */
    for (int i = -1; i < header_count; i++) {
        sim_file *file = &(*program)->files[(*program)->file_count++];
        *file = (sim_file){strdup(i < 0 ? name : header_names[i]), strdup(i < 0 ? source : headers[i])};
        if (!file->name || !file->text) {
            nvrtcDestroyProgram(program);
            return NVRTC_ERROR_OUT_OF_MEMORY;
        }
    }
    return NVRTC_SUCCESS;
}

static void forget_results(nvrtcProgram program)
{
    free(program->image.bytes);
    free(program->log.bytes);
    program->image = program->log = (sim_text){0};
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    forget_results(*program);
    for (int i = 0; i < (*program)->file_count; i++) {
        free((*program)->files[i].name);
        free((*program)->files[i].text);
    }
    for (int i = 0; i < (*program)->instance_count; i++)
        free((*program)->instances[i]);
    free(*program);
    *program = NULL;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcAddNameExpression(nvrtcProgram program, const char *expression)
{
    FAIL_IF_ASKED();
    char *copy = program->instance_count < MAX_INSTANCES ? strdup(expression) : NULL;
    if (!copy)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    program->instances[program->instance_count++] = copy;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetLoweredName(nvrtcProgram program, const char *expression, const char **symbol)
{
    FAIL_IF_ASKED();
    for (int i = 0; i < program->instance_count; i++)
        if (strcmp(program->instances[i], expression) == 0) {
            snprintf(program->symbol, sizeof program->symbol, SIM_INSTANCE, i);
            *symbol = program->symbol;
            return NVRTC_SUCCESS;
        }
    return (nvrtcResult)ERROR_NO_SUCH_NAME;
}

static bool build(nvrtcProgram program, const char *const *options)
{
    sim_file *source = &program->files[0];
    char *given = source->text;
    const bool is_users = sim_is_user_source(given);
    if (is_users)
        source->text = sim_add_exports(given, program->instances, program->instance_count);
    const bool built = source->text && sim_compile(program->files, program->file_count, is_users, options,
                                                   &program->image, &program->log);
    if (is_users)
        free(source->text);
    source->text = given;
    return built;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    FAIL_IF_ASKED();
    char target[40], arch[40];
    const char *defines[4 + count + 1];
    int used = 0;
    long capability = 0;
    for (int i = 0; i < count; i++)
        if (strncmp(options[i], "-D", 2) == 0 || strncmp(options[i], "-I", 2) == 0)
            defines[used++] = options[i];
        else if (strncmp(options[i], "-arch=", strlen("-arch=")) == 0 && strchr(options[i], '_')) {
            capability = strtol(strchr(options[i], '_') + 1, NULL, 10);
            program->is_ptx = strstr(options[i], "=compute_") != NULL;
        }
    if (capability <= 0)
        return (nvrtcResult)ERROR_INVALID_OPTION;
    snprintf(target, sizeof target, "-DSIM_TARGET=%ld", capability);
    snprintf(arch, sizeof arch, "-D__CUDA_ARCH__=%ld0", capability);
    defines[used++] = target;
    defines[used++] = arch;
    defines[used++] = program->is_ptx ? "-DSIM_IS_PTX=1" : "-DSIM_IS_PTX=0";
    if (strstr(program->files[0].text, "USER_EXPRESSION"))
        defines[used++] = "--include=math.h"; /* built into NVRTC, but slow to parse for every kernel */
    defines[used] = NULL;

    forget_results(program);
    return build(program, defines) ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes)
{
    FAIL_IF_ASKED();
    *bytes = program->log.length + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log)
{
    FAIL_IF_ASKED();
    memcpy(log, program->log.bytes ? program->log.bytes : "", program->log.length + 1);
    return NVRTC_SUCCESS;
}

static nvrtcResult get_size(nvrtcProgram program, bool ptx, size_t *bytes)
{
    *bytes = program->is_ptx == ptx ? program->image.length : 0;
    return NVRTC_SUCCESS;
}

static nvrtcResult get_image(nvrtcProgram program, bool ptx, char *image)
{
    if (program->is_ptx == ptx && program->image.bytes)
        memcpy(image, program->image.bytes, program->image.length);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes)
{
    FAIL_IF_ASKED();
    return get_size(program, false, bytes);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *image)
{
    FAIL_IF_ASKED();
    return get_image(program, false, image);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *bytes)
{
    FAIL_IF_ASKED();
    return get_size(program, true, bytes);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *image)
{
    FAIL_IF_ASKED();
    return get_image(program, true, image);
}
