/* Turns CUDA source or PTX into a cubin for one architecture, or source into PTX for compute_XY. */
#pragma once

#include "inspect/tool.h"

typedef struct {
    const char *path;
    const char *arch;
    char *const *options; /* the user's, for the compiler */
    int option_count;
    const scratch_file *output;
} compile_job;

bool compile_with_nvcc(const char *nvcc, const compile_job *job, trouble *t);
bool compile_with_nvrtc(const char *library, const compile_job *job, trouble *t);
bool compile_with_ptxas(const char *ptxas, const compile_job *job, trouble *t);
