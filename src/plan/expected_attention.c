/* What attention and its gradient give on the tuner's scratch data. */
#include "core/attention.h"
#include "core/tensor.h"
#include "plan/spot_check.h"

#include <math.h>

typedef struct {
    int64_t batch, head, query, key;
} place;

/* Making the values takes most of the time, and a sweep asks for many rows again. */
typedef struct {
    bool is_made;
    int64_t start;
    int16_t values[WK_MAX_HEAD_SIZE]; /* then zeros */
} latest_row;

/* A spot's sums of weight * element, and those of their magnitudes. */
typedef struct {
    int64_t first_column;
    int length;
    double sums[WK_SPOT_LENGTH], magnitudes[WK_SPOT_LENGTH];
    latest_row rows[WK_Y]; /* of each input */
} spot_sums;

static int64_t row_start(const wk_problem *problem, int operand, place at)
{
    const bool of_key = operand == WK_KEY || operand == WK_VALUE;
    const int64_t head = of_key ? at.head / wk_attention_sizes_of(problem).group : at.head;
    return wk_tensor_offset(&problem->operand[operand],
                            (int64_t[WK_MAX_RANK]){at.batch, head, of_key ? at.key : at.query});
}

static int value_at(const wk_problem *problem, int operand, int64_t start, int64_t column)
{
    return wk_scratch_value(problem, (wk_operand)operand,
                            start + column * problem->operand[operand].strides[WK_AXIS_COLUMN]);
}

static const int16_t *row_at(spot_sums *spot, const wk_problem *problem, int operand, place at)
{
    latest_row *row = &spot->rows[operand];
    const int64_t start = row_start(problem, operand, at);
    if (row->is_made && row->start == start)
        return row->values;
    for (int64_t column = 0; column < problem->operand[operand].shape[WK_AXIS_COLUMN]; column++)
        row->values[column] = (int16_t)value_at(problem, operand, start, column);
    row->is_made = true;
    row->start = start;
    return row->values;
}

static int dot(spot_sums *spot, const wk_problem *problem, int a, int b, place at)
{
    const int16_t *a_row = row_at(spot, problem, a, at), *b_row = row_at(spot, problem, b, at);
    int sum = 0;
    for (int column = 0; column < WK_MAX_HEAD_SIZE; column++)
        sum += a_row[column] * b_row[column];
    return sum;
}

static double score_at(spot_sums *spot, const wk_problem *problem, place at)
{
    const wk_dtype mask = problem->operand[WK_MASK].dtype;
    const int given = mask ? value_at(problem, WK_MASK, row_start(problem, WK_MASK, at), at.key) : 0;
    if ((problem->attention.causal && at.key > at.query) || (mask == WK_BOOL && given == 0))
        return -INFINITY;
    return (double)problem->alpha * dot(spot, problem, WK_QUERY, WK_KEY, at) + (mask == WK_BOOL ? 0 : given);
}

static void add_row(spot_sums *to, double weight, const wk_problem *problem, int operand, place at)
{
    const double least_normal = problem->operand[operand].dtype == WK_F16 ? 0x1p-14 : 0;
    if (weight == 0)
        return;
    const int16_t *row = row_at(to, problem, operand, at);
    const double magnitude = fmax(fabs(weight), least_normal);
    for (int step = 0; step < to->length; step++) {
        const double value = row[to->first_column + step];
        to->sums[step] += weight * value;
        to->magnitudes[step] += magnitude * fabs(value);
    }
}

/* Gives the softmax's divisor. The scores are small enough to need no offset. */
static double sum_values(spot_sums *to, const wk_problem *problem, place at)
{
    double total = 0;
    for (at.key = 0; at.key < problem->operand[WK_KEY].shape[WK_AXIS_ROW]; at.key++) {
        const double weight = exp(score_at(to, problem, at));
        add_row(to, weight, problem, WK_VALUE, at);
        total += weight;
    }
    return total;
}

