#include "cuda/runs.h"

#include "core/arithmetic.h"

int64_t wk_run_along(const wk_tensor *tensor, int along, int64_t length)
{
    if (tensor->strides[along] != 1)
        return 1;
    int64_t multiples =
        length | 8 * wk_min(tensor->alignment, WK_USEFUL_ALIGNMENT) / wk_dtype_bits(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (axis != along)
            multiples |= tensor->strides[axis];
    return multiples & -multiples;
}

bool wk_join_pixels(wk_tensor *tensor)
{
    int64_t spacing = 0, length = 1;
    for (int axis = WK_AXIS_WIDTH; axis >= WK_AXIS_DEPTH; axis--) {
        spacing = length == 1 ? tensor->strides[axis] : spacing;
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != spacing * length)
            return false;
        length *= tensor->shape[axis];
    }
    tensor->shape[WK_AXIS_DEPTH] = tensor->shape[WK_AXIS_HEIGHT] = 1;
    tensor->strides[WK_AXIS_DEPTH] = tensor->strides[WK_AXIS_HEIGHT] = 0;
    tensor->shape[WK_AXIS_WIDTH] = length;
    tensor->strides[WK_AXIS_WIDTH] = spacing;
    return true;
}
