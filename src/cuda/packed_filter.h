/* A packed filter on a GPU. Its form must not depend on which family runs, so it starts with a plain copy,
 * which all can read. After that comes the form that the wgmma tier wants, where that differs. */
#pragma once

#include "core/family.h"

/* That form: channels padded to 16 bytes, or for s4 widened. At offset 0 it is the plain copy itself. */
wk_tensor wk_wgmma_filter(const wk_problem *problem);
int64_t wk_wgmma_filter_offset(const wk_problem *problem);

/* Packing may compile a kernel. */
int64_t wk_cuda_packed_filter_bytes(const wk_device *device, const wk_problem *problem);
wk_status wk_cuda_pack_filter(wk_device *device, const wk_problem *problem, const void *filter, void *packed,
                              wk_stream stream);
