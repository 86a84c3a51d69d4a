#include "plan/spot_check.h"

#include "core/activation.h"
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"

#include <math.h>
#include <string.h>

static int64_t offset_of(const wk_tensor *tensor, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * tensor->strides[axis];
    return offset;
}

static int channel_value(const wk_problem *problem, wk_operand operand, int64_t k, int otherwise)
{
    if (!wk_problem_has(problem, operand))
        return otherwise;
    return wk_scratch_value(problem, operand, k * problem->operand[operand].strides[0]);
}

static int64_t convolution_sum(const wk_problem *problem, const int64_t out[WK_CONV_RANK])
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_conv_axis *axes[WK_MAX_SPATIAL] = {&conv->depth, &conv->height, &conv->width};
    const wk_tensor *x = &problem->operand[WK_X], *w = &problem->operand[WK_W];
    const int64_t channels = conv->c / conv->groups, taps = wk_problem_terms(problem) / channels;
    int64_t x_index[WK_MAX_RANK] = {out[WK_AXIS_BATCH],
                                    out[WK_AXIS_CHANNEL] / (conv->k / conv->groups) * channels};
    int64_t w_index[WK_MAX_RANK] = {out[WK_AXIS_CHANNEL]};
    const int64_t w_zero_point = channel_value(problem, WK_W_ZERO_POINT, out[WK_AXIS_CHANNEL], 0);
    int64_t sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        bool inside = true;
        int64_t rest = tap;
        for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
            const wk_conv_axis *along = axes[axis - WK_AXIS_DEPTH];
            const int64_t place = rest % along->filter;
            rest /= along->filter;
            x_index[axis] = out[axis] * along->stride + place * along->dilation - along->pad_before;
            w_index[axis] = conv->mirrored ? along->filter - 1 - place : place;
            inside = inside && x_index[axis] >= 0 && x_index[axis] < along->in;
        }
        if (!inside)
            continue;
        const int64_t x_offset = offset_of(x, x_index), w_offset = offset_of(w, w_index);
        for (int64_t c = 0; c < channels; c++)
            sum +=
                (wk_scratch_value(problem, WK_X, x_offset + c * x->strides[WK_AXIS_CHANNEL]) -
                 problem->x_zero_point) *
                (wk_scratch_value(problem, WK_W, w_offset + c * w->strides[WK_AXIS_CHANNEL]) - w_zero_point);
    }
    return sum;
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
    const int addend = wk_scratch_value(problem, WK_ADDEND, offset_of(&problem->operand[WK_ADDEND], out));
    return fmaf(problem->beta, (float)addend, value);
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

static void place_spots(wk_spot_check *check, const wk_tensor *y)
{
    check->along = WK_AXIS_CHANNEL;
    for (int axis = 0; axis < y->rank; axis++)
        if (y->strides[axis] == 1)
            check->along = axis;
    check->length = y->strides[check->along] == 1 ? (int)wk_min(y->shape[check->along], WK_SPOT_LENGTH) : 1;
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int axis = 0; axis < y->rank; axis++) {
            /* Each axis goes through its range in another order; spot 0 is the start and spot 1 the end. */
            const int64_t last = y->shape[axis] - (axis == check->along ? check->length : 1);
            const int64_t place = spot == 1 ? WK_SPOTS - 1 : spot * (2 * axis + 3) % WK_SPOTS;
            check->spot[spot].index[axis] = last * place / (WK_SPOTS - 1);
        }
}

static const int64_t *locate(const wk_spot_check *check, int spot, int step, int64_t out[WK_MAX_RANK])
{
    memcpy(out, check->spot[spot].index, sizeof check->spot[spot].index);
    out[check->along] += step;
    return out;
}

void wk_spot_check_prepare(wk_spot_check *check, wk_problem *problem)
{
    int64_t sums[WK_SPOTS][WK_SPOT_LENGTH] = {0}, out[WK_MAX_RANK];
    double squares = 0;
    memset(check, 0, sizeof *check);
    place_spots(check, &problem->operand[WK_Y]);
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int step = 0; step < check->length; step++) {
            sums[spot][step] = convolution_sum(problem, locate(check, spot, step, out));
            squares += (double)sums[spot][step] * (double)sums[spot][step];
        }
    choose_factors(problem, sqrt(squares / (WK_SPOTS * check->length)));
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int step = 0; step < check->length; step++)
            expect(problem, locate(check, spot, step, out), sums[spot][step], &check->spot[spot].lowest[step],
                   &check->spot[spot].highest[step]);
}

static wk_status fetch(const wk_spot_check *check, const wk_scratch *scratch, int spot, float *values)
{
    const wk_tensor *y = &scratch->problem->operand[WK_Y];
    const int bits = wk_dtype_bits(y->dtype);
    const int64_t first_bit = offset_of(y, check->spot[spot].index) * bits, skipped = first_bit % 8 / bits;
    _Alignas(4) unsigned char bytes[WK_SPOT_LENGTH * 4];
    WK_TRY(wk_download(scratch->device, bytes, scratch->memory[WK_Y] + first_bit / 8,
                       wk_divide_up((skipped + check->length) * bits, 8), scratch->stream));
    for (int step = 0; step < check->length; step++)
        values[step] = wk_load_float(y->dtype, bytes, skipped + step);
    return WK_OK;
}

wk_status wk_spot_check_run(const wk_spot_check *check, const wk_scratch *scratch, bool *right)
{
    *right = true;
    for (int spot = 0; spot < WK_SPOTS && *right; spot++) {
        float got[WK_SPOT_LENGTH] = {0};
        const float *lowest = check->spot[spot].lowest, *highest = check->spot[spot].highest;
        WK_TRY(fetch(check, scratch, spot, got));
        for (int step = 0; step < check->length && *right; step++)
            *right = isnan(lowest[step]) ? isnan(got[step])
                                         : lowest[step] <= got[step] && got[step] <= highest[step];
    }
    return WK_OK;
}

wk_status wk_spot_check_adopt(wk_spot_check *check, const wk_scratch *scratch)
{
    for (int spot = 0; spot < WK_SPOTS; spot++) {
        WK_TRY(fetch(check, scratch, spot, check->spot[spot].lowest));
        memcpy(check->spot[spot].highest, check->spot[spot].lowest, sizeof check->spot[spot].lowest);
    }
    return WK_OK;
}
