#include "plan/spot_check.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"

#include <math.h>
#include <string.h>

/* Of each operation that is tuned. */
static wk_expectation *const expectations[] = {
    [WK_OP_CONV_FORWARD] = wk_expect_sums,
    [WK_OP_WEIGHT_GRADIENT] = wk_expect_sums,
    [WK_OP_CHANNEL_SUMS] = wk_expect_sums,
    [WK_OP_MAP] = wk_expect_map,
    [WK_OP_REDUCE] = wk_expect_reduce,
    [WK_OP_HISTOGRAM] = wk_expect_histogram,
    [WK_OP_POOL] = wk_expect_pool,
    [WK_OP_SOFTMAX] = wk_expect_rows,
    [WK_OP_SOFTMAX_GRADIENT] = wk_expect_rows,
    [WK_OP_NORM] = wk_expect_rows,
    [WK_OP_NORM_GRADIENT] = wk_expect_rows,
    [WK_OP_ATTENTION] = wk_expect_attention,
    [WK_OP_ATTENTION_GRADIENT] = wk_expect_attention,
};

bool wk_spot_check_knows(wk_op op)
{
    return (int)op < WK_COUNT(expectations) && expectations[op];
}

static void place_spots(wk_spots *spots)
{
    const wk_tensor *y = &spots->elements;
    for (int axis = 0; axis < y->rank; axis++)
        if (y->strides[axis] == 1)
            spots->along = axis;
    spots->length = y->strides[spots->along] == 1 ? (int)wk_min(y->shape[spots->along], WK_SPOT_LENGTH) : 1;
    for (int spot = 0; spot < WK_SPOTS; spot++)
        for (int axis = 0; axis < y->rank; axis++) {
            /* Each axis goes through its range in another order; spot 0 is the start and spot 1 the end. */
            const int64_t last = y->shape[axis] - (axis == spots->along ? spots->length : 1);
            const int64_t place = spot == 1 ? WK_SPOTS - 1 : spot * (2 * axis + 3) % WK_SPOTS;
            spots->spot[spot].index[axis] = last * place / (WK_SPOTS - 1);
        }
}

void wk_spot_check_prepare(wk_spot_check *check, wk_problem *problem)
{
    memset(check, 0, sizeof *check);
    for (wk_operand output = WK_Y; output < WK_OPERANDS; output++) {
        if (!wk_problem_has(problem, output))
            continue;
        check->of[output - WK_Y].elements = wk_operand_elements(problem, output);
        place_spots(&check->of[output - WK_Y]);
    }
    expectations[problem->op](check, problem);
}

static wk_status fetch(const wk_spot_check *check, const wk_scratch *scratch, int output, int spot,
                       float *values)
{
    const wk_spots *spots = &check->of[output];
    const wk_tensor *y = &spots->elements;
    const int bits = wk_dtype_bits(y->dtype);
    const int64_t first_bit = wk_tensor_offset(y, spots->spot[spot].index) * bits,
                  skipped = first_bit % 8 / bits;
    _Alignas(8) unsigned char bytes[WK_SPOT_LENGTH * 8];
    WK_TRY(wk_download(scratch->device, bytes, scratch->memory[WK_Y + output] + first_bit / 8,
                       wk_divide_up((skipped + spots->length) * bits, 8), scratch->stream));
    for (int step = 0; step < spots->length; step++)
        values[step] = wk_load_float(y->dtype, bytes, skipped + step);
    return WK_OK;
}

wk_status wk_spot_check_run(const wk_spot_check *check, const wk_scratch *scratch, bool *right)
{
    *right = true;
    for (int output = 0; output < WK_COUNT(check->of); output++) {
        const wk_spots *spots = &check->of[output];
        for (int spot = 0; spot < WK_SPOTS && spots->length > 0 && *right; spot++) {
            float got[WK_SPOT_LENGTH] = {0};
            const float *lowest = spots->spot[spot].lowest, *highest = spots->spot[spot].highest;
            WK_TRY(fetch(check, scratch, output, spot, got));
            for (int step = 0; step < spots->length && *right; step++)
                *right = isnan(lowest[step]) ? isnan(got[step])
                                             : lowest[step] <= got[step] && got[step] <= highest[step];
        }
    }
    return WK_OK;
}

wk_status wk_spot_check_adopt(wk_spot_check *check, const wk_scratch *scratch)
{
    for (int output = 0; output < WK_COUNT(check->of); output++) {
        wk_spots *spots = &check->of[output];
        for (int spot = 0; spot < WK_SPOTS && spots->length > 0; spot++) {
            WK_TRY(fetch(check, scratch, output, spot, spots->spot[spot].lowest));
            memcpy(spots->spot[spot].highest, spots->spot[spot].lowest, sizeof spots->spot[spot].lowest);
        }
    }
    return WK_OK;
}
