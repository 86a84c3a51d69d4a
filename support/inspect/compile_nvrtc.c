/* The library compiles only for a GPU that is there, so this calls the NVRTC that the library found. */
#include "inspect/compile.h"

#include "files/file.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Each of NVRTC's functions returns 0 for success. */
typedef int nvrtc_create(void **program, const char *source, const char *name, int header_count,
                         const char *const *headers, const char *const *header_names);
typedef int nvrtc_compile(void *program, int option_count, const char *const *options);
typedef int nvrtc_destroy(void **program);
typedef int nvrtc_get_size(void *program, size_t *size);
typedef int nvrtc_get(void *program, char *bytes);

/* The cubin, the PTX or the log, with a zero after it. The caller frees it. */
static char *fetch(void *nvrtc, void *program, const char *what, size_t *size)
{
    char name[48];
    snprintf(name, sizeof name, "nvrtcGet%sSize", what);
    nvrtc_get_size *get_size = (nvrtc_get_size *)dlsym(nvrtc, name);
    snprintf(name, sizeof name, "nvrtcGet%s", what);
    nvrtc_get *get = (nvrtc_get *)dlsym(nvrtc, name);
    char *bytes = get_size && get && get_size(program, size) == 0 ? calloc(*size + 1, 1) : NULL;
    if (bytes && get(program, bytes) == 0)
        return bytes;
    free(bytes);
    return NULL;
}

static bool save_product(void *nvrtc, void *program, const compile_job *job, trouble *t)
{
    size_t size = 0;
    char *bytes = fetch(nvrtc, program, after_prefix(job->arch, "compute_") ? "PTX" : "CUBIN", &size);
    const bool saved = bytes && pwrite(job->output->descriptor, bytes, size, 0) == (ssize_t)size;
    free(bytes);
    return saved || give_up(t, TROUBLE_FAILURE, "NVRTC's output cannot be kept in a temporary file");
}

static bool refuse_source(void *nvrtc, void *program, const compile_job *job, trouble *t)
{
    size_t size = 0;
    char *log = fetch(nvrtc, program, "ProgramLog", &size);
    snprintf(t->log, sizeof t->log, "%s", log ? log : "");
    free(log);
    return give_up(t, TROUBLE_INPUT,
                   "NVRTC did not compile it for %s; host code and CUDA's headers need nvcc, which comes "
                   "with the CUDA toolkit or `pip install nvidia-cuda-nvcc`",
                   job->arch);
}

typedef struct {
    char text[PATH_MAX + 64];
} option;

static option include_beside(const char *file, const char *relative)
{
    const char *slash = strrchr(file, '/');
    option result;
    snprintf(result.text, sizeof result.text, "-I%.*s/%s", slash ? (int)(slash - file) : 1,
             slash ? file : ".", relative);
    return result;
}

static bool compile_program(void *nvrtc, void *program, const char *library, const compile_job *job,
                            trouble *t)
{
    /* CUDA's headers are there in a toolkit and in CUDA 13's wheels, and then in CUDA 12's. */
    option own[] = {{""},
                    include_beside(job->path, ""),
                    include_beside(library, "../include"),
                    include_beside(library, "../include/cccl"),
                    include_beside(library, "../../cuda_runtime/include"),
                    include_beside(library, "../../cuda_nvcc/include")};
    snprintf(own[0].text, sizeof own[0].text, "-arch=%s", job->arch);
    const int own_count = sizeof own / sizeof *own, count = own_count + job->option_count;
    const char **options = (const char **)calloc((size_t)count, sizeof *options);
    if (!options)
        return give_up_for_memory(t);
    for (int i = 0; i < count; i++)
        options[i] = i < own_count ? own[i].text : job->options[i - own_count];
    nvrtc_compile *compile = (nvrtc_compile *)dlsym(nvrtc, "nvrtcCompileProgram");
    const bool compiled = compile && compile(program, count, options) == 0;
    free((void *)options);
    return compiled ? save_product(nvrtc, program, job, t) : refuse_source(nvrtc, program, job, t);
}

static bool compile_source(void *nvrtc, const char *source, const char *library, const compile_job *job,
                           trouble *t)
{
    nvrtc_create *create = (nvrtc_create *)dlsym(nvrtc, "nvrtcCreateProgram");
    nvrtc_destroy *destroy = (nvrtc_destroy *)dlsym(nvrtc, "nvrtcDestroyProgram");
    void *program = NULL;
    if (!create || !destroy || create(&program, source, job->path, 0, NULL, NULL) != 0)
        return give_up(t, TROUBLE_FAILURE, "%.300s did not take the source", library);
    const bool well = compile_program(nvrtc, program, library, job, t);
    destroy(&program);
    return well;
}

bool compile_with_nvrtc(const char *library, const compile_job *job, trouble *t)
{
    file_contents file;
    file_error error;
    if (!file_read(job->path, &file, &error))
        return give_up(t, TROUBLE_INPUT, "%s", error.text);
    char *source = file.size ? strndup((const char *)file.bytes, file.size) : strdup("");
    file_release(&file);
    if (!source)
        return give_up_for_memory(t);
    void *nvrtc = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    const bool well = nvrtc ? compile_source(nvrtc, source, library, job, t)
                            : give_up(t, TROUBLE_UNAVAILABLE, "NVRTC cannot be loaded: %s", dlerror());
    if (nvrtc)
        dlclose(nvrtc);
    free(source);
    return well;
}
