#include "arch/numbers.cuh"
#include "test_args.h"

/* A kernel whose threads each work out `result` from three words of input, a, b and c. */
#define EACH(name, result)                                                            \
    KERNEL(name, test_args, 128, 1)                                                   \
    {                                                                                 \
        const int i = 128 * block_index() + thread_index();                           \
        const u32 a = args.in[3 * i], b = args.in[3 * i + 1], c = args.in[3 * i + 2]; \
        const float x = f32_from_bits(a), y = f32_from_bits(b), z = f32_from_bits(c); \
        (void)x, (void)y, (void)z;                                                    \
        args.out[i] = (u32)(result);                                                  \
    }

EACH(multiply_high, multiply_high(a, b))
EACH(multiply_f32, bits_of_f32(multiply_f32(x, y) + z))
EACH(fma_f32, bits_of_f32(fma_f32(x, y, z)))
EACH(exp2_f32, bits_of_f32(exp2_f32(x)))
EACH(reciprocal_f32, bits_of_f32(reciprocal_f32(x)))
EACH(divide_f32, bits_of_f32(divide_f32(x, y)))
EACH(sqrt_f32, bits_of_f32(sqrt_f32(x)))
EACH(max_f32, bits_of_f32(max_f32(x, y)))
EACH(log_f32, bits_of_f32(log_f32(x)))
EACH(add_saturating, add_saturating((s32)a, (s32)b))
EACH(f32_from_f16, bits_of_f32(f32_from_f16((u16)a)))
EACH(f32_from_f8e4m3, bits_of_f32(f32_from_f8e4m3((u8)a)))
EACH(round_to_s32, round_to_s32(x))
EACH(pack_f16, pack_f16(x, y))
EACH(pack_bf16, pack_bf16(x, y))
EACH(pack_f8e4m3, pack_f8e4m3(x, y))
EACH(pack_f8e5m2, pack_f8e5m2(x, y))
EACH(pack_u8, pack_u8((s32)a, (s32)b))
EACH(pack_s8, pack_s8((s32)a, (s32)b))
EACH(pack_s4, pack_s4((s32)a, (s32)b))
