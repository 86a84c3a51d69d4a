/* Each value is worked out in double beside a bound on the error of the same steps in f32. The unit of work
 * is a key head with the queries of all the heads that share it. */
#include "reference/attention.h"

#include "reference/check.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_COLUMNS = 256, SAMPLED_UNITS = 5, LEAST_SAMPLED_ROWS = 3 };

/* Of one step in f32. Tensor Cores cut their sums off rather than round them. */
static const double step_error = 0x1p-23;
static const double exponential_error = 0x1p-20;

typedef struct {
    double value, error;
    bool may_be_nan;
} bounded;

typedef struct {
    const wk_attention_desc *desc;
    const wk_attention_gradient_desc *gradient; /* NULL in the forward pass */
    wk_attention_gradient_args args;
    int64_t group, queries, keys, head_size, value_size;
    double scale;
    double rounding, underflow; /* of a factor that is stored in the operands' type */
    int64_t batch, key_head;
    float *query, *key, *value, *y, *dy;
    bounded *scores; /* of one query */
    bounded *terms;  /* each query's sum of y * dy */
} unit;

/* Rows count through the heads that share the unit's key head. */
static int64_t locate(const unit *at, const wk_tensor *tensor, int64_t row, int64_t column, int64_t *index)
{
    const int64_t sharing = tensor->shape[1] / at->desc->key->shape[1];
    index[0] = at->batch;
    index[1] = at->key_head * sharing + row / tensor->shape[2];
    index[2] = row % tensor->shape[2];
    index[3] = column;
    return ref_broadcast_offset(tensor, tensor->rank, index);
}

static void gather(const unit *at, const wk_tensor *tensor, const void *data, int64_t rows, float *to)
{
    int64_t index[WK_MAX_RANK] = {0};
    for (int64_t row = 0; row < rows; row++) {
        const int64_t first = locate(at, tensor, row, 0, index);
        for (int64_t column = 0; column < tensor->shape[3]; column++)
            *to++ = (float)ref_load(tensor->dtype, data, first + column * tensor->strides[3]);
    }
}

static bounded dot(const float *a, const float *b, int64_t length)
{
    double sum = 0, magnitude = 0;
    for (int64_t i = 0; i < length; i++) {
        sum += (double)a[i] * b[i];
        magnitude += fabs((double)a[i] * b[i]);
    }
    return (bounded){sum, (double)(length + 2) * step_error * magnitude, false};
}

/* What the masks add to a score. */
static double bias_of(const unit *at, int64_t row, int64_t key)
{
    const wk_tensor *mask = at->desc->mask;
    const int64_t index[] = {at->batch, at->key_head * at->group + row / at->queries, row % at->queries, key};
    if (at->desc->causal && key > index[2])
        return -INFINITY;
    if (!mask)
        return 0;
    const double value = ref_at(mask, at->args.mask, 4, index);
    if (mask->dtype == WK_BOOL)
        return value != 0 ? 0 : -INFINITY;
    return value;
}

static bounded score_of(const unit *at, int64_t row, int64_t key)
{
    const bounded sum = dot(at->query + row * at->head_size, at->key + key * at->head_size, at->head_size);
    const double bias = bias_of(at, row, key), score = at->scale * sum.value + bias;
    if (bias == -INFINITY || score == -INFINITY)
        return (bounded){-INFINITY, 0, !isfinite(sum.value)};
    return (bounded){score, fabs(at->scale) * sum.error + 2 * step_error * (fabs(bias) + fabs(score)), false};
}

/* exp(score - offset). An error of -1 marks a key that the query does not see. */
static bounded weight_of(bounded score, double offset)
{
    if (score.value == -INFINITY || offset == -INFINITY)
        return (bounded){0, -1, score.may_be_nan || isnan(offset)};
    const double error =
        score.error + 3 * step_error * (fabs(score.value) + fabs(offset)) + exponential_error;
    const double weight = exp(score.value - offset);
    return (bounded){weight, exp(score.value - offset + error) - weight, false};
}

/* Adds weight * row to `sums`, one of `count` such terms, with the weight rounded to the operands' type. */
static void accumulate(const unit *at, bounded weight, const float *row, int64_t length, int64_t count,
                       bounded *sums)
{
    const double relative = at->rounding + (double)(count + 8) * step_error;
    const double error = weight.error + (fabs(weight.value) + weight.error) * relative + at->underflow;
    for (int64_t i = 0; i < length; i++) {
        if (weight.error < 0) {
            sums[i].may_be_nan |= weight.may_be_nan || !isfinite(row[i]);
        } else {
            sums[i].value += weight.value * row[i];
            sums[i].error += error * fabsf(row[i]);
        }
    }
}

