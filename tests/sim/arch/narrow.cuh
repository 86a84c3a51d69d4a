/* The host twin of kernels/arch/narrow.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE u32 load_shared_narrow(u32 from, int bytes);
