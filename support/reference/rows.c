#include "reference/rows.h"

#include "reference/check.h"
#include "reference/sample.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { ELEMENT_COST = 100 }; /* in multiplications */

/* Steps through a sample of the rows of x, and through each as often as is wanted. */
typedef struct {
    const wk_tensor *x;
    int first, end; /* the axes of a row */
    int64_t length, rows, sampled;
    int64_t row, element; /* the next ones */
    int64_t index[WK_MAX_RANK];
} row_walk;

static row_walk walk_rows(const wk_tensor *x, int axis, bool to_last, int64_t budget)
{
    row_walk w = {x,
                  .first = axis < 0 && x->rank > 0 ? axis + x->rank
                           : x->rank > 0           ? axis
                                                   : 0,
                  .length = 1, .rows = 1};
    w.end = to_last || x->rank == 0 ? x->rank : w.first + 1;
    for (int i = 0; i < x->rank; i++)
        *(i >= w.first && i < w.end ? &w.length : &w.rows) *= x->shape[i];
    w.sampled = ref_sample_size(w.rows, w.length * ELEMENT_COST, budget);
    return w;
}

static bool next_row(row_walk *w)
{
    if (w->row == w->sampled)
        return false;
    int64_t shape[WK_MAX_RANK];
    for (int i = 0; i < w->x->rank; i++)
        shape[i] = i >= w->first && i < w->end ? 1 : w->x->shape[i];
    ref_unravel(ref_sample_unit(w->row++, w->sampled, w->rows), w->x->rank, shape, w->index);
    return true;
}

/* After the last it is false, and ready to go through the row again. */
static bool next_element(row_walk *w)
{
    if (w->element == w->length) {
        w->element = 0;
        return false;
    }
    ref_unravel(w->element++, w->end - w->first, w->x->shape + w->first, w->index + w->first);
    return true;
}

static double here(const row_walk *w, const wk_tensor *tensor, const void *data)
{
    return ref_at(tensor, data, w->x->rank, w->index);
}

/* Of a sum in f32, as a share of the sum of its terms' magnitudes. */
static double sum_error(int64_t terms)
{
    return (16 + sqrt((double)terms)) * REF_EPSILON;
}

/* Of an exponential whose argument is rounded too. */
static double exp_error(double argument)
{
    return (8 + 4 * fmin(fabs(argument), 128)) * REF_EPSILON;
}

typedef struct {
    double value, size; /* the second is the sum of the magnitudes */
} total;

static void add(total *sum, double term)
{
    sum->value += term;
    sum->size += fabs(term);
}

/* Results below the normal range of f32 may become 0. */
static ref_value within(double value, double tolerance)
{
    return (ref_value){value, isfinite(value) ? tolerance + 2 * FLT_MIN : 0};
}

void ref_softmax_check(const wk_softmax_desc *desc, const wk_softmax_args *args, int64_t budget,
                       ref_report *report)
{
    *report = ref_report_start(desc->y);
    for (row_walk w = walk_rows(desc->x, desc->axis, false, budget); next_row(&w);) {
        double largest = -INFINITY, sum = 0, errors = 0;
        while (next_element(&w))
            largest = fmax(largest, here(&w, desc->x, args->x));
        while (next_element(&w)) {
            const double below = here(&w, desc->x, args->x) - largest;
            sum += exp(below);
            errors += exp(below) * exp_error(below);
        }
        const double error = errors / sum + sum_error(w.length);
        while (next_element(&w)) {
            const double below = here(&w, desc->x, args->x) - largest, logarithm = below - log(sum),
                         share = exp(below) / sum;
            ref_expect(report, desc->y, args->y, w.index,
                       desc->logarithm ? within(logarithm, error + 4 * REF_EPSILON * fabs(logarithm))
                                       : within(share, share * (error + exp_error(below))));
        }
    }
}

void ref_softmax_gradient_check(const wk_softmax_gradient_desc *desc, const wk_softmax_gradient_args *args,
                                int64_t budget, ref_report *report)
{
    const wk_softmax_desc *forward = desc->softmax;
    *report = ref_report_start(desc->dx);
    for (row_walk w = walk_rows(forward->y, forward->axis, false, budget); next_row(&w);) {
        total sum = {0};
        while (next_element(&w))
            add(&sum,
                here(&w, desc->dy, args->dy) * (forward->logarithm ? 1 : here(&w, forward->y, args->y)));
        const double error = sum_error(w.length) * sum.size;
        while (next_element(&w)) {
            const double y = here(&w, forward->y, args->y), dy = here(&w, desc->dy, args->dy);
            const double slack =
                exp(y) * (error + exp_error(y) * fabs(sum.value)) + FLT_MIN * fabs(sum.value);
            ref_expect(report, desc->dx, args->dx, w.index,
                       forward->logarithm
                           ? within(dy - exp(y) * sum.value, 2 * REF_EPSILON * fabs(dy) + slack)
                           : within(y * (dy - sum.value), fabs(y) * (4 * REF_EPSILON * fabs(dy) + error)));
        }
    }
}

/* ---- Norms ----------------------------------------------------------------------------------------- */

static double here_or(const row_walk *w, const wk_tensor *tensor, const void *data, double otherwise)
{
    return tensor ? here(w, tensor, data) : otherwise;
}

/* A statistic lacks the axes of a row, or has length 1 along them. */
static double statistic_here(const row_walk *w, const wk_tensor *tensor, const void *data)
{
    return ref_at(tensor, data, tensor->rank, w->index);
}

static void expect_statistic(ref_report *report, const row_walk *w, const wk_tensor *tensor, const void *data,
                             ref_value expected)
{
    int64_t index[WK_MAX_RANK] = {0};
    memcpy(index, w->index, (size_t)w->first * sizeof *index);
    if (tensor)
        ref_expect(report, tensor, data, index, expected);
}

