#include "ops/epilogue.h"

#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"

static wk_status check_bias(const wk_tensor *bias, const wk_tensor *x, const wk_tensor *y)
{
    WK_TRY(wk_tensor_check_shape("the bias", bias, 1, &y->shape[WK_AXIS_CHANNEL]));
    if (wk_dtype_is_integer(bias->dtype) && !(bias->dtype == WK_S32 && wk_dtype_is_integer(x->dtype)))
        return wk_fail(
            WK_ERR_INVALID,
            "the bias is %s and x is %s; a bias must be floating-point, or s32 with integer inputs",
            wk_dtype_name(bias->dtype), wk_dtype_name(x->dtype));
    return WK_OK;
}

static wk_status check_addend(const wk_tensor *addend, const wk_tensor *y)
{
    WK_TRY(wk_tensor_check_shape("the addend", addend, y->rank, y->shape));
    if (addend->dtype != y->dtype)
        return wk_fail(WK_ERR_INVALID, "the addend is %s but y is %s; they must have the same type",
                       wk_dtype_name(addend->dtype), wk_dtype_name(y->dtype));
    return WK_OK;
}

wk_status wk_read_epilogue(const wk_epilogue *given, const wk_tensor *operands[WK_OPERANDS],
                           wk_problem *problem)
{
    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    if (given)
        WK_TRY(wk_read_struct("the epilogue", given, &epilogue));
    if (epilogue.bias)
        WK_TRY(check_bias(epilogue.bias, operands[WK_X], operands[WK_Y]));
    if (epilogue.addend)
        WK_TRY(check_addend(epilogue.addend, operands[WK_Y]));

    problem->alpha = epilogue.alpha;
    problem->beta = epilogue.beta;
    operands[WK_BIAS] = epilogue.bias;
    if (epilogue.beta != 0) {
        operands[WK_ADDEND] = epilogue.addend ? epilogue.addend : operands[WK_Y];
        problem->addend_defaults_to_y = !epilogue.addend;
    }
    return WK_OK;
}