static void add_gradient_term(spot_sums *to, const wk_problem *problem, int output, place at)
{
    const double weight =
        exp(score_at(to, problem, at) -
            value_at(problem, WK_GIVEN_LOG_SUM_EXP, row_start(problem, WK_GIVEN_LOG_SUM_EXP, at), 0));
    if (weight == 0 || output == WK_DVALUE) {
        add_row(to, weight, problem, WK_ATTENTION_DY, at);
        return;
    }
    const int gap =
        dot(to, problem, WK_ATTENTION_DY, WK_VALUE, at) - dot(to, problem, WK_ATTENTION_DY, WK_GIVEN_Y, at);
    add_row(to, weight * gap, problem, output == WK_DQUERY ? WK_KEY : WK_QUERY, at);
}

static void sum_gradient(spot_sums *to, const wk_problem *problem, int output, const int64_t *index)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const int64_t batch = index[WK_AXIS_BATCH], head = index[WK_AXIS_HEAD], row = index[WK_AXIS_ROW];
    for (int64_t term = 0; term < (output == WK_DQUERY ? sizes.keys : sizes.group * sizes.queries); term++)
        add_gradient_term(to, problem, output,
                          output == WK_DQUERY ? (place){batch, head, row, term}
                                              : (place){batch, head * sizes.group + term % sizes.group,
                                                        term / sizes.group, row});
}

static void expect_spot(const wk_problem *problem, int output, wk_spots *spots, int spot)
{
    const int64_t *index = spots->spot[spot].index;
    float *lowest = spots->spot[spot].lowest, *highest = spots->spot[spot].highest;
    spot_sums found = {.first_column = index[WK_AXIS_COLUMN], .length = spots->length};
    double factor = output == WK_DVALUE ? 1 : problem->alpha;
    if (problem->op == WK_OP_ATTENTION) {
        const double total = sum_values(
            &found, problem, (place){index[WK_AXIS_BATCH], index[WK_AXIS_HEAD], index[WK_AXIS_ROW], 0});
        factor = total == 0 ? 0 : 1 / total;
        if (output == WK_LOG_SUM_EXP) {
            lowest[0] = (float)(log(total) - 0x1p-10);
            highest[0] = (float)(log(total) + 0x1p-10);
            return;
        }
    } else
        sum_gradient(&found, problem, output, index);

    /* A weight may be rounded twice, and the result once. */
    const wk_dtype dtype = problem->operand[WK_QUERY].dtype;
    const double share = 0x1p-12 + 3 * (dtype == WK_BF16 ? 0x1p-8 : dtype == WK_F16 ? 0x1p-11 : 0);
    for (int step = 0; step < spots->length; step++) {
        const double tolerance = share * found.magnitudes[step] * fabs(factor) + 0x1p-20;
        lowest[step] = (float)(found.sums[step] * factor - tolerance);
        highest[step] = (float)(found.sums[step] * factor + tolerance);
    }
}

/* A scale with which the scores spread by about 2, or in a gradient by 1/2: its log_sum_exp is not theirs, so
 * larger weights would overflow f16. A scale that is not positive has kernels of its own. */
static float checking_scale(const wk_problem *problem)
{
    static const double product_spread = 18.7;
    const double spread = problem->op == WK_OP_ATTENTION ? 2 : 0.5;
    const float scale = (float)(spread / (product_spread * sqrt(wk_attention_sizes_of(problem).head_size)));
    return problem->alpha > 0 ? scale : -scale;
}

void wk_expect_attention(wk_spot_check *check, wk_problem *problem)
{
    problem->alpha = checking_scale(problem);
    for (int output = WK_Y; output < WK_OPERANDS; output++) {
        wk_spots *spots = &check->of[output - WK_Y];
        if (spots->length > 0 && wk_tensor_elements(&spots->elements) == 0)
            spots->length = 0;
        if (spots->length > 0 && spots->along != WK_AXIS_COLUMN)
            spots->length = 1;
        for (int spot = 0; spot < WK_SPOTS && spots->length > 0; spot++)
            expect_spot(problem, output, spots, spot);
    }
}
