/* The part of NVRTC that the library uses, declared here so that building needs no toolkit. Names are those
 * of NVIDIA's nvrtc.h, and tests/test_declarations.py holds every one against it. */
#pragma once

#include "core/text.h"

#include "warpknit.h"

typedef struct _nvrtcProgram *nvrtcProgram;

typedef enum {
    NVRTC_SUCCESS = 0,
    NVRTC_ERROR_OUT_OF_MEMORY = 1,
    NVRTC_ERROR_COMPILATION = 6,
    NVRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7
} nvrtcResult;

/* X(name, exported symbol, parameters...). Each returns an nvrtcResult.
 *
 * A program is named NAME.cu, and its headers as they are included ("arch/base.cuh"). Its options are
 * -arch=sm_XY or -arch=compute_XY, -DNAME=VALUE for each constant, and switches that only a real NVRTC cares
 * about. */
#define WK_NVRTC_FUNCTIONS(X)                                                                  \
    X(nvrtcVersion, nvrtcVersion, int *, int *)                                                \
    X(nvrtcGetNumSupportedArchs, nvrtcGetNumSupportedArchs, int *)                             \
    X(nvrtcGetSupportedArchs, nvrtcGetSupportedArchs, int *)                                   \
    X(nvrtcCreateProgram, nvrtcCreateProgram, nvrtcProgram *, const char *, const char *, int, \
      const char *const *, const char *const *)                                                \
    X(nvrtcDestroyProgram, nvrtcDestroyProgram, nvrtcProgram *)                                \
    X(nvrtcAddNameExpression, nvrtcAddNameExpression, nvrtcProgram, const char *)              \
    X(nvrtcGetLoweredName, nvrtcGetLoweredName, nvrtcProgram, const char *, const char **)     \
    X(nvrtcCompileProgram, nvrtcCompileProgram, nvrtcProgram, int, const char *const *)        \
    X(nvrtcGetProgramLogSize, nvrtcGetProgramLogSize, nvrtcProgram, size_t *)                  \
    X(nvrtcGetProgramLog, nvrtcGetProgramLog, nvrtcProgram, char *)                            \
    X(nvrtcGetPTXSize, nvrtcGetPTXSize, nvrtcProgram, size_t *)                                \
    X(nvrtcGetPTX, nvrtcGetPTX, nvrtcProgram, char *)                                          \
    X(nvrtcGetCUBINSize, nvrtcGetCUBINSize, nvrtcProgram, size_t *)                            \
    X(nvrtcGetCUBIN, nvrtcGetCUBIN, nvrtcProgram, char *)

typedef struct {
#define X(name, symbol, ...) nvrtcResult (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    WK_NVRTC_FUNCTIONS(X)
#undef X
    int version;        /* 13000 for 13.0; 0 if there is no NVRTC */
    const char *path;   /* NULL likewise */
    int64_t file_bytes; /* tells apart the patch releases of one version */
    const char *advice; /* why no kernel can be compiled; NULL if one can */
} wk_cuda_nvrtc;

/* Filled by the first wk_nvrtc_load(), and constant from then on. */
extern wk_cuda_nvrtc wk_nvrtc;

/* WK_ERR_MISSING, with the advice as its message, unless there is an NVRTC whose output the driver runs. */
wk_status wk_nvrtc_load(void);

/* The newest compute capability (90 for 9.0) that the loaded NVRTC knows and that is no newer than `wanted`.
 * WK_ERR_MISSING if there is none. */
wk_status wk_nvrtc_choose_target(int wanted, int *target);

typedef struct {
    const char *file, *source;
    int header_count, option_count, instance_count;
    const char *const *header_names, *const *header_texts, *const *options, *const *instances;
} wk_nvrtc_job;

/* Fills the empty `image` with a cubin, or with PTX for compute_XY, and adds a zero and a symbol for each
 * instance. The caller frees it in either outcome. With WK_ERR_COMPILE the message is the compiler's log. */
wk_status wk_nvrtc_compile(const wk_nvrtc_job *job, wk_text *image);
