#include "core/reduction.h"

#include "core/arithmetic.h"

#include <math.h>

wk_reduction_loops wk_reduction_loops_of(const wk_problem *problem)
{
    const wk_tensor *y = &problem->operand[WK_Y];
    unsigned reduced = 0;
    for (int axis = 0; axis < wk_min(y->rank, WK_MAX_RANK); axis++)
        reduced |= (unsigned)(y->shape[axis] == 1) << axis;
    const bool adds = wk_total_rule_of(problem).kind <= WK_TOTAL_MOMENTS;
    const bool counts = problem->reduce.op == WK_REDUCE_ARGMAX || wk_problem_has(problem, WK_SECOND_OUTPUT);
    const bool is_logical = adds ? problem->batch_invariant : counts;
    wk_reduction_loops loops = {.kept = wk_nest_of(problem, ~reduced, WK_X),
                                .terms = wk_nest_of(problem, reduced, is_logical ? WK_LOGICAL_ORDER : WK_X)};
    loops.outputs = wk_nest_steps(&loops.kept);
    loops.term_count = wk_nest_steps(&loops.terms);
    const int64_t kept_stride = loops.kept.loop[0].stride[WK_X],
                  term_stride = loops.terms.loop[0].stride[WK_X];
    loops.is_across = kept_stride > 0 && (term_stride == 0 || kept_stride < term_stride);
    return loops;
}

static int64_t taps_before(const wk_conv_axis *along, int64_t start, int64_t limit)
{
    return wk_min(wk_divide_up(wk_max(limit - start, 0), along->dilation), along->filter);
}

wk_window wk_window_of(const wk_problem *problem, int axis, int64_t output)
{
    const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
    const int64_t start = output * along->stride - along->pad_before, skipped = taps_before(along, start, 0);
    return (wk_window){
        start + skipped * along->dilation, taps_before(along, start, along->in) - skipped,
        taps_before(along, start, along->in + problem->pool.counted_after[axis - WK_AXIS_DEPTH]) -
            taps_before(along, start, -problem->pool.counted_before[axis - WK_AXIS_DEPTH])};
}

wk_total_rule wk_total_rule_of(const wk_problem *problem)
{
    static const wk_total_kind kinds[] = {
        [WK_REDUCE_SUM] = WK_TOTAL_SUM,         [WK_REDUCE_SUM_OF_MAGNITUDES] = WK_TOTAL_MAGNITUDES,
        [WK_REDUCE_MIN] = WK_TOTAL_LEAST,       [WK_REDUCE_MAX] = WK_TOTAL_GREATEST,
        [WK_REDUCE_ARGMAX] = WK_TOTAL_GREATEST, [WK_REDUCE_MEAN] = WK_TOTAL_SUM};
    const bool has_second = wk_problem_has(problem, WK_SECOND_OUTPUT);
    if (problem->op == WK_OP_POOL)
        return (wk_total_rule){problem->pool.kind == WK_POOL_MAX ? WK_TOTAL_GREATEST : WK_TOTAL_SUM, false,
                               true};
    if (problem->reduce.op == WK_REDUCE_MEAN && has_second)
        return (wk_total_rule){.kind = WK_TOTAL_MOMENTS};
    return (wk_total_rule){kinds[problem->reduce.op], problem->reduce.last_of_ties,
                           problem->reduce.last_of_ties || has_second};
}

wk_total wk_total_start(wk_total_rule rule, float pivot)
{
    const double value = rule.kind == WK_TOTAL_LEAST      ? INFINITY
                         : rule.kind == WK_TOTAL_GREATEST ? -INFINITY
                                                          : 0;
    return (wk_total){.value = value, .pivot = pivot, .index = -1};
}

static void take_least(wk_total *total, double value)
{
    total->value = value < total->value || isnan(value) ? value : total->value;
}

static void take_greatest(wk_total_rule rule, wk_total *total, double value, int64_t index)
{
    const bool wins = isnan(value) ? rule.last_of_nans || !isnan(total->value)
                                   : value > total->value ||
                                         (value == total->value && (rule.last_of_ties || total->index < 0));
    total->value = wins ? value : total->value;
    total->index = wins ? index : total->index;
}

static inline void add(wk_total_rule rule, wk_total *total, double value, int64_t index)
{
    if (rule.kind == WK_TOTAL_LEAST)
        take_least(total, value);
    else if (rule.kind == WK_TOTAL_GREATEST)
        take_greatest(rule, total, value, index);
    else
        total->value += rule.kind == WK_TOTAL_MAGNITUDES ? fabs(value) : value;
    if (rule.kind == WK_TOTAL_MOMENTS) {
        total->deviations += value - total->pivot;
        total->squares += (value - total->pivot) * (value - total->pivot);
    }
}

void wk_totals_add(wk_total_rule rule, wk_total *totals, int total_step, const float *values, int64_t count,
                   int64_t index, int64_t index_step)
{
    if (total_step > 0) {
        for (int64_t i = 0; i < count; i++)
            add(rule, &totals[i * total_step], values[i], index + i * index_step);
        return;
    }
    wk_total total = *totals; /* which can then stay in registers */
    for (int64_t i = 0; i < count; i++)
        add(rule, &total, values[i], index + i * index_step);
    *totals = total;
}

void wk_total_merge(wk_total_rule rule, wk_total *total, const wk_total *other)
{
    if (rule.kind == WK_TOTAL_LEAST)
        take_least(total, other->value);
    else if (rule.kind != WK_TOTAL_GREATEST)
        total->value += other->value;
    else if (other->index >= 0)
        take_greatest(rule, total, other->value, other->index);
    total->deviations += other->deviations;
    total->squares += other->squares;
}

double wk_total_result(const wk_problem *problem, wk_operand output, const wk_total *total, int64_t count)
{
    const wk_dtype dtype = problem->operand[output].dtype;
    if (dtype == WK_S64 || dtype == WK_S32)
        return (double)total->index;
    if (output == WK_SECOND_OUTPUT) {
        const double spread = total->squares - total->deviations * total->deviations / (double)count;
        return (spread < 0 ? 0 : spread) / (double)wk_max(count - problem->reduce.correction, 0);
    }
    if (dtype == WK_BOOL)
        return total->value > 0;
    const bool divides = problem->op == WK_OP_POOL ? problem->pool.kind == WK_POOL_AVERAGE
                                                   : problem->reduce.op == WK_REDUCE_MEAN;
    return divides ? total->value / (double)count : total->value;
}
