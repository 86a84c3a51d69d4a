/* A running softmax that seldom looks for the largest score, in the layout of attention_scores.cuh.
 *
 * Any offset gives the same softmax, as long as no weight overflows and the largest is not small. So a row
 * keeps the largest score of its first tile, and moves on to a later one only when a tile's weights turn out
 * too large; that tile is then weighed again. This spares the usual step a third of its instructions: the
 * maxima, their exchange between lanes, and the rescaling of the sums. A row's bits never depend on another
 * row. */
#pragma once

#include "parts/attention_softmax.cuh"

#define TOO_HEAVY 32768.0F /* for a thread's part of a row of a tile; f16 holds less than twice that */

INLINE float exponent_factor(const attention_args *args)
{
    return SCALES_FIRST ? 1 : args->exponent_scale;
}

INLINE float raised_offset(float offset, const float *scores, int columns, const attention_args *args)
{
    return max_f32(offset, multiply_f32(largest_score(scores, columns), exponent_factor(args)));
}

INLINE softmax_rows start_softmax_at(const float *scores, int columns, const attention_args *args)
{
    softmax_rows rows = start_softmax();
    UNROLL
    for (int half = 0; half < 2; half++)
        rows.offset[half] = raised_offset(rows.offset[half], &scores[2 * half], columns, args);
    return rows;
}

INLINE void weigh_tile(u32 *weights, float total[2], const float *scores, int columns, const float factor[2],
                       const float offset[2])
{
    UNROLL
    for (int word = 0; word < columns / 4; word++) {
        const int half = word % 2;
        const float first = score_weight(scores[2 * word], factor[half], offset[half]),
                    second = score_weight(scores[2 * word + 1], factor[half], offset[half]);
        weights[word] = pack_pair(IN_TYPE, first, second).words[0];
        total[half] = word < 2 ? first + second : total[half] + (first + second);
    }
}

/* A row that moves has its scores rounded as its offset is, so that the largest cancels it however huge. */
INLINE void move_offsets(softmax_rows *rows, float *scores, int columns, const attention_args *args,
                         const bool is_heavy[2], float factor[2], float rescale[2])
{
    float early_factor[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        const bool moves = (warp_vote(is_heavy[half]) >> (lane_index() & 28) & 15) != 0;
        const float before = rows->offset[half],
                    raised = raised_offset(before, &scores[2 * half], columns, args);
        rows->offset[half] = moves ? raised : before;
        rescale[half] = moves ? score_weight(before, 1, raised) : 1;
        rows->total[half] = multiply_f32(rows->total[half], rescale[half]);
        early_factor[half] = moves ? factor[half] : 1;
        factor[half] = moves ? 1 : factor[half];
    }
    if (!SCALES_FIRST)
        scale_rows(scores, columns, early_factor);
}

/* Gives masked scores' weights, rounded as by pack_scores(). It may rescale the `sums` of earlier weights. */
INLINE void weigh_hopefully(u32 *weights, softmax_rows *rows, float *scores, int columns, float *sums,
                            int summed_columns, const attention_args *args)
{
    float factor[2] = {exponent_factor(args), exponent_factor(args)}, total[2], rescale[2];
    bool is_heavy[2];
    weigh_tile(weights, total, scores, columns, factor, rows->offset);
    UNROLL
    for (int half = 0; half < 2; half++)
        is_heavy[half] = !(total[half] < TOO_HEAVY) | (!SCALES_FIRST && is_huge(rows->offset[half]));
    if (warp_vote(is_heavy[0] | is_heavy[1])) {
        move_offsets(rows, scores, columns, args, is_heavy, factor, rescale);
        scale_rows(sums, summed_columns, rescale);
        weigh_tile(weights, total, scores, columns, factor, rows->offset);
    }
    UNROLL
    for (int half = 0; half < 2; half++)
        rows->total[half] += total[half];
}
