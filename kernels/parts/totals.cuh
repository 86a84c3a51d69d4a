/* What a reduction keeps of some of an output's terms, and how two such totals become one.
 *
 * Constants: KIND, and for REDUCE_LOCATE, LAST_OF_TIES and LAST_OF_NANS. */
#pragma once

#include "arch/extremes.cuh"
#include "parts/elements.cuh"
#include "reduce.h"

typedef struct {
    float value;         /* a sum, a mean, or a maximum; a minimum is the maximum of the negated terms */
    float count, spread; /* of moments: the terms, and the sum of their squared distances from the mean */
    s64 rank;            /* the maximum's index, negated where the last is to win, so that the lower wins */
} total;

enum { TOTAL_BYTES = REDUCE_TOTAL_BYTES(KIND), TOTAL_WORDS = KIND >= REDUCE_LOCATE ? 3 : 1 };
enum { COMPARES = KIND == REDUCE_MIN || KIND == REDUCE_MAX || KIND == REDUCE_LOCATE };

INLINE float infinity(void)
{
    return f32_from_bits(0x7F800000);
}

INLINE bool is_finite(float value)
{
    return magnitude_of(value) < infinity();
}

INLINE total empty_total(void)
{
    const total empty = {COMPARES ? -infinity() : 0, 0, 0, 0x7FFFFFFFFFFFFFFF};
    return empty;
}

INLINE float combined(float a, float b)
{
    return COMPARES ? max_keeping_nan(a, b) : a + b;
}

/* Chan's update. An infinite mean stays one, as it would in a sum. */
INLINE total merged_moments(total a, total b)
{
    const float count = a.count + b.count, distance = b.value - a.value;
    const float share = a.count == 0 ? 1 : multiply_f32(b.count, reciprocal_f32(count));
    const float mean = is_finite(distance) ? fma_f32(distance, share, a.value) : a.value + b.value;
    const float weighted = multiply_f32(distance, multiply_f32(a.count, share));
    const total both = {mean, count, fma_f32(weighted, distance, a.spread + b.spread), 0};
    return both;
}

INLINE total merged(total a, total b)
{
    if (KIND == REDUCE_MOMENTS)
        return merged_moments(a, b);
    if (KIND == REDUCE_LOCATE) {
        const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
        const bool ties = (a.value == b.value) | (a_is_nan & b_is_nan);
        return (ties ? b.rank < a.rank : !(b.value <= a.value) & !a_is_nan) ? b : a;
    }
    a.value = combined(a.value, b.value);
    return a;
}

/* In the next three, `count` is a constant and only the first `present` values are terms: at least one. */

/* About the first term, which makes the spread of equal terms 0 and loses at most a factor of `count`. */
INLINE total moments_of(const float *values, int count, int present)
{
    const float pivot = is_finite(values[0]) ? values[0] : 0;
    float sum = 0, squares = 0;
    UNROLL
    for (int at = 0; at < count; at++) {
        const float distance = at < present ? values[at] - pivot : 0;
        sum += distance;
        squares = fma_f32(distance, distance, squares);
    }
    const float shift = multiply_f32(sum, reciprocal_f32((float)present));
    const total moments = {pivot + shift, (float)present, fma_f32(-sum, shift, squares), 0};
    return moments;
}

/* The values are runs of `run` adjacent terms. The first has `index`, and each run starts `gap` further. */
INLINE total located(const float *values, int count, int present, s64 index, int run, int gap)
{
    float best = values[0];
    int place = 0;
    UNROLL
    for (int at = 1; at < count; at++) {
        const float value = values[at];
        const bool is_greater = LAST_OF_TIES ? value >= best : value > best;
        const bool wins = LAST_OF_NANS ? is_greater | (value != value) : !(value <= best) & (best == best);
        place = wins && at < present ? at / run * gap + at % run : place;
        best = wins && at < present ? value : best;
    }
    const bool last_wins = best != best ? LAST_OF_NANS : LAST_OF_TIES;
    const total greatest = {best, 0, 0, last_wins ? -(index + place) : index + place};
    return greatest;
}

INLINE total total_of(const float *values, int count, int present, s64 index, int run, int gap)
{
    if (KIND == REDUCE_MOMENTS)
        return moments_of(values, count, present);
    if (KIND == REDUCE_LOCATE)
        return located(values, count, present, index, run, gap);
    total all = empty_total();
    UNROLL
    for (int at = 0; at < count; at++) {
        const float term = KIND == REDUCE_MIN          ? -values[at]
                           : KIND == REDUCE_MAGNITUDES ? magnitude_of(values[at])
                                                       : values[at];
        all.value = at == 0 ? term : at < present ? combined(all.value, term) : all.value;
    }
    return all;
}

INLINE void words_of_total(u32 words[4], total given)
{
    words[0] = bits_of_f32(given.value);
    words[1] = KIND == REDUCE_LOCATE ? (u32)given.rank : bits_of_f32(given.count);
    words[2] = KIND == REDUCE_LOCATE ? (u32)((u64)given.rank >> 32) : bits_of_f32(given.spread);
    words[3] = 0;
}

INLINE total total_from_words(const u32 words[4])
{
    const total given = {f32_from_bits(words[0]), f32_from_bits(words[1]), f32_from_bits(words[2]),
                         unpack_s64(words + 1, 0)};
    return given;
}

INLINE float result_of(total all, const reduce_args *args)
{
    if (KIND == REDUCE_MEAN || (KIND == REDUCE_MOMENTS && args->term_count == 0))
        return divide_f32(all.value, args->mean_divisor);
    return KIND == REDUCE_MIN ? -all.value : all.value;
}

/* A spread that is NaN about a finite mean has overflowed. */
INLINE float variance_of(total all, const reduce_args *args)
{
    return divide_f32(all.spread != all.spread && is_finite(all.value) ? infinity() : all.spread,
                      args->variance_divisor);
}

INLINE s64 index_of(total all)
{
    return all.rank < 0 ? -all.rank : all.rank;
}
