/* A map's arithmetic, on a run of elements that are adjacent in y.
 *
 * Constants: RUN; BLOCKS, which must fit a multiprocessor; OPERATION; MAP_INPUTS; ACTIVATION;
 * HAS_IN_ZERO_POINT and HAS_OUT_ZERO_POINT; and with four bits for each slot, TYPES and ACCESSES. An access
 * of 0 says that one element serves the whole run. */
#pragma once

#include "parts/activation.cuh"
#include "parts/element_runs.cuh"
#include "parts/map_args.h"

#define TYPE_OF(slot) ((int)((u32)(TYPES) >> 4 * (slot)&15))
#define ACCESS_OF(slot) (1 << ((u32)(ACCESSES) >> 4 * (slot)&15) >> 1)

/* Runs a statement for each slot that is read, with `slot` as a constant. */
#define IN_SLOT(number, ...)     \
    if (TYPE_OF(number)) {       \
        const int slot = number; \
        __VA_ARGS__;             \
    }
#define FOR_EACH_READ(...)                                                              \
    do {                                                                                \
        IN_SLOT(0, __VA_ARGS__)                                                         \
        IN_SLOT(1, __VA_ARGS__)                                                         \
        IN_SLOT(2, __VA_ARGS__)                                                         \
        IN_SLOT(3, __VA_ARGS__)                                                         \
        IN_SLOT(4, __VA_ARGS__) IN_SLOT(5, __VA_ARGS__) IN_SLOT(MAP_SCALE, __VA_ARGS__) \
    } while (0)

enum { Y_TYPE = TYPE_OF(NEST_Y) };

typedef u32 run_words[2 * RUN];
typedef run_words run_inputs[NEST_Y];

INLINE float combine(const float *v)
{
#if OPERATION == MAP_EXPRESSION
    return USER_EXPRESSION;
#else
    if (OPERATION != MAP_SUM)
        return multiply_f32(v[0], v[OPERATION == MAP_SQUARE ? 0 : 1]);
    float sum = v[0];
    UNROLL
    for (int input = 1; input < MAP_INPUTS; input++)
        sum += v[input];
    return sum;
#endif
}

INLINE float map_element(const map_args *args, run_inputs inputs, int element)
{
    float v[NEST_Y] = {0, 0, 0, 0, 0, 0, 1};
    FOR_EACH_READ(v[slot] = unpack(TYPE_OF(slot), inputs[slot], ACCESS_OF(slot) ? element : 0));
    if (HAS_IN_ZERO_POINT)
        v[0] -= args->in_zero_point;
    const float scaled = multiply_f32(args->alpha, combine(v));
    const float value = activate(scaled, args->parameter);
    return TYPE_OF(MAP_SCALE) || HAS_OUT_ZERO_POINT ? fma_f32(value, v[MAP_SCALE], args->out_zero_point)
                                                    : value;
}

INLINE void resize_element(run_words result, const run_words input, int element)
{
    if (Y_TYPE == TYPE_S64) {
        set_s64(result, element, (s32)input[element]);
        return;
    }
    const s64 value = unpack_s64(input, element);
    result[element] = value == (s32)value ? (u32)value : value < 0 ? 0x80000000 : 0x7FFFFFFF;
}

/* In s4 the nibble after the first `present` elements becomes 0. */
INLINE void map_run(run_words result, const map_args *args, run_inputs inputs, int present)
{
    float values[RUN];
    UNROLL
    for (int element = 0; element < RUN; element++) {
        if (OPERATION == MAP_RESIZE)
            resize_element(result, inputs[0], element);
        else if (OPERATION != MAP_KEEP_BITS)
            values[element] = map_element(args, inputs, element);
    }
    if (OPERATION != MAP_RESIZE && OPERATION != MAP_KEEP_BITS)
        pack_elements(result, Y_TYPE, RUN, values);
    UNROLL
    for (int word = 0; word < RUN_WORDS(Y_TYPE, RUN); word++) {
        if (OPERATION == MAP_KEEP_BITS)
            result[word] = inputs[0][word];
        const u32 spare = (u32)(present - 8 * word);
        if (Y_TYPE == TYPE_S4)
            result[word] &= spare < 8 && present < RUN ? ~(15U << 4 * spare) : ~0U;
    }
}
