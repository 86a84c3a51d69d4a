/* What each operation of rows.cu computes. It says how a thread summarises its elements of a row, how two
 * summaries merge, and how the elements become results once the whole row's summary is known.
 *
 * Every rounding is spelled out, so that kernels that differ in their loads alone give the same bits. */
#pragma once

#include "arch/roots.cuh"
#include "parts/row_share.cuh"

/* A thread's elements of one row. They may change on the way, and the results take the place of x. */
typedef struct {
    float x[COUNT], dy[COUNT];
    float mean, inverse_deviation;
} strip;

/* What its rows have in common. */
typedef struct {
    bool has[COUNT];
    int elements; /* that it has */
    float scale[COUNT], bias[COUNT];
    float dscale[COUNT], dbias[COUNT];
} columns;

typedef struct {
    float of[4];
} summary;

INLINE float exp_f32(float value)
{
    return exp2_f32(multiply_f32(value, 1.44269504088896F));
}

#if OPERATION == ROWS_SOFTMAX

/* The sum is of exp(x - largest). The largest stays finite among minus infinities, whose terms are then 0. */
enum { LARGEST, SUM, SUMMARY_FLOATS };

INLINE summary empty_summary(void)
{
    const summary empty = {{-3.40282346638529e38F, 0}};
    return empty;
}

INLINE summary summarise(strip *row, columns *common)
{
    summary own = empty_summary();
    UNROLL
    for (int at = 0; at < COUNT; at++)
        own.of[LARGEST] = max_f32(own.of[LARGEST], row->x[at]);
    UNROLL
    for (int at = 0; at < COUNT; at++) {
        const float term = exp_f32(row->x[at] - own.of[LARGEST]);
        own.of[SUM] += term;
        if (!LOGARITHM)
            row->x[at] = term;
    }
    return own;
}

INLINE summary merge(summary a, summary b)
{
    const bool b_leads = b.of[LARGEST] > a.of[LARGEST];
    summary both = b_leads ? b : a;
    const summary other = b_leads ? a : b;
    both.of[SUM] = fma_f32(other.of[SUM], exp_f32(other.of[LARGEST] - both.of[LARGEST]), both.of[SUM]);
    return both;
}

INLINE void conclude(const rows_args *args, strip *row, const columns *common, summary own, summary whole)
{
    const float factor =
        multiply_f32(exp_f32(own.of[LARGEST] - whole.of[LARGEST]), reciprocal_f32(whole.of[SUM]));
    const float logarithm = LOGARITHM ? log_f32(whole.of[SUM]) : 0;
    UNROLL
    for (int at = 0; at < COUNT; at++)
        row->x[at] =
            LOGARITHM ? row->x[at] - whole.of[LARGEST] - logarithm : multiply_f32(row->x[at], factor);
}

#elif OPERATION == ROWS_NORM

/* The squares are of the distances from the mean, so nothing cancels however large that is. */
enum { SQUARES, MEAN, ELEMENTS, SUMMARY_FLOATS = CENTRES ? 3 : 1 };

INLINE summary empty_summary(void)
{
    const summary empty = {{0}};
    return empty;
}

/* Of the distances from `origin`, or of their squares. */
INLINE float sum_distances(const strip *row, const columns *common, float origin, bool squares)
{
    float sum = 0;
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        float longer = sum;
        UNROLL
        for (int at = piece * RUN_ALONG; at < smaller((piece + 1) * RUN_ALONG, COUNT); at++) {
            const float distance = row->x[at] - origin;
            longer = squares ? fma_f32(distance, distance, longer) : longer + distance;
        }
        sum = common->has[piece * RUN_ALONG] ? longer : sum;
    }
    return sum;
}

INLINE summary summarise(strip *row, columns *common)
{
    summary own = empty_summary();
    if (CENTRES) {
        /* Measured from one of them, equal elements have exactly that mean. */
        const float origin = FRINGE && !common->has[0] ? row->x[COUNT - 1] : row->x[0];
        own.of[ELEMENTS] = (float)common->elements;
        own.of[MEAN] = fma_f32(sum_distances(row, common, origin, false),
                               reciprocal_f32(max_f32(own.of[ELEMENTS], 1)), origin);
    }
    own.of[SQUARES] = sum_distances(row, common, own.of[MEAN], true);
    return own;
}

