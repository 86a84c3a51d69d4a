/* What softmax, the norms and their gradients make of the tuner's scratch data, in double. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/nest.h"
#include "core/operations.h"
#include "core/tensor.h"
#include "plan/spot_check.h"

#include <math.h>
#include <string.h>

enum { TERMS_OF_A_SPOT = 1 << 16 };

/* A share of `size` that is far more than f32 loses, and far less than a wrong kernel does. */
static const double tolerance = 0x1p-14;

typedef struct {
    double value, size; /* the second is that of the terms, before they cancel */
} estimate;

/* Two sums over a row, whose meaning goes with the operation. */
typedef struct {
    const wk_problem *problem;
    wk_nest rows, along;
    double length;
    int64_t known_row[WK_OPERANDS];
    bool knows_row;
    estimate first, second;
} expecting;

static double input(const expecting *e, int operand, const int64_t *offset, double if_absent)
{
    return wk_problem_has(e->problem, (wk_operand)operand)
               ? wk_scratch_value(e->problem, (wk_operand)operand, offset[operand])
               : if_absent;
}

static double normalised(const expecting *e, const int64_t *offset)
{
    return (input(e, WK_X, offset, 0) - input(e, WK_ROWS_GIVEN_MEAN, offset, 0)) *
           input(e, WK_ROWS_GIVEN_INVERSE_DEVIATION, offset, 1);
}

static void add(estimate *sum, double term)
{
    sum->value += term;
    sum->size += fabs(term);
}

/* The data is small, so a softmax needs no maximum, and nothing is lost in a sum of squares. */
static void add_element(expecting *e, const int64_t *offset)
{
    const wk_problem *problem = e->problem;
    const double x = normalised(e, offset),
                 dy = input(e, WK_ROWS_DY, offset, 0) * input(e, WK_SCALE, offset, 1);
    add(&e->first, problem->op == WK_OP_SOFTMAX ? exp(x) : problem->op == WK_OP_NORM ? x : dy);
    add(&e->second, problem->op == WK_OP_NORM ? x * x : x * dy);
}

static void offsets_of(const expecting *e, const int64_t *index, unsigned axes, int64_t offset[WK_OPERANDS])
{
    int64_t part[WK_MAX_RANK];
    for (int axis = 0; axis < WK_MAX_RANK; axis++)
        part[axis] = axes >> axis & 1 ? index[axis] : 0;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        offset[operand] = wk_tensor_offset(&e->problem->operand[operand], part);
}

static void learn_row(expecting *e, const int64_t *index)
{
    int64_t row[WK_OPERANDS], offset[WK_OPERANDS];
    offsets_of(e, index, ~e->problem->rows.axes, row);
    if (e->knows_row && memcmp(row, e->known_row, sizeof row) == 0)
        return;
    memcpy(e->known_row, row, sizeof row);
    e->knows_row = true;
    e->first = e->second = (estimate){0};
    for (int64_t step = 0, steps = wk_nest_steps(&e->along); step < steps; step++) {
        memcpy(offset, row, sizeof row);
        wk_nest_add_offsets(&e->along, 0, step, offset);
        add_element(e, offset);
    }
}

static estimate sum_column(const expecting *e, wk_operand output, const int64_t *column)
{
    estimate sum = {0};
    int64_t offset[WK_OPERANDS];
    for (int64_t step = 0, steps = wk_nest_steps(&e->rows); step < steps; step++) {
        memcpy(offset, column, sizeof offset);
        wk_nest_add_offsets(&e->rows, 0, step, offset);
        add(&sum, input(e, WK_ROWS_DY, offset, 0) *
                      (output == (wk_operand)WK_ROWS_DSCALE ? normalised(e, offset) : 1));
    }
    return sum;
}