static void judge(const unit *at, const wk_tensor *tensor, const void *data, int64_t row, int64_t column,
                  bounded expected, ref_report *report)
{
    int64_t index[WK_MAX_RANK] = {0};
    const double got = ref_load(tensor->dtype, data, locate(at, tensor, row, column, index));
    /* An infinite factor may meet a weight that has been rounded to 0. */
    const bool excused = isnan(got) && (expected.may_be_nan || !isfinite(expected.error));
    const double error = isfinite(expected.value) ? fmin(expected.error, INFINITY) : 0;
    ref_expect(report, tensor, data, index, (ref_value){expected.value, excused ? INFINITY : error});
}

static void judge_row(const unit *at, const wk_tensor *tensor, const void *data, int64_t row,
                      const bounded *sums, double factor, ref_report *report)
{
    for (int64_t i = 0; i < tensor->shape[3]; i++)
        judge(at, tensor, data, row, i,
              (bounded){sums[i].value * factor, sums[i].error * fabs(factor), sums[i].may_be_nan}, report);
}

static void check_forward_row(const unit *at, int64_t row, ref_report *reports)
{
    bounded sums[MOST_COLUMNS] = {0}, total = {0};
    double largest = -INFINITY;
    for (int64_t key = 0; key < at->keys; key++) {
        at->scores[key] = score_of(at, row, key);
        if (at->scores[key].value > largest || isnan(at->scores[key].value))
            largest = at->scores[key].value;
    }
    for (int64_t key = 0; key < at->keys; key++) {
        const bounded weight = weight_of(at->scores[key], largest);
        accumulate(at, weight, at->value + key * at->value_size, at->value_size, at->keys, sums);
        total.value += weight.value;
        total.error += fmax(weight.error, 0) + weight.value * (double)(at->keys + 8) * step_error;
        total.may_be_nan |= weight.may_be_nan;
    }
    const double relative = total.value > 0 ? total.error / total.value : 0;
    const double growth = relative < 1 ? 1 / (1 - relative) : INFINITY;
    for (int64_t i = 0; i < at->value_size; i++)
        sums[i].error = relative < 1 ? (sums[i].error + fabs(sums[i].value) * relative) * growth : INFINITY;
    judge_row(at, at->desc->y, at->args.y, row, sums, total.value == 0 ? 1 : 1 / total.value, &reports[0]);

    const double logarithm = largest + log(total.value);
    const double error = log(growth) + exponential_error + 4 * step_error * (fabs(largest) + fabs(logarithm));
    if (at->desc->log_sum_exp)
        judge(at, at->desc->log_sum_exp, at->args.log_sum_exp, row, 0,
              (bounded){logarithm, total.value == 0 ? 0 : error, total.may_be_nan}, &reports[1]);
}

/* Gives the gradient of a score, and its weight in the softmax. */
static bounded slope_of(const unit *at, int64_t row, int64_t key, bounded *weight)
{
    int64_t index[WK_MAX_RANK] = {0};
    const double offset =
        ref_load(WK_F32, at->args.log_sum_exp, locate(at, at->desc->log_sum_exp, row, 0, index));
    const bounded sum = dot(at->dy + row * at->value_size, at->value + key * at->value_size, at->value_size);
    const double gap = sum.value - at->terms[row].value;
    *weight = weight_of(score_of(at, row, key), offset);
    if (weight->error < 0)
        return (bounded){0, -1, weight->may_be_nan || !isfinite(gap)};
    const double gap_error = sum.error + at->terms[row].error + step_error * fabs(gap);
    const double weight_error = weight->error + weight->value * at->rounding + at->underflow;
    /* It may be scaled before it is rounded. */
    const double underflow = at->scale == 0 ? 0 : at->underflow / fabs(at->scale);
    return (bounded){weight->value * gap,
                     weight_error * (fabs(gap) + gap_error) + weight->value * gap_error + underflow, false};
}

static void check_query_gradient(const unit *at, int64_t row, ref_report *reports)
{
    bounded sums[MOST_COLUMNS] = {0}, weight;
    for (int64_t key = 0; key < at->keys; key++)
        accumulate(at, slope_of(at, row, key, &weight), at->key + key * at->head_size, at->head_size,
                   at->keys, sums);
    judge_row(at, at->gradient->dquery, at->args.dquery, row, sums, at->scale, &reports[0]);
}

static void check_key_gradients(const unit *at, int64_t key, ref_report *reports)
{
    bounded dkey[MOST_COLUMNS] = {0}, dvalue[MOST_COLUMNS] = {0}, weight;
    const int64_t rows = at->group * at->queries;
    for (int64_t row = 0; row < rows; row++) {
        accumulate(at, slope_of(at, row, key, &weight), at->query + row * at->head_size, at->head_size, rows,
                   dkey);
        accumulate(at, weight, at->dy + row * at->value_size, at->value_size, rows, dvalue);
    }
    judge_row(at, at->gradient->dkey, at->args.dkey, key, dkey, at->scale, &reports[1]);
    judge_row(at, at->gradient->dvalue, at->args.dvalue, key, dvalue, 1, &reports[2]);
}

