#include "ops/rows.h"

#include "core/status.h"
#include "core/tensor.h"
#include "ops/operands.h"

wk_status wk_take_rows(const char *subject, const wk_tensor *x, const char *axis_subject, int32_t axis,
                       bool to_last, wk_problem *problem)
{
    int first = 0;
    WK_TRY(wk_check_wide_float(subject, x));
    if (x->rank > 0 || (axis != 0 && axis != -1))
        WK_TRY(wk_read_axis(axis_subject, axis, x->rank, &first));
    problem->operand[WK_X] = *x;
    problem->rows.axes = (to_last ? ~0U : 1U) << first & ((1U << x->rank) - 1);
    return WK_OK;
}

wk_status wk_take_like_x(const char *subject, const wk_tensor *tensor, wk_operand operand,
                         wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X];
    WK_TRY(wk_check_wide_float(subject, tensor));
    WK_TRY(wk_tensor_check_shape(subject, tensor, x->rank, x->shape));
    problem->operand[operand] = *tensor;
    return operand >= WK_Y ? wk_tensor_check_writable(subject, tensor) : WK_OK;
}

void wk_settle_rows(wk_problem *problem)
{
    problem->is_empty = true;
    for (wk_operand output = WK_Y; output < WK_OPERANDS; output++)
        if (wk_problem_has(problem, output) && wk_tensor_elements(&problem->operand[output]) > 0)
            problem->is_empty = false;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (wk_problem_has(problem, operand))
            problem->operand[operand] = wk_canonical_tensor(&problem->operand[operand], problem->is_empty);
}
