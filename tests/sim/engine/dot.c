/* Products on the ordinary cores. */
#include "arch/dot.cuh"
#include "engine/bits.h"

#include <math.h>

static s32 byte_of(u32 word, int index, bool is_signed)
{
    const s32 bias = is_signed ? 128 : 0;
    return ((s32)(word >> 8 * index & 0xFF) ^ bias) - bias;
}

static s32 dot(u32 a, u32 b, s32 sum, bool a_is_signed, bool b_is_signed)
{
    s32 products = 0;
    for (int index = 0; index < 4; index++)
        products += byte_of(a, index, a_is_signed) * byte_of(b, index, b_is_signed);
    return (s32)((u32)sum + (u32)products);
}

s32 dot_bytes(u32 a, u32 b, s32 sum, bool a_is_signed, bool b_is_signed)
{
    return dot(a, b, sum, a_is_signed, b_is_signed);
}

void dot_bytes_4x4(s32 *restrict sums, const u32 *a, const u32 *b, bool a_is_signed, bool b_is_signed)
{
    for (int row = 0; row < 4; row++)
        for (int column = 0; column < 4; column++, sums++)
            *sums = dot(a[row], b[column], *sums, a_is_signed, b_is_signed);
}

/* Where x86-64 has the instruction, a call to fmaf for each product would take most of a test's time. */
#ifdef __x86_64__
__attribute__((target_clones("fma", "default")))
#endif
static void
fuse_4x4(float *restrict sums, const u32 *a, const u32 *b)
{
    for (int row = 0; row < 4; row++)
        for (int column = 0; column < 4; column++, sums++)
            *sums = fmaf(sim_float(a[row]), sim_float(b[column]), *sums);
}

void fma_4x4(float *sums, const u32 *a, const u32 *b)
{
    fuse_4x4(sums, a, b);
}
