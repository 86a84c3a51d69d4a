/* From a kernel's name and constants to its machine code. */
#pragma once

#include "core/kernel_spec.h"
#include "core/text.h"

#include "warpknit.h"

/* Fills the empty `image` from the disk cache, or else from NVRTC. The caller frees it in either outcome.
 * It is a cubin, or PTX if the spec's target is older than the device or the device is newer than NVRTC. */
wk_status wk_cuda_compile(const wk_kernel_spec *spec, int device_capability, wk_text *image);

static inline int wk_spec_target(const wk_kernel_spec *spec, int device_capability)
{
    return spec->compute_capability ? spec->compute_capability : device_capability;
}
