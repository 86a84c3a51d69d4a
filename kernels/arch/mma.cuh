/* The warp's matrix instructions: sums of 16 rows by 8 columns += A * B, where a row of A and a column of B
 * have 32 or 16 bytes. Counted in bytes, every type has one layout. Lane 4 * r + q holds
 *
 *     a[0], a[1]         word q of A's rows r and r + 8;   a[2], a[3]: word q + 4 of the same
 *     b[0], b[1]         words q and q + 4 of B's column r
 *     sums[0], sums[1]   columns 2 * q and 2 * q + 1 of row r;   sums[2], sums[3]: of row r + 8
 *
 * Constants: MMA_A_TYPE and MMA_B_TYPE, where TYPE_F32 stands for tf32. Integer sums saturate. */
#pragma once

#include "arch/base.cuh"
#include "parts/dtype.h"

#if MMA_A_TYPE == TYPE_F32
#define MMA_FORM_32 "m16n8k8.row.col.f32.tf32.tf32.f32"
#elif MMA_A_TYPE == TYPE_F16
#define MMA_FORM_32 "m16n8k16.row.col.f32.f16.f16.f32"
#elif MMA_A_TYPE == TYPE_BF16
#define MMA_FORM_32 "m16n8k16.row.col.f32.bf16.bf16.f32"
#elif MMA_A_TYPE == TYPE_S4
#define MMA_FORM_32 "m16n8k64.row.col.satfinite.s32.s4.s4.s32"
#define MMA_FORM_8X8 "m8n8k32.row.col.satfinite.s32.s4.s4.s32"
#elif TYPE_IS_INTEGER(MMA_A_TYPE)
#define MMA_FORM_32 "m16n8k32.row.col.satfinite.s32" MMA_A_NAME MMA_B_NAME ".s32"
#define MMA_FORM_8X8 "m8n8k16.row.col.satfinite.s32" MMA_A_NAME MMA_B_NAME ".s32"
#else
#define MMA_FORM_32 "m16n8k32.row.col.f32" MMA_A_NAME MMA_B_NAME ".f32"
#endif

#if MMA_A_TYPE == TYPE_S8
#define MMA_A_NAME ".s8"
#elif MMA_A_TYPE == TYPE_U8
#define MMA_A_NAME ".u8"
#elif MMA_A_TYPE == TYPE_F8E4M3
#define MMA_A_NAME ".e4m3"
#else
#define MMA_A_NAME ".e5m2"
#endif

#if MMA_B_TYPE == TYPE_S8
#define MMA_B_NAME ".s8"
#elif MMA_B_TYPE == TYPE_U8
#define MMA_B_NAME ".u8"
#elif MMA_B_TYPE == TYPE_F8E4M3
#define MMA_B_NAME ".e4m3"
#else
#define MMA_B_NAME ".e5m2"
#endif

#if TYPE_IS_INTEGER(MMA_A_TYPE)
typedef s32 mma_sum;
#define MMA_SUM "+r"
#else
typedef float mma_sum;
#define MMA_SUM "+f"
#endif

/* From sm_80; fp8 from sm_89. */
INLINE void mma_32_bytes(mma_sum *sums, const u32 *a, const u32 *b)
{
    asm volatile("mma.sync.aligned." MMA_FORM_32
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : MMA_SUM(sums[0]), MMA_SUM(sums[1]), MMA_SUM(sums[2]), MMA_SUM(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/* For f16 and the integers, from sm_75. Integers take an instruction for each 8 rows. */
INLINE void mma_16_bytes(mma_sum *sums, const u32 *a, const u32 *b)
{
#if TYPE_IS_INTEGER(MMA_A_TYPE)
    UNROLL
    for (int half = 0; half < 2; half++)
        asm volatile("mma.sync.aligned." MMA_FORM_8X8 " {%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+r"(sums[2 * half]), "+r"(sums[2 * half + 1])
                     : "r"(a[half]), "r"(b[0]));
#else
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]));
#endif
}

/* To nearest, with ties away from zero; the instruction alone would cut the low bits off. From sm_80. */
INLINE u32 round_to_tf32(u32 bits)
{
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
}

/* These two widen the low (0) or the high (1) pair of four fp8 to f16, which is exact. */
INLINE u32 widen_f8e5m2(u32 four, int pair)
{
    return __byte_perm(four, 0, pair ? 0x3424 : 0x1404);
}

INLINE u32 widen_f8e4m3(u32 four, int pair)
{
    u32 wide;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"((u16)(four >> 16 * pair)));
#else
    /* Moved into an f16's fields, a number is 256 times too small. Only NaN's magnitude carries into the
     * exponent's top bit, which then fills the exponent. */
    const u32 spread = widen_f8e5m2(four, pair), magnitudes = spread >> 1 & 0x3F803F80;
    const u32 moved = magnitudes | (spread & 0x80008000) | ((magnitudes + 0x00800080) & 0x40004000);
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(wide) : "r"(moved), "r"(0x5C005C00));
#endif
    return wide;
}