/* After Chan, Golub and LeVeque. */
INLINE summary merge(summary a, summary b)
{
    summary both = {{a.of[SQUARES] + b.of[SQUARES]}};
    if (CENTRES) {
        both.of[ELEMENTS] = a.of[ELEMENTS] + b.of[ELEMENTS];
        const float gap = b.of[MEAN] - a.of[MEAN];
        const float weight =
            a.of[ELEMENTS] > 0 ? multiply_f32(b.of[ELEMENTS], reciprocal_f32(both.of[ELEMENTS])) : 1;
        both.of[MEAN] = fma_f32(gap, weight, a.of[MEAN]);
        both.of[SQUARES] =
            fma_f32(gap, multiply_f32(gap, multiply_f32(a.of[ELEMENTS], weight)), both.of[SQUARES]);
    }
    return both;
}

INLINE void conclude(const rows_args *args, strip *row, const columns *common, summary own, summary whole)
{
    row->mean = CENTRES ? whole.of[MEAN] : 0;
    row->inverse_deviation =
        inverse_root_f32(fma_f32(whole.of[SQUARES], args->inverse_length, args->epsilon));
    UNROLL
    for (int at = 0; at < COUNT; at++) {
        const float normal = multiply_f32(row->x[at] - row->mean, row->inverse_deviation);
        const float scale = SCALE_TYPE == TYPE_NONE ? 1 : common->scale[at];
        row->x[at] = BIAS_TYPE != TYPE_NONE    ? fma_f32(normal, scale, common->bias[at])
                     : SCALE_TYPE != TYPE_NONE ? multiply_f32(normal, scale)
                                               : normal;
    }
}

#else

/* The gradients need the sums of dy and of its products with x, which for a softmax is y. */
enum { PRODUCTS, SUM, SUMMARY_FLOATS = OPERATION == ROWS_NORM_GRADIENT && CENTRES ? 2 : 1 };

INLINE summary empty_summary(void)
{
    const summary empty = {{0}};
    return empty;
}

INLINE summary merge(summary a, summary b)
{
    const summary both = {{a.of[PRODUCTS] + b.of[PRODUCTS], a.of[SUM] + b.of[SUM]}};
    return both;
}

#if OPERATION == ROWS_SOFTMAX_GRADIENT

INLINE summary summarise(strip *row, columns *common)
{
    summary own = empty_summary();
    UNROLL
    for (int at = 0; at < COUNT; at++)
        own.of[PRODUCTS] = fma_f32(LOGARITHM ? 1 : row->x[at], row->dy[at], own.of[PRODUCTS]);
    return own;
}

INLINE void conclude(const rows_args *args, strip *row, const columns *common, summary own, summary whole)
{
    UNROLL
    for (int at = 0; at < COUNT; at++)
        row->x[at] = LOGARITHM ? fma_f32(exp_f32(row->x[at]), -whole.of[PRODUCTS], row->dy[at])
                               : multiply_f32(row->x[at], row->dy[at] - whole.of[PRODUCTS]);
}

#else

/* It normalises x and scales dy. */
INLINE summary summarise(strip *row, columns *common)
{
    summary own = empty_summary();
    UNROLL
    for (int at = 0; at < COUNT; at++) {
        const float distance = CENTRES && common->has[at] ? row->x[at] - row->mean : row->x[at];
        row->x[at] = multiply_f32(distance, row->inverse_deviation);
        common->dscale[at] = fma_f32(row->dy[at], row->x[at], common->dscale[at]);
        common->dbias[at] += row->dy[at];
        if (SCALE_TYPE != TYPE_NONE)
            row->dy[at] = multiply_f32(row->dy[at], common->scale[at]);
        own.of[PRODUCTS] = fma_f32(row->x[at], row->dy[at], own.of[PRODUCTS]);
        own.of[SUM] += row->dy[at];
    }
    return own;
}

INLINE void conclude(const rows_args *args, strip *row, const columns *common, summary own, summary whole)
{
    const float slope = multiply_f32(whole.of[PRODUCTS], args->inverse_length);
    const float level = CENTRES ? multiply_f32(whole.of[SUM], args->inverse_length) : 0;
    UNROLL
    for (int at = 0; at < COUNT; at++)
        row->x[at] = multiply_f32(fma_f32(row->x[at], -slope, row->dy[at] - level), row->inverse_deviation);
}

#endif
#endif
