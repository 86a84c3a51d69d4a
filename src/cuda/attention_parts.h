/* The host's half of what all attention kernels share: kernels/parts/attention_*, and the row terms. */
#pragma once

#include "attention_row_terms.h"
#include "core/attention.h"
#include "cuda/kernel.h"

/* NULL if the kernels' 32-bit counts can hold the problem, or else the reason. */
const char *wk_attention_size_limit(const wk_problem *problem);

/* The constant MASK_ACCESS. */
int wk_attention_mask_access(const wk_tensor *mask);

/* With the constants of parts/attention_scores.cuh. */
wk_kernel_spec wk_attention_spec(const char *name, const wk_problem *problem);

/* These two leave the addresses null. */
attention_tensor wk_attention_tensor(const wk_problem *problem, int operand);
attention_args wk_attention_shared_args(const wk_problem *problem);

typedef struct {
    attention_row_terms_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} wk_row_terms;

/* They take the start of the workspace: a multiple of 16 bytes. */
int64_t wk_row_terms_bytes(const wk_problem *problem);
double wk_row_terms_microseconds(const wk_problem *problem, const wk_device *device);
wk_kernel_spec wk_row_terms_spec(const wk_problem *problem);
wk_status wk_row_terms_prepare(const wk_problem *problem, wk_device *device, wk_row_terms *prepared);
wk_status wk_row_terms_launch(const wk_row_terms *prepared, const wk_buffers *buffers, wk_stream stream);
