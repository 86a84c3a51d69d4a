/* Convolution's entry points: checks a descriptor and makes the problem. */
#include "core/status.h"
#include "core/tensor.h"
#include "ops/conv_layer.h"
#include "ops/entry.h"
#include "ops/epilogue.h"
#include "ops/sums.h"

#include <string.h>

static const wk_signature signature = WK_SUM_SIGNATURE("conv", "x", "w", "y");

static wk_status check_transposed(const wk_conv_desc *desc)
{
    if (desc->filter_is_packed)
        return wk_fail(WK_ERR_UNSUPPORTED, "conv: a transposed convolution takes no packed filter");
    if (desc->w->dtype == WK_S4)
        return wk_fail(
            WK_ERR_UNSUPPORTED,
            "conv: a transposed convolution takes no s4, whose bytes would pair w's output channels");
    return WK_OK;
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    int64_t y_shape[WK_MAX_RANK] = {0};
    WK_TRY(wk_read_struct("conv: desc", given, &desc));
    const wk_tensor *operands[WK_OPERANDS] = {
        [WK_X] = desc.x, [WK_W] = desc.w, [WK_W_ZERO_POINT] = desc.w_zero_point, [WK_Y] = desc.y};
    problem->op = desc.transposed ? WK_OP_CONV_TRANSPOSED : WK_OP_CONV_FORWARD;
    problem->signature = &signature;
    problem->filter_is_packed = desc.filter_is_packed;

    WK_TRY(wk_read_conv_geometry(&desc, &problem->conv, y_shape));
    WK_TRY(wk_read_types(operands, desc.math, problem));
    WK_TRY(wk_tensor_check_shape("conv: y", desc.y, desc.x->rank, y_shape));
    WK_TRY(wk_tensor_check_writable("conv: y", desc.y));
    WK_TRY(wk_read_zero_points(operands, desc.x_zero_point, problem->conv.k, problem));
    WK_TRY(wk_read_epilogue(desc.epilogue, problem->conv.k, operands, problem));
    if (desc.transposed)
        WK_TRY(check_transposed(&desc));
    return wk_set_conv_operands(problem, operands);
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_conv_args args = WK_CONV_ARGS_INIT;
    WK_TRY(wk_read_struct("conv: args", given, &args));
    const void *const data[WK_OPERANDS] = {args.x,     args.w,         args.bias,         args.addend,
                                           args.scale, args.out_scale, args.w_zero_point, args.y};
    return wk_read_pointers(data, problem, buffers);
}

wk_status wk_conv_output_shape(const wk_conv_desc *desc, int64_t *shape)
{
    wk_conv_desc known = WK_CONV_DESC_INIT;
    wk_conv_geometry conv;
    int64_t y_shape[WK_MAX_RANK] = {0};
    WK_TRY(wk_check_given("conv: shape", shape));
    WK_TRY(wk_read_struct("conv: desc", desc, &known));
    WK_TRY(wk_read_conv_geometry(&known, &conv, y_shape));
    memcpy(shape, y_shape, (size_t)known.x->rank * sizeof *shape);
    return WK_OK;
}

static const wk_entry entry = {"conv", make_problem, read_args};

wk_status wk_conv_plan(wk_device *device, const wk_conv_desc *desc, const wk_plan_options *options,
                       wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_conv_run(const wk_plan *plan, const wk_conv_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_conv(wk_device *device, const wk_conv_desc *desc, const wk_conv_args *args,
                  const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
