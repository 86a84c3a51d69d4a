#include "arch/dot.cuh"
#include "arch/numbers.cuh"
#include "test_args.h"

/* In both, a thread's input is four words of a, four of b and sixteen sums. */
INLINE void read_operands(u32 *words, const u32 *in)
{
    UNROLL
    for (int i = 0; i < 24; i++)
        words[i] = in[24 * thread_index() + i];
}

/* For each mix of signs, the sixteen sums and then the first of them again. */
KERNEL(bytes, test_args, 32, 1)
{
    u32 words[24];
    read_operands(words, args.in);
    UNROLL
    for (int signs = 0; signs < 4; signs++) {
        s32 sums[17];
        UNROLL
        for (int i = 0; i < 16; i++)
            sums[i] = (s32)words[8 + i];
        sums[16] = dot_bytes(words[0], words[4], sums[0], signs / 2, signs % 2);
        dot_bytes_4x4(sums, words, words + 4, signs / 2, signs % 2);
        UNROLL
        for (int i = 0; i < 17; i++)
            args.out[17 * (32 * signs + thread_index()) + i] = (u32)sums[i];
    }
}

KERNEL(floats, test_args, 32, 1)
{
    u32 words[24];
    float sums[16];
    read_operands(words, args.in);
    UNROLL
    for (int i = 0; i < 16; i++)
        sums[i] = f32_from_bits(words[8 + i]);
    fma_4x4(sums, words, words + 4);
    UNROLL
    for (int i = 0; i < 16; i++)
        args.out[16 * thread_index() + i] = bits_of_f32(sums[i]);
}
