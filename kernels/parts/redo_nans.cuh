/* For kernels that fill a matrix instruction with zeros where an input has no part in an output. Zero times
 * an infinity or a NaN is NaN, so such an input would reach outputs that do not depend on it. A sum that
 * comes out as NaN is therefore made again, term by term.
 *
 * The kernel defines struct sum_source and sum_term_by_term. */
#pragma once

#include "parts/elements.cuh"

typedef struct sum_source sum_source;
INLINE float sum_term_by_term(const sum_source *source, u32 index);

/* `count` is a constant. Each pair of sums lies in one row of a product. */
INLINE void redo_nans(float *sums, u32 count, const sum_source *source)
{
    /* An input that is not finite leaves no finite sum in its row, so one of each pair tells. */
    float total = 0;
    UNROLL
    for (u32 index = 0; index < count; index += 2)
        total += sums[index];
    if ((bits_of_f32(total) >> 23 & 0xFF) != 0xFF)
        return;
    NO_UNROLL
    for (u32 chosen = 0; chosen < count; chosen++) {
        const float again = sum_term_by_term(source, chosen);
        UNROLL
        for (u32 index = 0; index < count; index++)
            sums[index] = index == chosen && sums[index] != sums[index] ? again : sums[index];
    }
}
