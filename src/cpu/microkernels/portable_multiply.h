/* One tile of products, in the compiler's generic vectors. The file that includes this defines VECTOR_BYTES.
 *
 * Integers are multiplied as floats too: that is exact up to WK_MICRO_MAX_DEPTH, and no integer product that
 * portable C can express is as fast. Their sums leave the tile as s32. */
#pragma once

#include "cpu/microkernels/microkernels.h"

#include <string.h>

typedef float real_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t integer_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t unsigned_vector __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / sizeof(float), VECTORS = WK_MICRO_COLUMNS / LANES };

/* The build forbids fusing a multiplication with an addition. Here, and only here, it is wanted. */
#ifdef __clang__
#define MAY_FUSE
#define MAY_FUSE_HERE _Pragma("STDC FP_CONTRACT ON")
#else
#define MAY_FUSE __attribute__((optimize("fp-contract=fast")))
#define MAY_FUSE_HERE
#endif

/* The tile stays in registers only if every index into it is a constant. */
#define UNROLL _Pragma("GCC unroll 8")

static inline void put_reals(real_vector value, wk_sum *sums, bool accumulate)
{
    if (accumulate) {
        real_vector before;
        memcpy(&before, sums, sizeof before);
        value += before;
    }
    memcpy(sums, &value, sizeof value);
}

static inline void put_integers(real_vector whole_numbers, wk_sum *sums, bool accumulate)
{
    integer_vector value = __builtin_convertvector(whole_numbers, integer_vector);
    if (accumulate) {
        integer_vector before;
        memcpy(&before, sums, sizeof before);
        const integer_vector wrapped = (integer_vector)((unsigned_vector)before + (unsigned_vector)value);
        const integer_vector overflowed = ((before ^ wrapped) & (value ^ wrapped)) < 0;
        value = (wrapped & ~overflowed) | (((before < 0) ^ INT32_MAX) & overflowed);
    }
    memcpy(sums, &value, sizeof value);
}

MAY_FUSE __attribute__((always_inline)) static inline void
multiply(const float *a, const float *b, int64_t depth, real_vector tile[WK_MICRO_ROWS][VECTORS])
{
    MAY_FUSE_HERE
    for (int64_t d = 0; d < depth; d++) {
        real_vector weights[VECTORS];
        UNROLL
        for (int64_t j = 0; j < VECTORS; j++)
            memcpy(&weights[j], b + d * WK_MICRO_COLUMNS + j * LANES, sizeof weights[j]);
        UNROLL
        for (int64_t i = 0; i < WK_MICRO_ROWS; i++) {
            UNROLL
            for (int64_t j = 0; j < VECTORS; j++)
                tile[i][j] += a[i * depth + d] * weights[j];
        }
    }
}

MAY_FUSE static void multiply_reals(const float *a, const float *b, int64_t depth, wk_sum *sums,
                                    int64_t sums_stride, bool accumulate)
{
    real_vector tile[WK_MICRO_ROWS][VECTORS] = {0};
    multiply(a, b, depth, tile);
    UNROLL
    for (int64_t i = 0; i < WK_MICRO_ROWS; i++) {
        UNROLL
        for (int64_t j = 0; j < VECTORS; j++)
            put_reals(tile[i][j], sums + i * sums_stride + j * LANES, accumulate);
    }
}

MAY_FUSE static void multiply_integers(const float *a, const float *b, int64_t depth, wk_sum *sums,
                                       int64_t sums_stride, bool accumulate)
{
    real_vector tile[WK_MICRO_ROWS][VECTORS] = {0};
    multiply(a, b, depth, tile);
    UNROLL
    for (int64_t i = 0; i < WK_MICRO_ROWS; i++) {
        UNROLL
        for (int64_t j = 0; j < VECTORS; j++)
            put_integers(tile[i][j], sums + i * sums_stride + j * LANES, accumulate);
    }
}