static estimate of_norm(const expecting *e, wk_operand output, const int64_t *offset)
{
    const double mean = e->problem->rows.centres ? e->first.value / e->length : 0,
                 size = e->first.size / e->length;
    const double inverse =
        1 / sqrt(fmax(e->second.value / e->length - mean * mean, 0) + e->problem->rows.epsilon);
    if (output != WK_Y)
        return output == (wk_operand)WK_ROWS_MEAN ? (estimate){mean, size} : (estimate){inverse, inverse};
    const double x = input(e, WK_X, offset, 0), factor = inverse * input(e, WK_SCALE, offset, 1),
                 bias = input(e, WK_BIAS, offset, 0);
    return (estimate){(x - mean) * factor + bias, (fabs(x) + size) * factor + fabs(bias)};
}

static estimate of_element(expecting *e, wk_operand output, const int64_t *index)
{
    const wk_problem *problem = e->problem;
    int64_t offset[WK_OPERANDS];
    offsets_of(e, index, ~0U, offset);
    if (problem->op == WK_OP_NORM_GRADIENT && output != WK_Y)
        return sum_column(e, output, offset);
    learn_row(e, index);
    if (problem->op == WK_OP_NORM)
        return of_norm(e, output, offset);
    const double x = normalised(e, offset),
                 dy = input(e, WK_ROWS_DY, offset, 0) * input(e, WK_SCALE, offset, 1);
    const estimate first = e->first, second = e->second;
    if (problem->op == WK_OP_SOFTMAX)
        return problem->rows.logarithm ? (estimate){x - log(first.value), 1}
                                       : (estimate){exp(x) / first.value, exp(x) / first.value};
    if (problem->op == WK_OP_SOFTMAX_GRADIENT)
        return problem->rows.logarithm
                   ? (estimate){dy - exp(x) * first.value, fabs(dy) + exp(x) * first.size}
                   : (estimate){x * (dy - second.value), fabs(x) * (fabs(dy) + second.size)};
    const double inverse = input(e, WK_ROWS_GIVEN_INVERSE_DEVIATION, offset, 1),
                 level = problem->rows.centres ? first.value : 0;
    return (estimate){inverse * (dy - (level + x * second.value) / e->length),
                      inverse * (fabs(dy) + (first.size + fabs(x) * second.size) / e->length)};
}

static float rounded(wk_dtype dtype, double value)
{
    float cell = 0;
    wk_store_float(dtype, &cell, 0, (float)value);
    return wk_load_float(dtype, &cell, 0);
}

static void expect_output(expecting *e, wk_operand output, wk_spots *spots)
{
    /* A spot that crosses long rows or long columns is shortened. */
    const bool sums_columns = e->problem->op == WK_OP_NORM_GRADIENT && output != WK_Y;
    const int64_t terms = wk_nest_steps(sums_columns ? &e->rows : &e->along);
    if (sums_columns || !(e->problem->rows.axes >> spots->along & 1))
        spots->length = (int)wk_min(spots->length, 1 + TERMS_OF_A_SPOT / wk_max(terms, 1));
    if (wk_tensor_elements(&spots->elements) == 0 || e->length == 0)
        spots->length = 0;
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int step = 0; step < spots->length; step++) {
            int64_t index[WK_MAX_RANK];
            memcpy(index, spots->spot[spot].index, sizeof index);
            index[spots->along] += step;
            const estimate expected = of_element(e, output, index);
            const double slack = isfinite(expected.value) ? tolerance * expected.size : 0;
            spots->spot[spot].lowest[step] = rounded(spots->elements.dtype, expected.value - slack);
            spots->spot[spot].highest[step] = rounded(spots->elements.dtype, expected.value + slack);
        }
}

void wk_expect_rows(wk_spot_check *check, wk_problem *problem)
{
    expecting e = {problem, wk_nest_of(problem, ~problem->rows.axes, WK_X),
                   .along = wk_nest_of(problem, problem->rows.axes, WK_X)};
    e.length = (double)wk_nest_steps(&e.along);
    for (wk_operand output = WK_Y; output < WK_OPERANDS; output++)
        expect_output(&e, output, &check->of[output - WK_Y]);
}
