/* A packed filter on a GPU. Its form must not depend on which family runs, so it starts with a plain copy,
 * which all can read. After that comes the form that the wgmma tier wants, where that differs. */
#pragma once

#include "core/family.h"

/* How a run's w lies in memory: as the caller has it or, if it is packed, channels-last without gaps. */
wk_tensor wk_filter_as_given(const wk_problem *problem);

/* Loads no kernel: one is compiled when a filter is first packed. */
int64_t wk_cuda_packed_filter_bytes(const wk_problem *problem, const wk_device *device);
wk_status wk_cuda_pack_filter(const wk_problem *problem, wk_device *device, const void *filter, void *packed,
                              wk_stream stream);
