/* Finds the kernels in a file, and what each holds. */
#pragma once

#include "inspect/module.h"
#include "inspect/tool.h"

typedef enum { INPUT_BINARY, INPUT_PTX, INPUT_SOURCE } input_kind;

typedef struct {
    const char *path;
    input_kind kind;
    const char *compiler; /* the path of nvcc, NVRTC or ptxas; NULL where none is needed */
    bool compiler_is_nvrtc;
    char *const *options; /* for the compiler */
    int option_count;
    function_sink sink;
} inspection;

bool inspect_kind_of(const char *path, input_kind *kind, trouble *t);

/* Source and PTX are compiled for `arch`. Of a binary, only the code for `arch` is read, where sm_90 includes
 * sm_90a. NULL takes PTX or a binary as it is. */
bool inspect_file(const inspection *job, const char *arch, trouble *t);

typedef struct {
    char text[512];
} arch_list;

/* Such as "sm_80, compute_80", without reading the code itself. Empty where the tool does not say. */
arch_list inspect_archs_in(const char *binary);
