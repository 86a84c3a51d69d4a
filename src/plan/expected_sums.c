/* What sums with an epilogue give on the tuner's scratch data. */
#include "core/activation.h"
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/tensor.h"
#include "plan/spot_check.h"

#include <math.h>
#include <string.h>

enum { MOST_PRODUCTS = 1 << 25 }; /* beyond which spots are shortened */

/* An index counts the channels of all groups. */
static int64_t offset_of(const wk_problem *problem, wk_operand operand, const int64_t *index)
{
    const wk_tensor *tensor = &problem->operand[operand];
    const int axis = wk_grouped_axis(operand);
    const int64_t skew = problem->group_skew[operand];
    return wk_tensor_offset(tensor, index) +
           (skew ? index[axis] / (tensor->shape[axis] / problem->conv.groups) * skew : 0);
}

static int value_at(const wk_problem *problem, wk_operand operand, const int64_t *index)
{
    return wk_scratch_value(problem, operand, offset_of(problem, operand, index));
}

static int channel_value(const wk_problem *problem, wk_operand operand, int64_t k, int otherwise)
{
    return wk_problem_has(problem, operand) ? value_at(problem, operand, (int64_t[WK_MAX_RANK]){k})
                                            : otherwise;
}

/* Steps through the axes from `first` on, but for the channels, like an odometer. False after the last. */
static bool next_index(const wk_tensor *tensor, int first, int64_t *index)
{
    for (int axis = WK_AXIS_WIDTH; axis >= first; axis--) {
        if (axis == WK_AXIS_CHANNEL)
            continue;
        if (++index[axis] < tensor->shape[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

/* Sets the spatial axes of the input that an output reads under a tap. False in the padding. */
static bool find_input(const wk_conv_geometry *conv, const int64_t *out, const int64_t *tap, int64_t *in)
{
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        const int64_t place = conv->mirrored ? along->filter - 1 - tap[axis] : tap[axis];
        in[axis] = out[axis] * along->stride + place * along->dilation - along->pad_before;
        if (in[axis] < 0 || in[axis] >= along->in)
            return false;
    }
    return true;
}

static int64_t first_input_channel(const wk_conv_geometry *conv, int64_t k)
{
    return k / (conv->k / conv->groups) * (conv->c / conv->groups);
}

static int64_t convolution_sum(const wk_problem *problem, const int64_t *out)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *w = &problem->operand[WK_W];
    const int64_t k = out[WK_AXIS_CHANNEL], w_zero_point = channel_value(problem, WK_W_ZERO_POINT, k, 0);
    int64_t in[WK_MAX_RANK] = {out[WK_AXIS_BATCH], first_input_channel(conv, k)}, tap[WK_MAX_RANK] = {k},
            sum = 0;
    do {
        if (!find_input(conv, out, tap, in))
            continue;
        const int64_t x_offset = offset_of(problem, WK_X, in), w_offset = offset_of(problem, WK_W, tap);
        for (int64_t c = 0; c < w->shape[WK_AXIS_CHANNEL]; c++)
            sum +=
                (wk_scratch_value(problem, WK_X, x_offset + c * x->strides[WK_AXIS_CHANNEL]) -
                 problem->x_zero_point) *
                (wk_scratch_value(problem, WK_W, w_offset + c * w->strides[WK_AXIS_CHANNEL]) - w_zero_point);
    } while (next_index(w, WK_AXIS_DEPTH, tap));
    return sum;
}

static int64_t weight_gradient_sum(const wk_problem *problem, const int64_t *tap)
{
    int64_t in[WK_MAX_RANK] = {0, first_input_channel(&problem->conv, tap[0]) + tap[WK_AXIS_CHANNEL]};
    int64_t out[WK_MAX_RANK] = {0, tap[0]}, sum = 0;
    do {
        in[WK_AXIS_BATCH] = out[WK_AXIS_BATCH];
        if (find_input(&problem->conv, out, tap, in))
            sum += (int64_t)value_at(problem, WK_X, in) * value_at(problem, WK_W, out);
    } while (next_index(&problem->operand[WK_W], WK_AXIS_BATCH, out));
    return sum;
}

static int64_t channel_sum(const wk_problem *problem, const int64_t *out)
{
    int64_t in[WK_MAX_RANK] = {0, out[WK_AXIS_CHANNEL]}, sum = 0;
    do
        sum += value_at(problem, WK_X, in);
    while (next_index(&problem->operand[WK_X], WK_AXIS_BATCH, in));
    return sum;
}

static int64_t sum_at(const wk_problem *problem, const int64_t *out)
{
    if (problem->op == WK_OP_WEIGHT_GRADIENT)
        return weight_gradient_sum(problem, out);
    return problem->op == WK_OP_CHANNEL_SUMS ? channel_sum(problem, out) : convolution_sum(problem, out);
}

static int64_t terms_of(const wk_problem *problem)
{
    return wk_tensor_elements(&problem->operand[problem->op == WK_OP_CHANNEL_SUMS ? WK_X : WK_W]) /
           problem->conv.k;
}

static float before_activation(const wk_problem *problem, const int64_t *out, int64_t sum)
{
    const int64_t k = out[WK_AXIS_CHANNEL];
    const int bias = channel_value(problem, WK_BIAS, k, 0);
    const float factor = problem->alpha * (float)channel_value(problem, WK_SCALE, k, 1);
    const float value = problem->operand[WK_BIAS].dtype == WK_S32 ? factor * (float)(sum + bias)
                                                                  : fmaf(factor, (float)sum, (float)bias);
    if (!wk_problem_has(problem, WK_ADDEND))
        return value;
    return fmaf(problem->beta, (float)value_at(problem, WK_ADDEND, out), value);
}

/* It never falls as `value` rises, since the scratch data's scales are positive. */
static float after_activation(const wk_problem *problem, const int64_t *out, float value)
{
    const wk_dtype dtype = problem->operand[WK_Y].dtype;
    const int scale = channel_value(problem, WK_OUT_SCALE, out[WK_AXIS_CHANNEL], 1);
    _Alignas(4) unsigned char element[4] = {0};
    wk_store_float(dtype, element, 0, fmaf(value, (float)scale, (float)problem->out_zero_point));
    return wk_load_float(dtype, element, 0);
}

static void expect(const wk_problem *problem, const int64_t *out, int64_t sum, float *lowest, float *highest)
{
    float value = before_activation(problem, out, sum);
    /* Several times what erf or an exponential can cost in f32, and far below the effect of one lost term. */
    const float tolerance = wk_activation_is_exact(problem->activation) ? 0 : 0x1p-19F * (1 + fabsf(value));
    wk_activate(problem->activation, problem->parameter, &value, 1);
    *lowest = after_activation(problem, out, value - tolerance);
    *highest = after_activation(problem, out, value + tolerance);
}

/* Brings a typical sum to about 1. Alpha stays below 1, at which sums might be stored exactly. */
static void choose_factors(wk_problem *problem, double typical_sum)
{
    if (wk_problem_stores_exact_sums(problem))
        return;
    problem->alpha = (float)(1.5 / (typical_sum + 2));
    problem->beta = wk_problem_has(problem, WK_ADDEND) ? 0.5F : 0;
    problem->out_zero_point = problem->out_zero_point != 0;
    if (problem->activation == WK_CLAMP) {
        problem->parameter[0] = -3;
        problem->parameter[1] = 4;
    }
}

/* Gives an index that counts the channels of all groups. */
static const int64_t *locate(const wk_spots *spots, int spot, int step, int64_t out[WK_MAX_RANK])
{
    memcpy(out, spots->spot[spot].index, sizeof spots->spot[spot].index);
    out[spots->along] += step;
    out[WK_AXIS_CHANNEL] += out[WK_CONV_RANK] * spots->elements.shape[WK_AXIS_CHANNEL];
    return out;
}

/* The spot at the end stays there. */
static void shorten(wk_spots *spots, int64_t terms)
{
    const int length = (int)wk_min(wk_max(MOST_PRODUCTS / WK_SPOTS / terms, 1), spots->length);
    spots->spot[1].index[spots->along] += spots->length - length;
    spots->length = length;
}

void wk_expect_sums(wk_spot_check *check, wk_problem *problem)
{
    wk_spots *spots = &check->of[0];
    int64_t sums[WK_SPOTS][WK_SPOT_LENGTH] = {0}, out[WK_MAX_RANK];
    double squares = 0;
    shorten(spots, terms_of(problem));
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int step = 0; step < spots->length; step++) {
            sums[spot][step] = sum_at(problem, locate(spots, spot, step, out));
            squares += (double)sums[spot][step] * (double)sums[spot][step];
        }
    choose_factors(problem, sqrt(squares / (WK_SPOTS * spots->length)));
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int step = 0; step < spots->length; step++) {
            float *lowest = &spots->spot[spot].lowest[step], *highest = &spots->spot[spot].highest[step];
            expect(problem, locate(spots, spot, step, out), sums[spot][step], lowest, highest);
        }
}
