/* What the tuner expects of reductions, pooling and histograms. */
#include "plan/spot_check.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/reduction.h"
#include "core/tensor.h"

#include <math.h>
#include <string.h>

enum { MOST_TERMS_FOR_A_SPOT = 1 << 16, LARGEST_VALUE = 7 };

/* Of the output at `index`. Sets its divisor. */
typedef wk_total totaller(const wk_problem *problem, const int64_t *index, int64_t *count);

static float value_at(const wk_problem *problem, int64_t offset)
{
    const int value = wk_scratch_value(problem, WK_X, offset);
    return (float)(problem->operand[WK_X].dtype == WK_BOOL ? value != 0 : value);
}

static float rounded(wk_dtype dtype, double value)
{
    int64_t element = 0;
    wk_store_float(dtype, &element, 0, (float)value);
    return wk_load_float(dtype, &element, 0);
}

/* Sums of the scratch data are exact up to 2^24; those of a variance are not. A mean is within a few places
 * of its terms. */
static double tolerance_of(const wk_problem *problem, wk_operand output, double expected)
{
    if (wk_total_rule_of(problem).kind > WK_TOTAL_MOMENTS || !isfinite(expected))
        return 0;
    return ldexp(fabs(expected) + LARGEST_VALUE, output == WK_Y && fabs(expected) < 1 << 24 ? -18 : -14);
}

static void expect_element(wk_spot_check *check, const wk_problem *problem, int spot, int step,
                           totaller *total_of)
{
    int64_t index[WK_MAX_RANK], count = 0;
    memcpy(index, check->of[0].spot[spot].index, sizeof index);
    index[check->of[0].along] += step;
    const wk_total total = total_of(problem, index, &count);
    for (wk_operand output = WK_Y; output < WK_OPERANDS && wk_problem_has(problem, output); output++) {
        const wk_dtype dtype = problem->operand[output].dtype;
        const double expected = wk_total_result(problem, output, &total, count),
                     tolerance = tolerance_of(problem, output, expected);
        check->of[output - WK_Y].spot[spot].lowest[step] = rounded(dtype, expected - tolerance);
        check->of[output - WK_Y].spot[spot].highest[step] = rounded(dtype, expected + tolerance);
    }
}

/* Both outputs are checked in the same places, and a place is worked out once. */
static void expect_totals(wk_spot_check *check, const wk_problem *problem, double terms, totaller *total_of)
{
    wk_spots *first = &check->of[0], *second = &check->of[1];
    if (terms * first->length > MOST_TERMS_FOR_A_SPOT ||
        (second->length > 0 && second->elements.strides[first->along] != 1))
        first->length = 1;
    second->along = first->along;
    second->length = second->length > 0 ? first->length : 0;
    for (int spot = 0; spot < WK_SPOTS; spot++) {
        int same = 0;
        while (memcmp(first->spot[same].index, first->spot[spot].index, sizeof first->spot[0].index) != 0)
            same++;
        memcpy(second->spot[spot].index, first->spot[spot].index, sizeof first->spot[0].index);
        for (int step = 0; same == spot && step < first->length; step++)
            expect_element(check, problem, spot, step, total_of);
        first->spot[spot] = first->spot[same];
        second->spot[spot] = second->spot[same];
    }
}

static wk_total total_of_terms(const wk_problem *problem, const int64_t *index, int64_t *count)
{
    const wk_reduction_loops loops = wk_reduction_loops_of(problem);
    const wk_total_rule rule = wk_total_rule_of(problem);
    const wk_loop *line = &loops.terms.loop[0];
    wk_total total = wk_total_start(rule, 0);
    *count = loops.term_count;
    for (int64_t term = 0; term < loops.term_count; term += line->length) {
        int64_t offset[WK_OPERANDS] = {[WK_X] = wk_tensor_offset(&problem->operand[WK_X], index)};
        wk_nest_add_offsets(&loops.terms, 0, term, offset);
        for (int64_t i = 0; i < line->length; i++)
            wk_totals_add(rule, &total, 1, &(float){value_at(problem, offset[WK_X] + i * line->stride[WK_X])},
                          1, term + i, 0);
    }
    return total;
}

void wk_expect_reduce(wk_spot_check *check, wk_problem *problem)
{
    expect_totals(check, problem, (double)wk_reduction_loops_of(problem).term_count, total_of_terms);
}

static wk_total total_of_window(const wk_problem *problem, const int64_t *index, int64_t *count)
{
    const wk_total_rule rule = wk_total_rule_of(problem);
    wk_total total = wk_total_start(rule, 0);
    wk_window windows[WK_CONV_RANK];
    int64_t taps = *count = 1;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        windows[axis] = wk_window_of(problem, axis, index[axis]);
        taps *= windows[axis].count;
        *count *= windows[axis].counted;
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t input[WK_MAX_RANK] = {index[WK_AXIS_BATCH], index[WK_AXIS_CHANNEL]}, in_image = 0,
                later = taps;
        for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
            const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
            later /= windows[axis].count;
            input[axis] = windows[axis].first + tap / later % windows[axis].count * along->dilation;
            in_image = in_image * along->in + input[axis];
        }
        wk_totals_add(rule, &total, 1,
                      &(float){value_at(problem, wk_tensor_offset(&problem->operand[WK_X], input))}, 1,
                      in_image, 0);
    }
    return total;
}

void wk_expect_pool(wk_spot_check *check, wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    expect_totals(check, problem,
                  (double)conv->depth.filter * (double)conv->height.filter * (double)conv->width.filter,
                  total_of_window);
}

/* The range becomes one that holds most of the data, both that for checking and that for timing. */
void wk_expect_histogram(wk_spot_check *check, wk_problem *problem)
{
    const wk_nest nest = wk_nest_of(problem, ~0U, WK_X);
    const wk_loop *line = &nest.loop[0];
    int64_t occurrences[2 * LARGEST_VALUE + 1] = {0};
    problem->parameter[0] = -3;
    problem->parameter[1] = 3;
    for (int64_t element = 0; element < wk_nest_steps(&nest); element += line->length) {
        int64_t offset[WK_OPERANDS] = {0};
        wk_nest_add_offsets(&nest, 0, element, offset);
        for (int64_t i = 0; i < line->length; i++)
            occurrences[LARGEST_VALUE +
                        wk_scratch_value(problem, WK_X, offset[WK_X] + i * line->stride[WK_X])]++;
    }
    wk_spots *spots = &check->of[0];
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int step = 0; step < spots->length; step++) {
            int64_t count = 0;
            for (int value = -LARGEST_VALUE; value <= LARGEST_VALUE; value++)
                if (wk_bin_of(problem->parameter, spots->elements.shape[0], (float)value) ==
                    spots->spot[spot].index[0] + step)
                    count += occurrences[LARGEST_VALUE + value];
            spots->spot[spot].lowest[step] = spots->spot[spot].highest[step] = (float)count;
        }
}
