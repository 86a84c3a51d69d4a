/* From a warp's products of queries and keys to masked scores.
 *
 * A warp holds 16 rows by `columns`, a constant multiple of 8, as the matrix instructions leave them:
 * scores[4 * j + 2 * h + e] is row 8 * h + quad_row() and column 8 * j + quad_column() + e. The rows are
 * queries or, with the constant `by_keys`, keys.
 *
 * Constants: IN_TYPE; MASK_TYPE, or TYPE_NONE
 *            MASK_ACCESS   2 if pairs of keys are one access, 1 if strides are under 2 GiB, or else 0
 *            SCALES_FIRST  scores are scaled here. Otherwise the scale, positive, joins the exponent. */
#pragma once

#include "arch/strided.cuh"
#include "parts/attention_args.h"
#include "parts/elements.cuh"
#include "parts/indices.cuh"

#define MINUS_INFINITY f32_from_bits(0xFF800000)

enum { MASK_BYTES = TYPE_BITS(MASK_TYPE) / 8 };

/* Of a warp's first score. The head is a query's. */
typedef struct {
    int batch, head, query, key;
} score_place;

INLINE int score_row(int half)
{
    return 8 * half + (lane_index() >> 2);
}

INLINE int score_column(void)
{
    return (lane_index() & 3) * 2;
}

INLINE s64 row_offset(const attention_tensor *tensor, int batch, int head, int row)
{
    return batch * tensor->batch + head * tensor->head + row * tensor->row;
}

/* The keys before this one are all that a query may see. */
INLINE int end_of_keys(const attention_args *args, int query)
{
    return args->causal ? smaller(args->keys, query + 1) : args->keys;
}

INLINE float masked(float product, const u32 *words, int index, const attention_args *args)
{
    if (MASK_TYPE != TYPE_NONE && MASK_TYPE != TYPE_BOOL)
        return fma_f32(product, args->scale, unpack(MASK_TYPE, words, index));
    const float score = SCALES_FIRST ? multiply_f32(product, args->scale) : product;
    return MASK_TYPE == TYPE_NONE || words[0] & 0xFFU << 8 * index ? score : MINUS_INFINITY;
}

INLINE int mask_access(bool by_keys)
{
    return MASK_ACCESS == 2 && !by_keys ? 2 : 1;
}

/* Starts to load the mask of the scores. An access lands at its first score's index. */
INLINE void fetch_mask(u32 *words, int columns, bool by_keys, const attention_args *args, score_place at)
{
    const s64 stride = MASK_BYTES * (by_keys ? args->mask.row : MASK_ACCESS == 2 ? 1 : args->mask.column);
    UNROLL
    for (int half = 0; MASK_TYPE != TYPE_NONE && half < 2; half++) {
        const int query = at.query + (by_keys ? score_column() : score_row(half)),
                  key = at.key + (by_keys ? score_row(half) : score_column());
        const char *row = args->mask.data + MASK_BYTES * (row_offset(&args->mask, at.batch, at.head, query) +
                                                          key * args->mask.column);
        const int present = by_keys ? (key < args->keys ? args->queries - query : 0)
                                    : (query < args->queries ? args->keys - key : 0);
        UNROLL
        for (int index = 0; index < columns / 4; index += mask_access(by_keys)) {
            const int column = index / 2 * 8 + index % 2;
            u32 *const to = &words[index / 2 * 4 + 2 * half + index % 2];
            to[0] = to[mask_access(by_keys) - 1] = 0;
            load_strided_if(column < present, to, MASK_ACCESS ? row : row + column * stride, column,
                            MASK_ACCESS ? (int)stride : 0, mask_access(by_keys) * MASK_BYTES);
        }
    }
}

INLINE void apply_mask(float *scores, const u32 *words, int columns, bool by_keys, const attention_args *args)
{
    UNROLL
    for (int index = 0; index < columns / 2; index++) {
        const int within = index % mask_access(by_keys);
        scores[index] = masked(scores[index], &words[index - within], within, args);
    }
}

/* Hides the columns that do not exist, and what is not causal. */
INLINE void hide_edge(float *scores, int columns, bool by_keys, const attention_args *args, score_place at)
{
    if (by_keys ? at.query + columns <= args->queries && (!args->causal || at.query >= at.key + 15)
                : at.key + columns <= end_of_keys(args, at.query))
        return;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int own = (by_keys ? at.query : at.key) + score_column();
        const int first = args->causal ? at.key + score_row(half) - own : 0;
        const int end = (by_keys ? args->queries : end_of_keys(args, at.query + score_row(half))) - own;
        UNROLL
        for (int index = 0; index < columns / 4; index++) {
            const int column = index / 2 * 8 + index % 2;
            if (column >= end || (by_keys && column < first))
                scores[index / 2 * 4 + 2 * half + index % 2] = MINUS_INFINITY;
        }
    }
}

/* All three, a piece at a time to spare registers. Rows that do not exist are left with any scores. */
INLINE void mask_scores(float *scores, int columns, bool by_keys, const attention_args *args, score_place at)
{
    const int piece = columns % 32 == 0 ? 32 : 8;
    UNROLL
    for (int first = 0; first < columns; first += piece) {
        const score_place place = {at.batch, at.head, at.query + first * by_keys, at.key + first * !by_keys};
        u32 words[16];
        fetch_mask(words, piece, by_keys, args, place);
        apply_mask(&scores[first / 2], words, piece, by_keys, args);
    }
    hide_edge(scores, columns, by_keys, args, at);
}

/* Rounds to a 16-bit IN_TYPE. Each four words are then the A operand of an instruction with 16 terms. */
INLINE void pack_scores(u32 *words, const float *scores, int columns)
{
    UNROLL
    for (int index = 0; index < columns / 4; index++)
        words[index] = pack_pair(IN_TYPE, scores[2 * index], scores[2 * index + 1]).words[0];
}
