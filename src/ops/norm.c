/* The entry points of layer and RMS norms and their gradients. */
#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/entry.h"
#include "ops/operands.h"
#include "ops/rows.h"

#include <math.h>

static wk_status take_kind(const wk_norm_desc *norm, wk_problem *problem)
{
    if (norm->kind != WK_NORM_LAYER && norm->kind != WK_NORM_RMS)
        return wk_fail(WK_ERR_INVALID, "%s: kind is %d; it must be WK_NORM_LAYER or WK_NORM_RMS",
                       problem->signature->name, (int)norm->kind);
    problem->rows.centres = norm->kind == WK_NORM_LAYER;
    return WK_OK;
}

/* An input broadcasts to a row's shape, and an output has it. NULL is no error. */
static wk_status take_columns(const char *subject, const wk_tensor *tensor, wk_operand operand,
                              wk_problem *problem)
{
    if (!tensor)
        return WK_OK;
    const wk_tensor *x = &problem->operand[WK_X];
    const int spanned = __builtin_popcount(problem->rows.axes), first = x->rank - spanned;
    wk_tensor row;
    WK_TRY(wk_check_wide_float(subject, tensor));
    if (operand >= WK_Y) {
        WK_TRY(wk_tensor_check_shape(subject, tensor, spanned, x->shape + first));
        WK_TRY(wk_tensor_check_writable(subject, tensor));
    }
    WK_TRY(wk_broadcast(subject, tensor, spanned, x->shape + first, &row));
    int64_t shape[WK_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = axis < first ? 1 : x->shape[axis];
    return wk_broadcast(subject, &row, x->rank, shape, &problem->operand[operand]);
}

/* NULL is an error only in an input. */
static wk_status take_statistic(const char *subject, const wk_tensor *tensor, wk_operand operand,
                                wk_problem *problem)
{
    if (!tensor && operand >= WK_Y)
        return WK_OK;
    WK_TRY(wk_read_reduced(subject, tensor, &problem->operand[WK_X], problem->rows.axes,
                           &problem->operand[operand]));
    const wk_dtype dtype = problem->operand[operand].dtype;
    if (dtype != WK_F32)
        return wk_fail(WK_ERR_INVALID, "%s is %s; it must be f32", subject, wk_dtype_name(dtype));
    return operand >= WK_Y ? wk_tensor_check_writable(subject, tensor) : WK_OK;
}

static wk_status make_forward(const void *given, wk_problem *problem)
{
    static const wk_signature signature = {"norm", WK_NORM_OPERANDS, 1U << WK_X};
    wk_norm_desc desc = WK_NORM_DESC_INIT;
    WK_TRY(wk_read_struct("norm: desc", given, &desc));
    problem->op = WK_OP_NORM;
    problem->signature = &signature;
    WK_TRY(take_kind(&desc, problem));
    if (!isfinite(desc.epsilon))
        return wk_fail(WK_ERR_INVALID, "norm: epsilon is %g; it must be finite", desc.epsilon);
    problem->rows.epsilon = desc.epsilon;
    WK_TRY(wk_take_rows("norm: x", desc.x, "norm: axis", desc.axis, true, problem));
    WK_TRY(wk_take_like_x("norm: y", desc.y, WK_Y, problem));
    WK_TRY(take_columns("norm: scale", desc.scale, WK_SCALE, problem));
    WK_TRY(take_columns("norm: bias", desc.bias, WK_BIAS, problem));
    WK_TRY(take_statistic("norm: mean", desc.mean, (wk_operand)WK_ROWS_MEAN, problem));
    WK_TRY(take_statistic("norm: inverse_deviation", desc.inverse_deviation,
                          (wk_operand)WK_ROWS_INVERSE_DEVIATION, problem));
    wk_settle_rows(problem);
    return WK_OK;
}

static wk_status read_forward_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_norm_args args = WK_NORM_ARGS_INIT;
    WK_TRY(wk_read_struct("norm: args", given, &args));
    const void *data[WK_OPERANDS] = {
        [WK_X] = args.x, [WK_BIAS] = args.bias,      [WK_SCALE] = args.scale,
        [WK_Y] = args.y, [WK_ROWS_MEAN] = args.mean, [WK_ROWS_INVERSE_DEVIATION] = args.inverse_deviation};
    return wk_take_pointers(data, problem, buffers);
}

