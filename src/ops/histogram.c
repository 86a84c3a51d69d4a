/* The histogram's entry points. */
#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/entry.h"
#include "ops/operands.h"

#include <inttypes.h>
#include <math.h>

static const wk_signature signature = {"histogram", WK_HISTOGRAM_OPERANDS, 0};

static wk_status check_counts(const wk_tensor *y)
{
    WK_TRY(wk_tensor_check("histogram: y", y));
    if (y->dtype != WK_S64)
        return wk_fail(WK_ERR_INVALID, "histogram: y is %s; it must be s64", wk_dtype_name(y->dtype));
    if (y->rank != 1)
        return wk_fail(WK_ERR_INVALID, "histogram: y has rank %d; it must have rank 1", y->rank);
    if (y->shape[0] < 1 || y->shape[0] > INT32_MAX)
        return wk_fail(WK_ERR_INVALID, "histogram: y has %" PRId64 " bins; it must have from 1 to 2^31 - 1",
                       y->shape[0]);
    return wk_tensor_check_writable("histogram: y", y);
}

static wk_status check_range(const wk_histogram_desc *desc)
{
    const float width = desc->highest - desc->lowest;
    if (width > 0 && isfinite(width * (float)desc->y->shape[0]))
        return WK_OK;
    return wk_fail(WK_ERR_INVALID, "histogram: lowest is %g and highest is %g; %s", desc->lowest,
                   desc->highest,
                   width > 0 ? "their difference times the number of bins must be finite in f32"
                             : "lowest must be less than highest");
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_histogram_desc desc = WK_HISTOGRAM_DESC_INIT;
    WK_TRY(wk_read_struct("histogram: desc", given, &desc));
    WK_TRY(wk_check_wide_float("histogram: x", desc.x));
    WK_TRY(check_counts(desc.y));
    WK_TRY(check_range(&desc));
    problem->op = WK_OP_HISTOGRAM;
    problem->signature = &signature;
    problem->operand[WK_X] = wk_canonical_tensor(desc.x, false);
    problem->operand[WK_Y] = wk_canonical_tensor(desc.y, false);
    problem->parameter[0] = desc.lowest;
    problem->parameter[1] = desc.highest;
    return WK_OK;
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_histogram_args args = WK_HISTOGRAM_ARGS_INIT;
    WK_TRY(wk_read_struct("histogram: args", given, &args));
    const void *const data[WK_OPERANDS] = {[WK_X] = args.x, [WK_Y] = args.y};
    return wk_take_pointers(data, problem, buffers);
}

static const wk_entry entry = {"histogram", make_problem, read_args};

wk_status wk_histogram_plan(wk_device *device, const wk_histogram_desc *desc, const wk_plan_options *options,
                            wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_histogram_run(const wk_plan *plan, const wk_histogram_args *args, void *workspace,
                           wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_histogram(wk_device *device, const wk_histogram_desc *desc, const wk_histogram_args *args,
                       const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
