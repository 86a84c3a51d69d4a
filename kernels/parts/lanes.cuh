/* Combining a value over each group of `lanes` adjacent lanes, a constant power of two up to 32. Every lane
 * of the warp takes part, and all those of a group get the same bits. */
#pragma once

#include "arch/numbers.cuh"

INLINE float exchange_f32(float value, int lane_bits)
{
    return f32_from_bits(warp_exchange(bits_of_f32(value), lane_bits));
}

INLINE float sum_over_lanes(float value, int lanes)
{
    UNROLL
    for (int bit = 1; bit < lanes; bit *= 2)
        value += exchange_f32(value, bit);
    return value;
}

/* It ignores NaN. */
INLINE float max_over_lanes(float value, int lanes)
{
    UNROLL
    for (int bit = 1; bit < lanes; bit *= 2)
        value = max_f32(value, exchange_f32(value, bit));
    return value;
}
