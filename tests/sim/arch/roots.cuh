/* The host twin of kernels/arch/roots.cuh. */
#pragma once

#include "arch/base.cuh"

ENGINE float inverse_root_f32(float value);
