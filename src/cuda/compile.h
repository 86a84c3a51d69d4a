/* From a kernel's name and constants to its machine code. */
#pragma once

#include "core/kernel_spec.h"
#include "core/text.h"

#include "warpknit.h"

/* Fills the empty `cubin` from the disk cache, or else from NVRTC. The caller frees it in either outcome. */
wk_status wk_cuda_compile(const wk_kernel_spec *spec, int compute_capability, wk_text *cubin);
