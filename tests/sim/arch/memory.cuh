/* The host twin of kernels/arch/memory.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE u32 shared_base(void);
ENGINE void load_global(u32 *words, const void *from, int bytes);
ENGINE void store_global(void *to, const u32 *words, int bytes);
ENGINE void store_shared(u32 to, const u32 *words, int bytes);
ENGINE void load_shared_x4(u32 *words, u32 from);
ENGINE void load_shared(u32 *words, u32 from, int bytes);
ENGINE void load_matrices_x2(u32 *words, u32 row);
ENGINE void load_matrices_x4(u32 *words, u32 row);
ENGINE void load_transposed_matrices_x4(u32 *words, u32 row);
ENGINE void store_matrices_x4(u32 row, const u32 *words);
