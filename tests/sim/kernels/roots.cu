#include "arch/numbers.cuh"
#include "arch/roots.cuh"
#include "test_args.h"

KERNEL(inverse_root, test_args, 32, 1)
{
    args.out[thread_index()] = bits_of_f32(inverse_root_f32(f32_from_bits(args.in[thread_index()])));
}
