/* The entry points of softmax and its gradient. */
#include "core/operations.h"
#include "core/status.h"
#include "ops/entry.h"
#include "ops/operands.h"
#include "ops/rows.h"

static wk_status make_forward(const void *given, wk_problem *problem)
{
    static const wk_signature signature = {"softmax", WK_SOFTMAX_OPERANDS, 1U << WK_X};
    wk_softmax_desc desc = WK_SOFTMAX_DESC_INIT;
    WK_TRY(wk_read_struct("softmax: desc", given, &desc));
    problem->op = WK_OP_SOFTMAX;
    problem->signature = &signature;
    problem->rows.logarithm = desc.logarithm;
    WK_TRY(wk_take_rows("softmax: x", desc.x, "softmax: axis", desc.axis, false, problem));
    WK_TRY(wk_take_like_x("softmax: y", desc.y, WK_Y, problem));
    wk_settle_rows(problem);
    return WK_OK;
}

static wk_status read_forward_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_softmax_args args = WK_SOFTMAX_ARGS_INIT;
    WK_TRY(wk_read_struct("softmax: args", given, &args));
    const void *data[WK_OPERANDS] = {[WK_X] = args.x, [WK_Y] = args.y};
    return wk_take_pointers(data, problem, buffers);
}

static wk_status make_gradient(const void *given, wk_problem *problem)
{
    static const wk_signature signature = {"softmax_gradient", WK_SOFTMAX_GRADIENT_OPERANDS,
                                           1U << WK_ROWS_DY};
    wk_softmax_gradient_desc desc = WK_SOFTMAX_GRADIENT_DESC_INIT;
    wk_softmax_desc softmax = WK_SOFTMAX_DESC_INIT;
    WK_TRY(wk_read_struct("softmax_gradient: desc", given, &desc));
    WK_TRY(wk_read_struct("softmax_gradient: softmax", desc.softmax, &softmax));
    problem->op = WK_OP_SOFTMAX_GRADIENT;
    problem->signature = &signature;
    problem->rows.logarithm = softmax.logarithm;
    WK_TRY(wk_take_rows("softmax_gradient: y", softmax.y, "softmax_gradient: axis", softmax.axis, false,
                        problem));
    WK_TRY(wk_take_like_x("softmax_gradient: dy", desc.dy, (wk_operand)WK_ROWS_DY, problem));
    WK_TRY(wk_take_like_x("softmax_gradient: dx", desc.dx, WK_Y, problem));
    wk_settle_rows(problem);
    return WK_OK;
}

static wk_status read_gradient_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_softmax_gradient_args args = WK_SOFTMAX_GRADIENT_ARGS_INIT;
    WK_TRY(wk_read_struct("softmax_gradient: args", given, &args));
    const void *data[WK_OPERANDS] = {[WK_X] = args.y, [WK_ROWS_DY] = args.dy, [WK_Y] = args.dx};
    return wk_take_pointers(data, problem, buffers);
}

static const wk_entry forward = {"softmax", make_forward, read_forward_args};
static const wk_entry gradient = {"softmax_gradient", make_gradient, read_gradient_args};

wk_status wk_softmax_plan(wk_device *device, const wk_softmax_desc *desc, const wk_plan_options *options,
                          wk_plan **plan)
{
    return wk_entry_plan(&forward, device, desc, options, plan);
}

wk_status wk_softmax_run(const wk_plan *plan, const wk_softmax_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&forward, plan, args, workspace, stream);
}

wk_status wk_softmax(wk_device *device, const wk_softmax_desc *desc, const wk_softmax_args *args,
                     const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&forward, device, desc, args, options, stream);
}

wk_status wk_softmax_gradient_plan(wk_device *device, const wk_softmax_gradient_desc *desc,
                                   const wk_plan_options *options, wk_plan **plan)
{
    return wk_entry_plan(&gradient, device, desc, options, plan);
}

wk_status wk_softmax_gradient_run(const wk_plan *plan, const wk_softmax_gradient_args *args, void *workspace,
                                  wk_stream stream)
{
    return wk_entry_run(&gradient, plan, args, workspace, stream);
}

wk_status wk_softmax_gradient(wk_device *device, const wk_softmax_gradient_desc *desc,
                              const wk_softmax_gradient_args *args, const wk_plan_options *options,
                              wk_stream stream)
{
    return wk_entry_plan_and_run(&gradient, device, desc, args, options, stream);
}
