#include "cpu/packed_filter.h"

#include "core/dtype.h"
#include "cpu/cpu.h"

#include <string.h>

/* Panels would be far larger than a filter of bytes, or than one whose groups are narrow. */
bool wk_filter_packs_to_panels(const wk_problem *problem)
{
    return wk_dtype_is_wide_float(problem->operand[WK_W].dtype) &&
           (problem->conv.groups == 1 || wk_is_depthwise(&problem->conv));
}

void wk_pack_weights(const wk_microkernels *microkernels, const wk_problem *problem, const void *filter,
                     int64_t first, wk_span terms, int64_t columns, wk_packing to)
{
    const wk_tensor *w = &problem->operand[WK_W];
    const int64_t channels = w->shape[WK_AXIS_CHANNEL], term_stride = wk_term_stride(w);
    wk_matrix from = {w->dtype,    (void *)filter, first + terms.first * term_stride,
                      term_stride, w->strides[0],  0};
    if (term_stride >= 0) {
        microkernels->pack(&from, terms.count, columns, &to);
        return;
    }
    from.row_stride = w->strides[WK_AXIS_CHANNEL];
    for (wk_tap tap; terms.count > 0; terms = wk_span_after(terms, tap.channels.count)) {
        wk_list_taps(problem, wk_span_head(terms, channels - terms.first % channels), &tap);
        from.first = first + wk_offset_in_filter(w, &tap);
        microkernels->pack(&from, tap.channels.count, columns, &to);
        to.values += tap.channels.count * to.row_stride;
    }
}

int64_t wk_cpu_packed_filter_bytes(const wk_device *device, const wk_problem *problem)
{
    (void)device;
    const wk_tensor plain = wk_plain_filter(problem);
    if (!wk_filter_packs_to_panels(problem))
        return wk_tensor_bytes(&plain);
    return wk_round_up(problem->conv.k, WK_MICRO_COLUMNS) * wk_problem_terms(problem) *
           (int64_t)sizeof(float);
}

static void pack_panels(const wk_problem *problem, const void *filter, float *panels)
{
    const int64_t terms = wk_problem_terms(problem), k = problem->conv.k;
    const wk_packing to = {panels, WK_MICRO_COLUMNS, terms * WK_MICRO_COLUMNS, 0};
    if (k % WK_MICRO_COLUMNS != 0)
        memset(panels + k / WK_MICRO_COLUMNS * to.panel_stride, 0, (size_t)to.panel_stride * sizeof *panels);
    wk_pack_weights(wk_best_microkernels(), problem, filter, 0, (wk_span){0, terms}, k, to);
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
    if (wk_filter_packs_to_panels(problem)) {
        pack_panels(problem, filter, packed);
        return WK_OK;
    }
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
