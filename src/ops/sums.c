#include "ops/sums.h"

#include "core/dtype.h"
#include "core/status.h"
#include "ops/epilogue.h"

#include <stdio.h>

wk_status wk_read_types(const wk_tensor *const operands[WK_OPERANDS], wk_math math, wk_problem *problem)
{
    const wk_signature *names = problem->signature;
    const wk_dtype x = operands[WK_X]->dtype, w = operands[WK_W]->dtype;
    const bool mix = (wk_dtype_is_byte_integer(x) && wk_dtype_is_byte_integer(w)) ||
                     (wk_dtype_is_fp8(x) && wk_dtype_is_fp8(w));
    if (x == WK_S32 || x == WK_S64 || x == WK_BOOL || (w != x && !mix))
        return wk_fail(WK_ERR_INVALID,
                       "%s: %s is %s and %s is %s; they must have the same type, any but s32, s64 and bool, "
                       "except that s8 "
                       "mixes with u8 and f8e4m3 with f8e5m2",
                       names->name, names->operand[WK_X], wk_dtype_name(x), names->operand[WK_W],
                       wk_dtype_name(w));
    if ((unsigned)math > WK_MATH_FAST_ACCUMULATE)
        return wk_fail(WK_ERR_INVALID,
                       "%s: math is %d; it must be WK_MATH_DEFAULT, _TF32 or _FAST_ACCUMULATE", names->name,
                       (int)math);
    if (math == WK_MATH_TF32 ? x == WK_F32 : wk_dtype_is_fp8(x))
        problem->math = math;
    return WK_OK;
}

wk_status wk_read_zero_points(const wk_tensor *const operands[WK_OPERANDS], int32_t x_zero_point,
                              int64_t channels, wk_problem *problem)
{
    const char *name = problem->signature->name, *const *names = problem->signature->operand;
    const wk_tensor *of_w = operands[WK_W_ZERO_POINT];
    const wk_dtype x = operands[WK_X]->dtype, w = operands[WK_W]->dtype;
    if (x_zero_point == 0 && !of_w)
        return WK_OK;
    if (!wk_dtype_is_byte_integer(x))
        return wk_fail(WK_ERR_INVALID,
                       "%s: %s_zero_point is set and %s is %s; only s8 and u8 have zero points", name,
                       names[of_w ? WK_W : WK_X], names[WK_X], wk_dtype_name(x));
    if (x_zero_point < wk_lowest_integer(x) || x_zero_point > wk_highest_integer(x))
        return wk_fail(WK_ERR_INVALID, "%s: %s_zero_point is %d; it must be from %d to %d for %s", name,
                       names[WK_X], x_zero_point, wk_lowest_integer(x), wk_highest_integer(x),
                       wk_dtype_name(x));
    problem->x_zero_point = x_zero_point;
    if (!of_w)
        return WK_OK;
    char subject[64];
    (void)snprintf(subject, sizeof subject, "%s: %s", name, names[WK_W_ZERO_POINT]);
    WK_TRY(wk_check_channel_values(subject, of_w, channels));
    if (of_w->dtype != w)
        return wk_fail(WK_ERR_INVALID, "%s is %s but %s is %s; they must have the same type", subject,
                       wk_dtype_name(of_w->dtype), names[WK_W], wk_dtype_name(w));
    return WK_OK;
}

int wk_axis_that_splits_bytes(const wk_tensor *tensor, int packed_axis)
{
    for (int axis = 0; tensor->dtype == WK_S4 && axis < tensor->rank; axis++) {
        const int64_t stride = tensor->strides[axis];
        if (tensor->shape[axis] > 1 && (axis == packed_axis ? stride != 1 : stride % 2 != 0))
            return axis;
    }
    return -1;
}

wk_status wk_read_pointers(const void *const data[WK_OPERANDS], const wk_problem *problem,
                           wk_buffers *buffers)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        /* An addend may well be there when beta is 0. */
        if (data[operand] && !wk_problem_has(problem, operand) && operand != WK_ADDEND)
            return wk_fail(WK_ERR_INVALID, "%s: the %s is given, but the %s describes none",
                           problem->signature->name, problem->signature->operand[operand],
                           operand == WK_W_ZERO_POINT ? "descriptor" : "epilogue");
        buffers->operand[operand] = (void *)data[operand];
    }
    if (!data[WK_ADDEND] && problem->addend_defaults_to_y)
        buffers->operand[WK_ADDEND] = buffers->operand[WK_Y];
    return WK_OK;
}
