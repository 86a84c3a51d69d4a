/* The entry points of reductions. */
#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/entry.h"
#include "ops/extremes.h"
#include "ops/operands.h"

#include <stdio.h>

static const wk_signature signature = {"reduce", WK_REDUCE_OPERANDS, 0};

static wk_status read_axes(const wk_reduce_desc *desc, unsigned *reduced)
{
    if (desc->axis_count < 0 || desc->axis_count > WK_MAX_RANK)
        return wk_fail(WK_ERR_INVALID, "reduce: axis_count is %d; it must be from 0 to the %d axes of x",
                       desc->axis_count, desc->x->rank);
    for (int index = 0; index < desc->axis_count; index++) {
        char subject[32];
        int axis = 0;
        (void)snprintf(subject, sizeof subject, "reduce: axes[%d]", index);
        WK_TRY(wk_read_axis(subject, desc->axes[index], desc->x->rank, &axis));
        if (*reduced >> axis & 1)
            return wk_fail(WK_ERR_INVALID, "%s is %d, which names axis %d again; each may be named once",
                           subject, desc->axes[index], axis);
        *reduced |= 1U << axis;
    }
    return WK_OK;
}

static wk_status check_argmax(const wk_reduce_desc *desc, unsigned reduced)
{
    wk_tensor terms = *desc->x;
    for (int axis = 0; axis < terms.rank; axis++) {
        terms.shape[axis] = reduced >> axis & 1 ? terms.shape[axis] : 1;
        if (terms.shape[axis] == 0)
            return wk_fail(WK_ERR_INVALID,
                           "reduce: axis %d of x has length 0; argmax needs at least one element", axis);
    }
    return wk_check_indices("reduce: y", desc->y, wk_tensor_elements(&terms));
}

static wk_status check_types(const wk_reduce_desc *desc, unsigned reduced)
{
    if (desc->op == WK_REDUCE_MIN || desc->op == WK_REDUCE_MAX || desc->op == WK_REDUCE_ARGMAX)
        WK_TRY(wk_check_comparable("reduce", desc->x, true));
    else
        WK_TRY(wk_check_wide_float("reduce: x", desc->x));
    return desc->op == WK_REDUCE_ARGMAX ? check_argmax(desc, reduced)
                                        : wk_check_output_of("reduce", desc->x, desc->y);
}

static wk_status read_variance(const wk_reduce_desc *desc, unsigned reduced, wk_problem *problem)
{
    if (desc->op != WK_REDUCE_MEAN)
        return wk_fail(WK_ERR_INVALID, "reduce: variance is given, but op is %d; it must be WK_REDUCE_MEAN",
                       (int)desc->op);
    if (desc->correction < 0)
        return wk_fail(WK_ERR_INVALID, "reduce: correction is %d; it must be at least 0", desc->correction);
    problem->reduce.correction = desc->correction;
    WK_TRY(wk_check_wide_float("reduce: variance", desc->variance));
    WK_TRY(wk_read_reduced("reduce: variance", desc->variance, desc->x, reduced,
                           &problem->operand[WK_REDUCE_VARIANCE]));
    return wk_tensor_check_writable("reduce: variance", desc->variance);
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_reduce_desc desc = WK_REDUCE_DESC_INIT;
    unsigned reduced = 0;
    WK_TRY(wk_read_struct("reduce: desc", given, &desc));
    if ((unsigned)desc.op > WK_REDUCE_MEAN)
        return wk_fail(WK_ERR_INVALID, "reduce: op is %d; it must be a wk_reduce_op", (int)desc.op);
    problem->op = WK_OP_REDUCE;
    problem->signature = &signature;
    problem->reduce.op = desc.op;
    problem->reduce.last_of_ties = desc.op == WK_REDUCE_ARGMAX && desc.last_of_ties;

    WK_TRY(wk_tensor_check("reduce: x", desc.x));
    WK_TRY(read_axes(&desc, &reduced));
    WK_TRY(wk_read_reduced("reduce: y", desc.y, desc.x, reduced, &problem->operand[WK_Y]));
    WK_TRY(wk_tensor_check_writable("reduce: y", desc.y));
    WK_TRY(check_types(&desc, reduced));
    if (desc.variance)
        WK_TRY(read_variance(&desc, reduced, problem));

    problem->is_empty = wk_tensor_elements(desc.y) == 0;
    problem->operand[WK_X] = *desc.x;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        problem->operand[operand] = wk_canonical_tensor(&problem->operand[operand], problem->is_empty);
    return WK_OK;
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_reduce_args args = WK_REDUCE_ARGS_INIT;
    WK_TRY(wk_read_struct("reduce: args", given, &args));
    const void *const data[WK_OPERANDS] = {[WK_X] = args.x, [WK_Y] = args.y, args.variance};
    return wk_take_pointers(data, problem, buffers);
}

static const wk_entry entry = {"reduce", make_problem, read_args};

wk_status wk_reduce_plan(wk_device *device, const wk_reduce_desc *desc, const wk_plan_options *options,
                         wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_reduce_run(const wk_plan *plan, const wk_reduce_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_reduce(wk_device *device, const wk_reduce_desc *desc, const wk_reduce_args *args,
                    const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
