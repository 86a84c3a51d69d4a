#include "reference/reductions.h"

#include "reference/check.h"
#include "reference/sample.h"

#include <math.h>
#include <stdlib.h>

/* Of some terms. */
typedef struct {
    int64_t count, where;
    double sum, magnitudes, least, greatest;
    bool has_fractions;
} summary;

static void note_term(summary *s, double term, int64_t where, bool last_of_ties, bool last_of_nans)
{
    const bool ties = isnan(term) ? isnan(s->greatest) : term == s->greatest;
    if (s->count == 0 ||
        (ties ? (isnan(term) ? last_of_nans : last_of_ties) : isnan(term) || term > s->greatest)) {
        s->greatest = term;
        s->where = where;
    }
    if (s->count == 0 || isnan(term) || term < s->least)
        s->least = term;
    s->count++;
    s->sum += term;
    s->magnitudes += fabs(term);
    s->has_fractions |= term != floor(term);
}

/* Sums are made in short chains and trees, so the error is far below that of the worst order. What is left of
 * a long chain's goes with the sum itself. */
static ref_value sum_of(const summary *s, double sum)
{
    const double terms = (double)s->count;
    if (!s->has_fractions && s->magnitudes <= 0x1p24)
        return (ref_value){sum, 0};
    return (ref_value){sum, REF_EPSILON * (fmin(terms, 64) * s->magnitudes + sqrt(terms) * fabs(sum))};
}

/* `roundings` are of numbers as large as an average term. */
static ref_value mean_of(const summary *s, double divisor, double roundings)
{
    const ref_value sum = sum_of(s, s->sum);
    return (ref_value){sum.value / divisor,
                       (sum.tolerance + REF_EPSILON * (4 * fabs(s->sum) + roundings * s->magnitudes)) /
                           fmax(divisor, 1)};
}

/* Of no terms it is the end of the type's range. */
static ref_value extreme_of(const summary *s, wk_dtype dtype, bool least)
{
    if (s->count == 0)
        return (ref_value){dtype == WK_BOOL ? (double)least : least ? INFINITY : -INFINITY, 0};
    return (ref_value){least ? s->least : s->greatest, 0};
}

/* Counts through a shape, the last axis the fastest. */
static void advance(int64_t *index, const wk_tensor *shape)
{
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->shape[axis] == 1)
            continue;
        if (++index[axis] < shape->shape[axis])
            return;
        index[axis] = 0;
    }
}

static bool is_reduced(const wk_reduce_desc *desc, int axis)
{
    for (int i = 0; i < desc->axis_count; i++)
        if (desc->axes[i] == axis || desc->axes[i] + desc->x->rank == axis)
            return true;
    return false;
}

/* The shape of x along the reduced axes or along the others, and 1 elsewhere. */
static wk_tensor part_of_shape(const wk_reduce_desc *desc, bool reduced)
{
    wk_tensor part = *desc->x;
    for (int axis = 0; axis < part.rank; axis++)
        part.shape[axis] = is_reduced(desc, axis) == reduced ? part.shape[axis] : 1;
    return part;
}

/* Two passes. It may lose what rounding the means of parts to f32 loses, but equal terms must give 0. */
static ref_value variance_of(const wk_reduce_desc *desc, const void *x, int64_t *index, const summary *s)
{
    const wk_tensor terms = part_of_shape(desc, true);
    const double count = (double)s->count, divisor = fmax(count - desc->correction, 0);
    const double mean = s->least == s->greatest ? s->least : s->sum / count;
    double spread = 0;
    for (int64_t term = 0; term < s->count; term++, advance(index, &terms))
        spread += pow(ref_at(desc->x, x, terms.rank, index) - mean, 2);
    const double mean_error = spread > 0 ? 8 * REF_EPSILON * fabs(mean) : 0;
    const double tolerance = REF_EPSILON * (128 + sqrt(count)) * spread +
                             mean_error * (2 * sqrt(count * spread) + count * mean_error);
    return (ref_value){spread / divisor, tolerance / fmax(divisor, 1)};
}

static ref_value result_of(const wk_reduce_desc *desc, const summary *s)
{
    switch (desc->op) {
    case WK_REDUCE_MIN:
    case WK_REDUCE_MAX:
        return extreme_of(s, desc->y->dtype, desc->op == WK_REDUCE_MIN);
    case WK_REDUCE_ARGMAX:
        return (ref_value){(double)s->where, 0};
    case WK_REDUCE_MEAN:
        return mean_of(s, (double)s->count, desc->variance ? 128 : 0);
    default:
        return sum_of(s, desc->op == WK_REDUCE_SUM ? s->sum : s->magnitudes);
    }
}

/* Output `number` is the same whether or not the reduced axes are left out. */
static void expect_output(ref_report *report, const wk_tensor *output, const void *data, int64_t number,
                          ref_value expected)
{
    int64_t index[WK_MAX_RANK] = {0};
    ref_unravel(number, output->rank, output->shape, index);
    ref_expect(report, output, data, index, expected);
}

