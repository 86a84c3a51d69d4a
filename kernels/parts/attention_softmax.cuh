/* The softmax of scores that come a tile at a time, and its gradient, in the layout of attention_scores.cuh.
 *
 * A score's weight is exp(score - offset). With SCALES_FIRST the offset is in the scores' own units, so that
 * a mask may hold any f32. Otherwise it is in those of the exponent of 2, which saves an instruction. */
#pragma once

#include "parts/attention_scores.cuh"
#include "parts/lanes.cuh"

#define LOG2_E 1.44269504F
#define LN_2 0.693147181F
#define LOWEST_F32 (-3.40282347e38F)

/* From here on, an offset's own rounding would show in the weights, and in the end make them overflow. */
#define HUGE_OFFSET 4194304.0F

/* A thread's two rows. Each lane of a quad has its own part of the total. */
typedef struct {
    float offset[2], total[2];
} softmax_rows;

INLINE bool is_huge(float offset)
{
    return max_f32(offset, -offset) >= HUGE_OFFSET;
}

/* `factor` is the arguments' exponent_scale. */
INLINE float score_weight(float score, float factor, float offset)
{
    return exp2_f32(SCALES_FIRST ? multiply_f32(score - offset, LOG2_E) : fma_f32(score, factor, -offset));
}

/* The offset stays finite, so a hidden key weighs 0 even if all are hidden. */
INLINE softmax_rows start_softmax(void)
{
    const softmax_rows rows = {{LOWEST_F32, LOWEST_F32}, {0, 0}};
    return rows;
}

INLINE float largest_score(const float *scores, int columns)
{
    float even = scores[0], odd = scores[1];
    UNROLL
    for (int index = 4; index < columns / 2; index += 4) {
        even = max_f32(even, scores[index]);
        odd = max_f32(odd, scores[index + 1]);
    }
    return max_over_lanes(max_f32(even, odd), 4);
}

/* Turns masked scores into weights. Sums of earlier weights must then be multiplied by `rescale`. */
INLINE void update_softmax(softmax_rows *rows, float *scores, int columns, const attention_args *args,
                           float rescale[2])
{
    float factor = SCALES_FIRST ? 1 : args->exponent_scale;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const float before = rows->offset[half];
        rows->offset[half] = max_f32(before, multiply_f32(largest_score(&scores[2 * half], columns), factor));
        rescale[half] = score_weight(before, 1, rows->offset[half]);
        rows->total[half] *= rescale[half];
    }
    /* Rounded as the offset was, the largest score cancels it exactly. */
    if (!SCALES_FIRST && warp_vote(is_huge(rows->offset[0]) || is_huge(rows->offset[1]))) {
        UNROLL
        for (int index = 0; index < columns / 2; index++)
            scores[index] = multiply_f32(scores[index], factor);
        factor = 1;
    }
    UNROLL
    for (int index = 0; index < columns / 2; index++) {
        scores[index] = score_weight(scores[index], factor, rows->offset[index / 2 % 2]);
        rows->total[index / 2 % 2] += scores[index];
    }
}

INLINE void scale_rows(float *sums, int columns, const float factor[2])
{
    UNROLL
    for (int index = 0; index < columns / 2; index++)
        sums[index] *= factor[index / 2 % 2];
}

/* Gives the factors that make y of the sums, and stores the statistic unless its data is null. */
INLINE void finish_softmax(const softmax_rows *rows, const attention_args *args,
                           const attention_tensor *log_sum_exp, score_place at, float inverse[2])
{
    float total[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        total[half] = sum_over_lanes(rows->total[half], 4);
        inverse[half] = total[half] == 0 ? 0 : reciprocal_f32(total[half]);
    }
    const int half = lane_index() & 1, query = at.query + score_row(half);
    if (log_sum_exp->data && (lane_index() & 2) == 0 && query < args->queries) {
        const u32 bits = bits_of_f32(fma_f32(half ? rows->offset[1] : rows->offset[0],
                                             SCALES_FIRST ? 1 : LN_2, log_f32(half ? total[1] : total[0])));
        store_global(log_sum_exp->data + 4 * row_offset(log_sum_exp, at.batch, at.head, query), &bits, 4);
    }
}

/* A huge offset errs on the high side, which keeps the weights finite. */
INLINE float offset_of(float log_sum_exp)
{
    if (log_sum_exp == MINUS_INFINITY)
        return -MINUS_INFINITY;
    const float offset = SCALES_FIRST ? log_sum_exp : log_sum_exp * LOG2_E;
    return !SCALES_FIRST && is_huge(offset) ? fma_f32(max_f32(offset, -offset), 0x1p-21F, offset) : offset;
}

INLINE s64 row_terms_index(const attention_args *args, int batch, int head, int query)
{
    return ((s64)batch * args->heads.value + head) * ROW_TERMS_PITCH(args->queries) + query;
}

/* Turns a masked score into its weight, and the product of dy and a value into the score's gradient. Sums of
 * those have yet to be multiplied by the scale. */
INLINE void differentiate(float *score, float *slope, const attention_args *args, row_terms query)
{
    *score = score_weight(*score, args->exponent_scale, query.offset);
    *slope = *score * (*slope - query.term);
}
