/* The host's half of kernels/parts/divisor.h. */
#pragma once

#include "parts/divisor.h"

#include <stdint.h>

/* `value` is from 1 to 2^31 - 1. The multiplier is the low 32 bits of 2^(32 + shift) / value, rounded up. */
static inline divisor wk_divisor(int64_t value)
{
    const unsigned shift = value > 1 ? 64U - (unsigned)__builtin_clzll((uint64_t)value - 1) : 0;
    const uint64_t excess = (UINT64_C(1) << shift) - (uint64_t)value;
    return (divisor){(int)value, (unsigned)((excess << 32) / (uint64_t)value + 1), shift};
}
