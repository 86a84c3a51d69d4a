/* From sums to output elements, in the order of operations that warpknit.h lays down.
 *
 * It works on quads (see output_rows.cuh), so the output has an even number of columns.
 *
 * Needs IN_TYPE, OUT_TYPE, BIAS_TYPE, HAS_ADDEND and EXACT_SUMS. */
#pragma once

#include "arch/memory.cuh"
#include "arch/numbers.cuh"
#include "parts/dtype.h"
#include "parts/output_rows.cuh"

enum { OUT_BITS = TYPE_BITS(OUT_TYPE), PAIR_BYTES = OUT_BITS / 4, BIAS_BYTES = TYPE_BITS(BIAS_TYPE) / 8 };

#if IN_TYPE == TYPE_S8 || IN_TYPE == TYPE_S4
typedef s32 sum_type;
#define add_sums add_saturating
#define bits_of_sum(sum) ((u32)(sum))
#define sum_from_bits(bits) ((s32)(bits))
#else
typedef float sum_type;
#define add_sums(a, b) ((a) + (b))
#define bits_of_sum bits_of_f32
#define sum_from_bits f32_from_bits
#endif

/* Two adjacent outputs as they lie in memory: PAIR_BYTES of these words. */
typedef struct {
    u32 words[2];
} output_pair;

/* Element 0 or 1 of packed words. */
INLINE float unpack(int type, const u32 *words, int element)
{
    const int bits = TYPE_BITS(type);
    const u32 at_top = bits == 32 ? words[element] : words[0] << (32 - bits * (element + 1));
    if (type == TYPE_F32)
        return f32_from_bits(at_top);
    if (type == TYPE_BF16)
        return f32_from_bits(at_top & 0xFFFF0000);
    if (type == TYPE_F16)
        return f32_from_f16((u16)(at_top >> 16));
    return (float)((s32)at_top >> (32 - bits));
}

INLINE output_pair pack_pair(float first, float second)
{
    output_pair pair = {{bits_of_f32(first), bits_of_f32(second)}};
    if (OUT_TYPE == TYPE_F16)
        pair.words[0] = pack_f16(first, second);
    else if (OUT_TYPE == TYPE_BF16)
        pair.words[0] = pack_bf16(first, second);
    else if (OUT_TYPE == TYPE_S8)
        pair.words[0] = pack_s8(round_to_s32(first), round_to_s32(second));
    else if (OUT_TYPE == TYPE_S4)
        pair.words[0] = pack_s4(round_to_s32(first), round_to_s32(second));
    else if (OUT_TYPE == TYPE_S32) {
        pair.words[0] = (u32)round_to_s32(first);
        pair.words[1] = (u32)round_to_s32(second);
    }
    return pair;
}

INLINE s64 pair_offset(s64 row_bytes, int row, int column)
{
    return row * row_bytes + (s64)(column >> 1) * PAIR_BYTES;
}

INLINE output_pair finish_pair(const epilogue_args *args, const sum_type *sums, const u32 *bias, int row,
                               int column)
{
    output_pair addend = {{0, 0}}, exact = {{0, 0}};
    float values[2];
    if (HAS_ADDEND)
        load_global(addend.words, args->addend + pair_offset(args->addend_row_bytes, larger(row, 0), column),
                    PAIR_BYTES);
    UNROLL
    for (int element = 0; element < 2; element++) {
        sum_type sum = sums[element];
#if IN_TYPE == TYPE_S4
        sum >>= 4; /* x was widened to 16 times its value */
#endif
        if (BIAS_TYPE == TYPE_S32)
            sum = add_sums(sum, sum_from_bits(bias[element]));
        exact.words[element] = bits_of_sum(sum);
        if (BIAS_TYPE == TYPE_NONE || BIAS_TYPE == TYPE_S32)
            values[element] = multiply_f32(args->alpha, (float)sum);
        else
            values[element] = fma_f32(args->alpha, (float)sum, unpack(BIAS_TYPE, &bias[element], 0));
        if (HAS_ADDEND)
            values[element] = fma_f32(args->beta, unpack(OUT_TYPE, addend.words, element), values[element]);
    }
    return EXACT_SUMS ? exact : pack_pair(values[0], values[1]);
}

/* A quad beyond the output reads the bias and the addend of one inside, rather than branching. */
INLINE void finish_quad(output_pair pairs[2], const epilogue_args *args, const sum_type sums[4],
                        output_rows rows, int column)
{
    const int inside = smaller(column, args->columns - 2);
    u32 bias[2] = {0, 0};
    UNROLL
    for (int element = 0; element < 2; element++)
        if (BIAS_TYPE != TYPE_NONE)
            load_global(&bias[element], args->bias + (s64)(inside + element) * BIAS_BYTES, BIAS_BYTES);
    pairs[0] = finish_pair(args, &sums[0], bias, rows.of_quad[0], inside);
    pairs[1] = finish_pair(args, &sums[2], bias, rows.of_quad[1], inside);
}

/* Straight from registers to global memory. */
INLINE void store_quad(const epilogue_args *args, const sum_type sums[4], output_rows rows, int column)
{
    output_pair pairs[2];
    finish_quad(pairs, args, sums, rows, column);
    UNROLL
    for (int half = 0; half < 2; half++)
        if (rows.of_quad[half] != NO_ROW && column < args->columns)
            store_global(args->y + pair_offset(args->y_row_bytes, rows.of_quad[half], column),
                         pairs[half].words, PAIR_BYTES);
}
