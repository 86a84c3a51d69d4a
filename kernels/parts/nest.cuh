/* From a step's number to each operand's offset. `loops`, `is_long` and `operand` are constants. */
#pragma once

#include "parts/indices.cuh"
#include "parts/nest.h"

typedef struct {
    u64 along[NEST_LOOPS];
} nest_place;

/* Unless `is_long`, the step is below 2^31, and each loop but the last costs four instructions. A step past
 * the end lies beyond the end of the last loop. */
INLINE nest_place place_in_nest(const nest_args *nest, int loops, bool is_long, s64 step)
{
    nest_place place = {{0}};
    u64 rest = is_long ? (u64)step : (u32)step;
    UNROLL
    for (int loop = 0; loop < loops - 1; loop++) {
        const u64 length = (u64)nest->length[loop];
        place.along[loop] = is_long ? rest % length : (u32)modulo((int)rest, nest->by[loop]);
        rest = is_long ? rest / length : (u32)quotient((int)rest, nest->by[loop]);
    }
    if (loops > 0)
        place.along[loops - 1] = rest;
    return place;
}

/* In elements. It may pass 2^32 whether or not the nest is long. */
INLINE s64 offset_in_nest(const nest_args *nest, int loops, int operand, nest_place place)
{
    u64 offset = 0;
    UNROLL
    for (int loop = 0; loop < loops; loop++)
        offset += place.along[loop] * (u64)nest->stride[operand][loop];
    return (s64)offset;
}
