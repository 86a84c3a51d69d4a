#include "plan/spot_check.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"

#include <math.h>

void wk_spot_check_choose_factors(wk_problem *problem)
{
    if (wk_problem_stores_exact_sums(problem))
        return;
    /* A power of two that brings a typical sum to between 1 and 2. */
    const double mean_square = WK_SCRATCH_LARGEST * (WK_SCRATCH_LARGEST + 1) / 3.0;
    problem->alpha = ldexpf(1, -ilogb(mean_square * sqrt((double)wk_problem_terms(problem))));
    problem->beta = wk_problem_has(problem, WK_ADDEND) ? 0.5F : 0;
}

static int64_t offset_of(const wk_tensor *tensor, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * tensor->strides[axis];
    return offset;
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
            sum += (int64_t)wk_scratch_value(WK_X, x_offset + c * x->strides[WK_AXIS_CHANNEL]) *
                   wk_scratch_value(WK_W, w_offset + c * w->strides[WK_AXIS_CHANNEL]);
    }
    return sum;
}

/* With these numbers and factors nothing rounds before the conversion to y's type. */
static float expected_output(const wk_problem *problem, const int64_t out[WK_MAX_RANK])
{
    float value = problem->alpha * (float)convolution_sum(problem, out);
    if (wk_problem_has(problem, WK_BIAS)) {
        const wk_tensor *bias = &problem->operand[WK_BIAS];
        const float factor = bias->dtype == WK_S32 ? problem->alpha : 1;
        value += factor * (float)wk_scratch_value(WK_BIAS, out[WK_AXIS_CHANNEL] * bias->strides[0]);
    }
    if (wk_problem_has(problem, WK_ADDEND))
        value +=
            problem->beta * (float)wk_scratch_value(WK_ADDEND, offset_of(&problem->operand[WK_ADDEND], out));
    _Alignas(4) unsigned char element[4] = {0};
    wk_store_float(problem->operand[WK_Y].dtype, element, 0, value);
    return wk_load_float(problem->operand[WK_Y].dtype, element, 0);
}

void wk_spot_check_prepare(wk_spot_check *check, const wk_scratch *scratch)
{
    const wk_tensor *y = &scratch->problem->operand[WK_Y];
    int along = WK_AXIS_CHANNEL;
    for (int axis = 0; axis < y->rank; axis++)
        if (y->strides[axis] == 1)
            along = axis;
    const int64_t length = y->strides[along] == 1 ? wk_min(y->shape[along], WK_SPOT_LENGTH) : 1;

    for (int spot = 0; spot < WK_SPOTS; spot++) {
        int64_t out[WK_MAX_RANK] = {0};
        for (int axis = 0; axis < y->rank; axis++) {
            /* Each axis goes through its range in another order; spot 0 is the start and spot 1 the end. */
            const int64_t last = y->shape[axis] - (axis == along ? length : 1);
            const int64_t place = spot == 1 ? WK_SPOTS - 1 : spot * (2 * axis + 3) % WK_SPOTS;
            out[axis] = last * place / (WK_SPOTS - 1);
        }
        check->spot[spot].offset = offset_of(y, out);
        for (int index = 0; index < length; index++, out[along]++)
            check->spot[spot].expected[index] = expected_output(scratch->problem, out);
    }
    check->length = (int)length;
}

wk_status wk_spot_check_run(const wk_spot_check *check, const wk_scratch *scratch, bool *right)
{
    const wk_dtype dtype = scratch->problem->operand[WK_Y].dtype;
    const int bits = wk_dtype_bits(dtype);
    *right = true;
    for (int spot = 0; spot < WK_SPOTS && *right; spot++) {
        _Alignas(4) unsigned char got[WK_SPOT_LENGTH * 4];
        const int64_t first_bit = check->spot[spot].offset * bits, skipped = first_bit % 8 / bits;
        WK_TRY(wk_download(scratch->device, got, scratch->memory[WK_Y] + first_bit / 8,
                           wk_divide_up((skipped + check->length) * bits, 8), scratch->stream));
        for (int index = 0; index < check->length; index++)
            *right =
                *right && wk_load_float(dtype, got, skipped + index) == check->spot[spot].expected[index];
    }
    return WK_OK;
}