/* The i-th of `chosen` numbers that are spread from 0 to `count` - 1. */
static int64_t spread(int64_t i, int64_t chosen, int64_t count)
{
    return chosen == count ? i : (count - 1) * i / (chosen - 1);
}

static void check_rows(const unit *at, void (*check)(const unit *, int64_t, ref_report *), int64_t rows,
                       double share, ref_report *reports)
{
    const int64_t chosen = (int64_t)fmin((double)rows, fmax(share * (double)rows, LEAST_SAMPLED_ROWS));
    for (int64_t i = 0; i < chosen; i++)
        check(at, spread(i, chosen, rows), reports);
}

static void check_unit(const unit *at, double share, ref_report *reports)
{
    const int64_t rows = at->group * at->queries;
    gather(at, at->desc->query, at->args.query, rows, at->query);
    gather(at, at->desc->key, at->args.key, at->keys, at->key);
    gather(at, at->desc->value, at->args.value, at->keys, at->value);
    if (!at->gradient) {
        check_rows(at, check_forward_row, rows, share, reports);
        return;
    }
    gather(at, at->desc->y, at->args.y, rows, at->y);
    gather(at, at->gradient->dy, at->args.dy, rows, at->dy);
    for (int64_t row = 0; row < rows; row++)
        at->terms[row] = dot(at->y + row * at->value_size, at->dy + row * at->value_size, at->value_size);
    check_rows(at, check_query_gradient, rows, share, reports);
    check_rows(at, check_key_gradients, at->keys, share, reports);
}

static void check_units(unit *at, int64_t budget, ref_report *reports)
{
    const int64_t key_heads = at->desc->key->shape[1], units = at->desc->key->shape[0] * key_heads;
    const double cost = (double)(at->group * at->queries) * (double)at->keys *
                        (double)(at->head_size + at->value_size) * (at->gradient ? 4 : 1);
    const double affordable = (double)budget / fmax(cost, 1);
    const int64_t chosen = (int64_t)fmin((double)units, fmax(affordable, SAMPLED_UNITS));
    for (int64_t i = 0; i < chosen; i++) {
        at->batch = spread(i, chosen, units) / key_heads;
        at->key_head = spread(i, chosen, units) % key_heads;
        check_unit(at, affordable / (double)chosen, reports);
    }
}

static bool check(unit at, int64_t budget, ref_report *reports)
{
    const wk_tensor *query = at.desc->query, *value = at.desc->value;
    at.group = value->shape[1] ? query->shape[1] / value->shape[1] : 0;
    at.queries = query->shape[2];
    at.keys = value->shape[2];
    at.head_size = query->shape[3];
    at.value_size = value->shape[3];
    at.scale = at.desc->scale ? *at.desc->scale : (float)(1 / sqrt((double)at.head_size));
    at.rounding = query->dtype == WK_F32 ? 0 : query->dtype == WK_F16 ? 0x1p-11 : 0x1p-8;
    at.underflow = query->dtype == WK_F16 ? 0x1p-25 : 0x1p-126;

    const int64_t rows = at.group * at.queries;
    const int64_t floats = (rows + at.keys) * at.head_size + (2 * rows + at.keys) * at.value_size;
    at.query = calloc((size_t)floats + 1, sizeof *at.query);
    at.scores = calloc((size_t)(at.keys + rows) + 1, sizeof *at.scores);
    const bool has_memory = at.query && at.scores;
    if (has_memory) {
        at.key = at.query + rows * at.head_size;
        at.value = at.key + at.keys * at.head_size;
        at.y = at.value + at.keys * at.value_size;
        at.dy = at.y + rows * at.value_size;
        at.terms = at.scores + at.keys;
        check_units(&at, budget, reports);
    }
    free(at.query);
    free(at.scores);
    return has_memory;
}

bool ref_attention_check(const wk_attention_desc *desc, const wk_attention_args *args, int64_t budget,
                         ref_report reports[2])
{
    reports[0] = ref_report_start(desc->y);
    reports[1] = ref_report_start(desc->log_sum_exp);
    const wk_attention_gradient_args data = {.query = args->query,
                                             .key = args->key,
                                             .value = args->value,
                                             .mask = args->mask,
                                             .y = args->y,
                                             .log_sum_exp = args->log_sum_exp};
    return check((unit){.desc = desc, .args = data}, budget, reports);
}

bool ref_attention_gradient_check(const wk_attention_gradient_desc *desc,
                                  const wk_attention_gradient_args *args, int64_t budget,
                                  ref_report reports[3])
{
    reports[0] = ref_report_start(desc->dquery);
    reports[1] = ref_report_start(desc->dkey);
    reports[2] = ref_report_start(desc->dvalue);
    return check((unit){.desc = desc->attention, .gradient = desc, .args = *args}, budget, reports);
}