/* The mean may be off by a few of its last places. That changes the variance only by as many times the
 * deviation, which a difference of two large sums could not meet. */
static void find_statistics(row_walk *w, const wk_norm_desc *desc, const void *x, ref_value *mean,
                            ref_value *inverse)
{
    const bool centres = desc->kind == WK_NORM_LAYER;
    const double length = (double)w->length;
    double sum = 0, squares = 0;
    while (centres && next_element(w))
        sum += here(w, desc->x, x);
    const double middle = sum / fmax(length, 1);
    while (next_element(w))
        squares += pow(here(w, desc->x, x) - middle, 2);
    const double variance = squares / length, deviation = sqrt(variance),
                 value = 1 / sqrt(variance + desc->epsilon);
    const double drift = centres && squares > 0 ? sum_error(w->length) * (deviation + fabs(middle) / 4) : 0;
    const double error = sum_error(w->length) * variance + drift * (2 * deviation + drift);
    /* Among infinities, the order of summing decides between infinity and NaN. */
    *mean = isfinite(middle) ? within(middle, drift) : (ref_value){middle, INFINITY};
    *inverse = within(value, value * (6 * REF_EPSILON + (value > 0 ? error * value * value / 2 : 0)));
}

void ref_norm_check(const wk_norm_desc *desc, const wk_norm_args *args, int64_t budget, ref_report reports[3])
{
    reports[0] = ref_report_start(desc->y);
    reports[1] = ref_report_start(desc->mean);
    reports[2] = ref_report_start(desc->inverse_deviation);
    for (row_walk w = walk_rows(desc->x, desc->axis, true, budget); next_row(&w);) {
        ref_value mean, inverse;
        find_statistics(&w, desc, args->x, &mean, &inverse);
        expect_statistic(&reports[1], &w, desc->mean, args->mean, mean);
        expect_statistic(&reports[2], &w, desc->inverse_deviation, args->inverse_deviation, inverse);
        while (next_element(&w)) {
            const double distance = here(&w, desc->x, args->x) - mean.value,
                         scale = here_or(&w, desc->scale, args->scale, 1);
            const double scaled = distance * inverse.value * scale,
                         y = scaled + here_or(&w, desc->bias, args->bias, 0);
            const double error =
                fabs(scale) * (mean.tolerance * inverse.value + fabs(distance) * inverse.tolerance);
            ref_expect(&reports[0], desc->y, args->y, w.index,
                       within(y, error + REF_EPSILON * (4 * fabs(scaled) + fabs(y))));
        }
    }
}

typedef struct {
    const wk_norm_gradient_desc *desc;
    const wk_norm_gradient_args *args;
    bool is_dbias;
} norm_gradient;

static double normalised_here(const row_walk *w, const norm_gradient *g)
{
    const wk_norm_desc *norm = g->desc->norm;
    const double mean = norm->kind == WK_NORM_LAYER ? statistic_here(w, norm->mean, g->args->mean) : 0;
    return (here(w, norm->x, g->args->x) - mean) *
           statistic_here(w, norm->inverse_deviation, g->args->inverse_deviation);
}

static double scaled_dy_here(const row_walk *w, const norm_gradient *g)
{
    return here(w, g->desc->dy, g->args->dy) * here_or(w, g->desc->norm->scale, g->args->scale, 1);
}

static ref_value sum_column(const void *context, const int64_t *column)
{
    const norm_gradient *g = context;
    row_walk w = walk_rows(g->desc->norm->x, g->desc->norm->axis, true, REF_CHECK_ALL);
    total sum = {0};
    while (next_row(&w)) {
        memcpy(w.index + w.first, column, (size_t)(w.end - w.first) * sizeof *column);
        add(&sum, here(&w, g->desc->dy, g->args->dy) * (g->is_dbias ? 1 : normalised_here(&w, g)));
    }
    return within(sum.value, sum_error(w.rows) * sum.size);
}

static void check_dx(row_walk *w, const norm_gradient *g, ref_report *report)
{
    const wk_norm_desc *norm = g->desc->norm;
    const double length = (double)w->length,
                 inverse = statistic_here(w, norm->inverse_deviation, g->args->inverse_deviation);
    total level = {0}, slope = {0};
    while (next_element(w)) {
        add(&level, norm->kind == WK_NORM_LAYER ? scaled_dy_here(w, g) / length : 0);
        add(&slope, scaled_dy_here(w, g) * normalised_here(w, g) / length);
    }
    while (next_element(w)) {
        const double x = normalised_here(w, g), dy = scaled_dy_here(w, g);
        const double error =
            6 * REF_EPSILON * fabs(dy) + sum_error(w->length) * (level.size + fabs(x) * slope.size);
        ref_expect(report, g->desc->dx, g->args->dx, w->index,
                   within(inverse * (dy - level.value - x * slope.value), fabs(inverse) * error));
    }
}

void ref_norm_gradient_check(const wk_norm_gradient_desc *desc, const wk_norm_gradient_args *args,
                             int64_t budget, ref_report reports[3])
{
    row_walk w = walk_rows(desc->norm->x, desc->norm->axis, true, budget);
    reports[0] = ref_report_start(desc->dx);
    while (desc->dx && next_row(&w))
        check_dx(&w, &(norm_gradient){desc, args, false}, &reports[0]);
    for (int i = 1; i <= 2; i++) {
        const wk_tensor *sums = i == 1 ? desc->dscale : desc->dbias;
        reports[i] =
            sums ? ref_check_elements(sums, i == 1 ? args->dscale : args->dbias, sum_column,
                                      &(norm_gradient){desc, args, i == 2}, w.rows * ELEMENT_COST, budget)
                 : ref_report_start(NULL);
    }
}
