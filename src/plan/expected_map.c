/* What a map makes of the tuner's scratch data. Kernels take an absent expression to be the sum of the
 * inputs.
 */
#include "core/activation.h"
#include "core/dtype.h"
#include "core/map.h"
#include "core/tensor.h"
#include "plan/spot_check.h"

#include <math.h>
#include <string.h>

static float rounded(wk_dtype dtype, float value)
{
    _Alignas(8) unsigned char element[8] = {0};
    wk_store_float(dtype, element, 0, value);
    return wk_load_float(dtype, element, 0);
}

static float value_at(const wk_problem *problem, wk_operand slot, const int64_t *index)
{
    const wk_tensor *tensor = &problem->operand[slot];
    if (!wk_problem_has(problem, slot))
        return 0;
    return rounded(tensor->dtype, (float)wk_scratch_value(problem, slot, wk_tensor_offset(tensor, index)));
}

static void expect(const wk_problem *problem, const int64_t *index, float *lowest, float *highest)
{
    float value = value_at(problem, WK_X, index), others = 0;
    for (int input = 1; input < WK_MAX_MAP_INPUTS; input++)
        others += value_at(problem, (wk_operand)input, index);
    wk_map_combine(problem, &value, &others, 1);
    /* Several times what erf or an exponential can cost in f32. */
    const float tolerance = wk_activation_is_exact(problem->activation) ? 0 : 0x1p-19F * (1 + fabsf(value));
    wk_activate(problem->activation, problem->parameter, &value, 1);

    const float scale = value_at(problem, (wk_operand)WK_MAP_OUT_SCALE, index);
    const wk_dtype dtype = problem->operand[WK_Y].dtype;
    float ends[2] = {value - tolerance, value + tolerance};
    wk_map_rescale(problem, ends, (const float[]){scale, scale}, 2);
    *lowest = fminf(rounded(dtype, ends[0]), rounded(dtype, ends[1]));
    *highest = fmaxf(rounded(dtype, ends[0]), rounded(dtype, ends[1]));
    if (dtype == WK_BOOL && (ends[0] < 0) != (ends[1] < 0))
        *lowest = 0;
}

/* The user's factors might make all outputs alike. */
static void choose_factors(wk_problem *problem)
{
    problem->alpha = wk_map_is_exact_copy(problem) ? 1 : 0.75F;
    problem->x_zero_point = problem->x_zero_point != 0;
    problem->out_zero_point = problem->out_zero_point != 0;
    if (problem->activation == WK_CLAMP) {
        problem->parameter[0] = -3;
        problem->parameter[1] = 4;
    }
}

void wk_expect_map(wk_spot_check *check, wk_problem *problem)
{
    wk_spots *spots = &check->of[0];
    choose_factors(problem);
    for (int spot = 0; spot < WK_SPOTS; spot++) {
        int64_t index[WK_MAX_RANK];
        memcpy(index, spots->spot[spot].index, sizeof index);
        for (int step = 0; step < spots->length; step++, index[spots->along]++)
            expect(problem, index, &spots->spot[spot].lowest[step], &spots->spot[spot].highest[step]);
    }
}
