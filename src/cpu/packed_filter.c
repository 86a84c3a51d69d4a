/* On the CPU a packed filter has its channels last and no gaps, which is the order of the terms. */
#include "core/arithmetic.h"
#include "cpu/cpu.h"

#include <string.h>

int64_t wk_cpu_packed_filter_bytes(const wk_device *device, const wk_problem *problem)
{
    (void)device;
    const wk_tensor packed = wk_plain_filter(problem);
    return wk_tensor_bytes(&packed);
}

/* Copies the channels of one tap, and returns the end of the copy. Two of s4 move as one byte. */
static char *copy_channels(const wk_tensor *w, const char *filter, int64_t first, char *packed)
{
    const int64_t channels = w->shape[WK_AXIS_CHANNEL], bytes = wk_dtype_bits(w->dtype) / 8;
    if (w->dtype == WK_S4)
        return mempcpy(packed, filter + first / 2, (size_t)wk_divide_up(channels, 2));
    for (int64_t c = 0; c < channels; c++)
        packed = mempcpy(packed, filter + (first + c * w->strides[WK_AXIS_CHANNEL]) * bytes, (size_t)bytes);
    return packed;
}

wk_status wk_cpu_pack_filter(wk_device *device, const wk_problem *problem, const void *filter, void *packed,
                             wk_stream stream)
{
    (void)device, (void)stream;
    const wk_tensor *w = &problem->operand[WK_W];
    const int64_t *shape = w->shape, *strides = w->strides;
    for (int64_t k = 0; k < shape[WK_AXIS_BATCH]; k++)
        for (int64_t t = 0; t < shape[WK_AXIS_DEPTH]; t++)
            for (int64_t r = 0; r < shape[WK_AXIS_HEIGHT]; r++)
                for (int64_t s = 0; s < shape[WK_AXIS_WIDTH]; s++) {
                    const int64_t first = k * strides[WK_AXIS_BATCH] + t * strides[WK_AXIS_DEPTH] +
                                          r * strides[WK_AXIS_HEIGHT] + s * strides[WK_AXIS_WIDTH];
                    packed = copy_channels(w, filter, first, packed);
                }
    return WK_OK;
}
