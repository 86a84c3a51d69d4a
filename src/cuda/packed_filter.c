#include "cuda/packed_filter.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/repacking.h"

enum { SECTION_ALIGNMENT = 128 };

wk_tensor wk_wgmma_filter(const wk_problem *problem)
{
    const wk_tensor *w = &problem->operand[WK_W];
    return wk_channels_last_like(w, w->dtype == WK_S4 ? WK_S8 : w->dtype, 128 / wk_dtype_bits(w->dtype));
}

int64_t wk_wgmma_filter_offset(const wk_problem *problem)
{
    const wk_tensor plain = wk_plain_filter(problem), padded = wk_wgmma_filter(problem);
    const bool same =
        padded.dtype == plain.dtype && padded.shape[WK_AXIS_CHANNEL] == plain.shape[WK_AXIS_CHANNEL];
    return same ? 0 : wk_round_up(wk_tensor_bytes(&plain), SECTION_ALIGNMENT);
}

/* The wgmma tier takes several groups only if their channels need no padding. */
static bool has_second_form(const wk_device *device, const wk_problem *problem)
{
    const bool padded =
        wk_wgmma_filter(problem).shape[WK_AXIS_CHANNEL] != problem->conv.c / problem->conv.groups;
    return device->info.compute_capability == 90 && wk_wgmma_filter_offset(problem) > 0 &&
           !(padded && problem->conv.groups > 1);
}

int64_t wk_cuda_packed_filter_bytes(const wk_device *device, const wk_problem *problem)
{
    const wk_tensor plain = wk_plain_filter(problem), padded = wk_wgmma_filter(problem);
    return has_second_form(device, problem) ? wk_wgmma_filter_offset(problem) + wk_tensor_bytes(&padded)
                                            : wk_tensor_bytes(&plain);
}

static wk_status repack_once(wk_device *device, const wk_tensor *from, const wk_tensor *to,
                             const void *source, void *target, wk_stream stream)
{
    wk_repack repack;
    WK_TRY(wk_repack_prepare(device, &(wk_repack_job){.from = *from, .to = *to}, false, &repack));
    return wk_repack_run(&repack, source, target, stream);
}

wk_status wk_cuda_pack_filter(wk_device *device, const wk_problem *problem, const void *filter, void *packed,
                              wk_stream stream)
{
    const wk_tensor *w = &problem->operand[WK_W];
    const wk_tensor plain = wk_plain_filter(problem), padded = wk_wgmma_filter(problem);
    if (wk_tensor_same_layout(w, &plain))
        WK_TRY(device->backend->copy(device, packed, filter, wk_tensor_bytes(&plain), stream));
    else
        WK_TRY(repack_once(device, w, &plain, filter, packed, stream));
    if (!has_second_form(device, problem))
        return WK_OK;
    return repack_once(device, w, &padded, filter, (char *)packed + wk_wgmma_filter_offset(problem), stream);
}