void ref_reduce_check(const wk_reduce_desc *desc, const wk_reduce_args *args, int64_t budget,
                      ref_report found[2])
{
    const wk_tensor kept = part_of_shape(desc, false), terms = part_of_shape(desc, true);
    const int64_t outputs = ref_count(&kept), count = ref_count(&terms),
                  sample = ref_sample_size(outputs, 8 * count, budget);
    found[0] = ref_report_start(desc->y);
    found[1] = ref_report_start(desc->variance);
    for (int64_t i = 0; i < sample && i < outputs; i++) {
        const int64_t number = ref_sample_unit(i, sample, outputs);
        int64_t index[WK_MAX_RANK] = {0};
        summary s = {0};
        ref_unravel(number, kept.rank, kept.shape, index);
        for (int64_t term = 0; term < count; term++, advance(index, &terms))
            note_term(&s, ref_at(desc->x, args->x, kept.rank, index), term, desc->last_of_ties,
                      desc->last_of_ties);
        expect_output(&found[0], desc->y, args->y, number, result_of(desc, &s));
        if (desc->variance)
            expect_output(&found[1], desc->variance, args->variance, number,
                          variance_of(desc, args->x, index, &s));
    }
}

static wk_tensor window_of(const wk_pool_desc *desc)
{
    wk_tensor window = *desc->x;
    for (int axis = 0; axis < window.rank; axis++)
        window.shape[axis] = axis < 2 ? 1 : desc->is_global ? window.shape[axis] : desc->window[axis - 2];
    return window;
}

/* Gives the number of taps that an average's divisor counts. */
static int64_t summarise_window(const wk_pool_desc *desc, const void *x, const int64_t *output, summary *s)
{
    const wk_tensor window = window_of(desc);
    int64_t tap[WK_MAX_RANK] = {0}, counted = 0;
    for (int64_t left = ref_count(&window); left > 0; left--, advance(tap, &window)) {
        int64_t input[WK_MAX_RANK] = {output[0], output[1]}, where = 0;
        bool in_image = true, in_padded_image = true;
        for (int axis = 2, i = 0; axis < window.rank; axis++, i++) {
            const int64_t length = desc->x->shape[axis];
            input[axis] = desc->is_global ? tap[axis]
                                          : output[axis] * desc->stride[i] + tap[axis] * desc->dilation[i] -
                                                desc->pad_before[i];
            in_image &= input[axis] >= 0 && input[axis] < length;
            in_padded_image &= desc->is_global || input[axis] < length + desc->pad_after[i];
            where = in_image ? where * length + input[axis] : 0;
        }
        counted += desc->count_padding ? in_padded_image : in_image;
        if (in_image)
            note_term(s, ref_at(desc->x, x, window.rank, input), where, false, true);
    }
    return counted;
}

void ref_pool_check(const wk_pool_desc *desc, const wk_pool_args *args, int64_t budget, ref_report found[2])
{
    const wk_tensor window = window_of(desc);
    const int64_t outputs = ref_count(desc->y),
                  sample = ref_sample_size(outputs, 16 * ref_count(&window), budget);
    found[0] = ref_report_start(desc->y);
    found[1] = ref_report_start(desc->indices);
    for (int64_t i = 0; i < sample && i < outputs; i++) {
        int64_t index[WK_MAX_RANK] = {0};
        summary s = {.where = -1};
        ref_unravel(ref_sample_unit(i, sample, outputs), desc->y->rank, desc->y->shape, index);
        const int64_t counted = summarise_window(desc, args->x, index, &s);
        ref_expect(&found[0], desc->y, args->y, index,
                   desc->kind == WK_POOL_MAX ? extreme_of(&s, desc->y->dtype, false)
                                             : mean_of(&s, (double)counted, 0));
        if (desc->indices)
            ref_expect(&found[1], desc->indices, args->indices, index, (ref_value){(double)s.where, 0});
    }
}

bool ref_histogram_check(const wk_histogram_desc *desc, const wk_histogram_args *args, ref_report *found)
{
    const int64_t bins = desc->y->shape[0];
    int64_t *counts = calloc((size_t)bins, sizeof *counts), index[WK_MAX_RANK] = {0};
    if (!counts)
        return false;
    for (int64_t left = ref_count(desc->x); left > 0; left--, advance(index, desc->x)) {
        const float value = (float)ref_at(desc->x, args->x, desc->x->rank, index);
        const float scaled = (value - desc->lowest) * (float)bins,
                    position = scaled / (desc->highest - desc->lowest);
        if (value >= desc->lowest && value <= desc->highest)
            counts[(int64_t)fmin(position, (double)(bins - 1))]++;
    }
    *found = ref_report_start(desc->y);
    for (int64_t bin = 0; bin < bins; bin++)
        ref_expect(found, desc->y, args->y, &bin, (ref_value){(double)counts[bin], 0});
    free(counts);
    return true;
}
