/* What the host knows of reductions, pooling and histograms: their loops, and their arithmetic in double. */
#pragma once

#include "core/nest.h"

typedef struct {
    wk_nest kept, terms;
    int64_t outputs, term_count;
    bool is_across; /* x's fastest loop is a kept one */
} wk_reduction_loops;

/* The terms are in logical order if they are counted or batch_invariant fixes their order. */
wk_reduction_loops wk_reduction_loops_of(const wk_problem *problem);

/* The taps of one output's window along an axis that lie in the image, and how many its divisor counts. */
typedef struct {
    int64_t first, count; /* `first` is a place in the image */
    int64_t counted;
} wk_window;

wk_window wk_window_of(const wk_problem *problem, int axis, int64_t output);

typedef enum {
    WK_TOTAL_SUM,
    WK_TOTAL_MAGNITUDES,
    WK_TOTAL_MOMENTS,
    WK_TOTAL_LEAST,
    WK_TOTAL_GREATEST,
} wk_total_kind;

typedef struct {
    wk_total_kind kind;
    bool last_of_ties, last_of_nans; /* which index the greatest keeps */
} wk_total_rule;

/* For a reduction or a pooling. A maximum that comes with its index is that of the last NaN, as in PyTorch.
 */
wk_total_rule wk_total_rule_of(const wk_problem *problem);

typedef struct {
    double value;
    double pivot, deviations, squares; /* of moments: the sums are of the terms less the pivot */
    int64_t index;                     /* of the greatest; -1 if there is none */
} wk_total;

/* Of no terms. Totals that are to be merged have the same pivot, which is best one of their terms. */
wk_total wk_total_start(wk_total_rule rule, float pivot);

/* Adds values[i], whose index is index + i * index_step, to totals[i * total_step]. Indices must rise. */
void wk_totals_add(wk_total_rule rule, wk_total *totals, int total_step, const float *values, int64_t count,
                   int64_t index, int64_t index_step);

void wk_total_merge(wk_total_rule rule, wk_total *total, const wk_total *other);

/* What an output of a reduction, or of a pooling whose divisor is `count`, is to hold. */
double wk_total_result(const wk_problem *problem, wk_operand output, const wk_total *total, int64_t count);

/* -1 if the value is not counted. */
static inline int64_t wk_bin_of(const float range[2], int64_t bins, float value)
{
    if (!(value >= range[0] && value <= range[1]))
        return -1;
    const int64_t bin = (int64_t)((value - range[0]) * (float)bins / (range[1] - range[0]));
    return bin < bins ? bin : bins - 1;
}