static wk_status take_gradients(const wk_norm_gradient_desc *desc, wk_problem *problem)
{
    if (!desc->dx && !desc->dscale && !desc->dbias)
        return wk_fail(WK_ERR_INVALID,
                       "norm_gradient: dx, dscale and dbias are all NULL; at least one is needed");
    WK_TRY(wk_take_like_x("norm_gradient: dy", desc->dy, (wk_operand)WK_ROWS_DY, problem));
    if (desc->dx)
        WK_TRY(wk_take_like_x("norm_gradient: dx", desc->dx, WK_Y, problem));
    WK_TRY(take_columns("norm_gradient: dscale", desc->dscale, (wk_operand)WK_ROWS_DSCALE, problem));
    return take_columns("norm_gradient: dbias", desc->dbias, (wk_operand)WK_ROWS_DBIAS, problem);
}

static wk_status make_gradient(const void *given, wk_problem *problem)
{
    static const wk_signature signature = {"norm_gradient", WK_NORM_GRADIENT_OPERANDS, 1U << WK_ROWS_DY};
    wk_norm_gradient_desc desc = WK_NORM_GRADIENT_DESC_INIT;
    wk_norm_desc norm = WK_NORM_DESC_INIT;
    WK_TRY(wk_read_struct("norm_gradient: desc", given, &desc));
    WK_TRY(wk_read_struct("norm_gradient: norm", desc.norm, &norm));
    problem->op = WK_OP_NORM_GRADIENT;
    problem->signature = &signature;
    WK_TRY(take_kind(&norm, problem));
    WK_TRY(wk_take_rows("norm_gradient: x", norm.x, "norm_gradient: axis", norm.axis, true, problem));
    WK_TRY(take_columns("norm_gradient: scale", norm.scale, WK_SCALE, problem));
    if (problem->rows.centres)
        WK_TRY(take_statistic("norm_gradient: mean", norm.mean, (wk_operand)WK_ROWS_GIVEN_MEAN, problem));
    WK_TRY(take_statistic("norm_gradient: inverse_deviation", norm.inverse_deviation,
                          (wk_operand)WK_ROWS_GIVEN_INVERSE_DEVIATION, problem));
    WK_TRY(take_gradients(&desc, problem));
    wk_settle_rows(problem);
    return WK_OK;
}

static wk_status read_gradient_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_norm_gradient_args args = WK_NORM_GRADIENT_ARGS_INIT;
    WK_TRY(wk_read_struct("norm_gradient: args", given, &args));
    const void *data[WK_OPERANDS] = {[WK_X] = args.x,
                                     [WK_ROWS_DY] = args.dy,
                                     [WK_ROWS_GIVEN_MEAN] = problem->rows.centres ? args.mean : NULL,
                                     [WK_SCALE] = args.scale,
                                     [WK_ROWS_GIVEN_INVERSE_DEVIATION] = args.inverse_deviation,
                                     [WK_Y] = args.dx,
                                     [WK_ROWS_DSCALE] = args.dscale,
                                     [WK_ROWS_DBIAS] = args.dbias};
    return wk_take_pointers(data, problem, buffers);
}

static const wk_entry forward = {"norm", make_forward, read_forward_args};
static const wk_entry gradient = {"norm_gradient", make_gradient, read_gradient_args};

wk_status wk_norm_plan(wk_device *device, const wk_norm_desc *desc, const wk_plan_options *options,
                       wk_plan **plan)
{
    return wk_entry_plan(&forward, device, desc, options, plan);
}

wk_status wk_norm_run(const wk_plan *plan, const wk_norm_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&forward, plan, args, workspace, stream);
}

wk_status wk_norm(wk_device *device, const wk_norm_desc *desc, const wk_norm_args *args,
                  const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&forward, device, desc, args, options, stream);
}

wk_status wk_norm_gradient_plan(wk_device *device, const wk_norm_gradient_desc *desc,
                                const wk_plan_options *options, wk_plan **plan)
{
    return wk_entry_plan(&gradient, device, desc, options, plan);
}

wk_status wk_norm_gradient_run(const wk_plan *plan, const wk_norm_gradient_args *args, void *workspace,
                               wk_stream stream)
{
    return wk_entry_run(&gradient, plan, args, workspace, stream);
}

wk_status wk_norm_gradient(wk_device *device, const wk_norm_gradient_desc *desc,
                           const wk_norm_gradient_args *args, const wk_plan_options *options,
                           wk_stream stream)
{
    return wk_entry_plan_and_run(&gradient, device, desc, args, options, stream);
}
