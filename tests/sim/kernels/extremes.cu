#include "arch/extremes.cuh"
#include "arch/numbers.cuh"
#include "test_args.h"

KERNEL(maxima, test_args, 64, 1)
{
    const u32 *pair = args.in + 2 * thread_index();
    args.out[thread_index()] = bits_of_f32(max_keeping_nan(f32_from_bits(pair[0]), f32_from_bits(pair[1])));
}

KERNEL(magnitudes, test_args, 32, 1)
{
    args.out[thread_index()] = bits_of_f32(magnitude_of(f32_from_bits(args.in[thread_index()])));
}

KERNEL(truncations, test_args, 32, 1)
{
    args.out[thread_index()] = truncate_to_u32(f32_from_bits(args.in[thread_index()]));
}
