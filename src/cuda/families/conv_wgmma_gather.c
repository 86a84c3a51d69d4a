/* The host's half of kernels/parts/window_gather.cuh. */
#include "core/dtype.h"
#include "cuda/divisor.h"
#include "cuda/families/conv_wgmma_operands.h"

_Static_assert((int)GATHER_AXES == (int)WINDOW_AXES, "a window is described as for a repacking");
_Static_assert(sizeof(gather_args) <= sizeof(tensor_map), "it takes the place of x's map");

int wk_gather_bytes(const wk_tensor *x, const wk_repack_job *windows)
{
    const int64_t bytes = wk_repack_channels_per_read(windows) * wk_dtype_bits(x->dtype) / 8;
    return bytes >= 4 && wk_tensor_bytes(x) / bytes <= INT32_MAX ? (int)bytes : 0;
}

gather_args wk_gather_args(const wk_wgmma_operands *operands)
{
    const wk_repack_job *windows = &operands->x.job;
    const int64_t *strides = windows->from.strides;
    const int64_t run = 8 * operands->gather_bytes / wk_dtype_bits(windows->from.dtype);
    gather_args args = {
        .image = (int)(strides[WK_AXIS_BATCH] / run),
        .depth = (int)(strides[WK_AXIS_DEPTH] / run),
        .height = (int)(strides[WK_AXIS_HEIGHT] / run),
        .width = (int)(strides[WK_AXIS_WIDTH] / run),
        .copies = (int)(windows->from.shape[WK_AXIS_CHANNEL] / run),
    };
    for (int axis = 0; axis < GATHER_AXES; axis++) {
        /* A copy of several elements takes adjacent ones, along the first axis. */
        const bool has_runs = axis == 0 && run > 1;
        args.lengths[axis] = wk_divisor(windows->window[axis].length / (has_runs ? run : 1));
        args.strides[axis] = has_runs ? 1 : (int)(windows->window[axis].stride / run);
    }
    return args;
}
