/* The host's half of kernels/parts/epilogue.cuh, for every family. */
#pragma once

#include "core/kernel_spec.h"
#include "core/problem.h"
#include "parts/epilogue_args.h"

/* The most elements along an axis, a power of two of at most 16 bytes, that are one aligned access in y and
 * in the addend if they start at a multiple of their number. It divides `length`, but for s4's spare nibble.
 */
int wk_output_run(const wk_problem *problem, int axis, int64_t length);

/* Whether each pair of channels that starts at an even one is one aligned access, in y and in the addend. */
bool wk_pairs_are_aligned(const wk_problem *problem);

/* Starts a spec for the problem's target, with the epilogue's constants and W_TYPE. `pairs_aligned` is at
 * most wk_pairs_are_aligned(): a kernel whose pairs can start at odd channels passes false, and cannot store
 * s4. The spec points into the problem. */
wk_kernel_spec wk_spec_with_epilogue(const char *name, const wk_problem *problem, bool pairs_aligned);

/* Without addresses. */
epilogue_args wk_epilogue_args(const wk_problem *problem);

static inline tensor_strides wk_strides_of(const wk_tensor *tensor)
{
    const int64_t *strides = tensor->strides;
    return (tensor_strides){strides[WK_AXIS_BATCH], strides[WK_AXIS_CHANNEL], strides[WK_AXIS_DEPTH],
                            strides[WK_AXIS_HEIGHT], strides[WK_AXIS_WIDTH]};
}

static inline void wk_epilogue_point(epilogue_args *args, const wk_buffers *buffers)
{
    args->y = buffers->operand[WK_Y];
    args->addend = buffers->operand[WK_ADDEND];
    args->bias.data = buffers->operand[WK_BIAS];
    args->scale.data = buffers->operand[WK_SCALE];
    args->out_scale.data = buffers->operand[WK_OUT_SCALE];
}
