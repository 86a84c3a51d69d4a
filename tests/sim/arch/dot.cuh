/* The host twin of kernels/arch/dot.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE s32 dot_bytes(u32 a, u32 b, s32 sum, bool a_is_signed, bool b_is_signed);
ENGINE void dot_bytes_4x4(s32 *sums, const u32 *a, const u32 *b, bool a_is_signed, bool b_is_signed);
ENGINE void fma_4x4(float *sums, const u32 *a, const u32 *b);
