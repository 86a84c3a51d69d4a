/* From a pass of attention's wgmma tier to its kernel, its tensor maps and its launch. */
#pragma once

#include "cuda/families/attention_wgmma_pass.h"
#include "cuda/kernel.h"

typedef struct {
    attention_wgmma_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    int own[2], streamed[2], result[2]; /* the problem's operands, or -1 */
    bool by_keys;
} wk_attention_launch;

/* Whether the copy engine can move the operand's rows. */
bool wk_attention_can_map(const wk_tensor *tensor);

wk_kernel_spec wk_attention_pass_spec(const wk_problem *problem, const wk_attention_pass *pass, int turns);

wk_status wk_attention_pass_prepare(const wk_problem *problem, wk_device *device,
                                    const wk_attention_pass *pass, int turns, wk_attention_launch *prepared);

wk_status wk_attention_pass_launch(wk_device *device, const wk_attention_launch *prepared,
                                   const wk_buffers *buffers, wk_stream stream);
