/* The entry points of a convolution's gradients. Those of a transposed convolution are the gradients of the
 * reverse layer with x and dy exchanged, and its data gradient is that layer itself. */
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/conv_layer.h"
#include "ops/entry.h"
#include "ops/epilogue.h"
#include "ops/sums.h"

static const wk_signature from_dy = WK_SUM_SIGNATURE("conv_gradient", "dy", "w", "result");
static const wk_signature from_x_and_dy = WK_SUM_SIGNATURE("conv_gradient", "x", "dy", "result");
static const wk_signature from_dy_and_x = WK_SUM_SIGNATURE("conv_gradient", "dy", "x", "result");

/* Gives the problem its operation and inputs, and returns a tensor of the result's shape. */
static wk_tensor choose_operation(const wk_conv_desc *layer, wk_gradient gradient,
                                  const wk_tensor *operands[WK_OPERANDS], wk_problem *problem)
{
    problem->signature = &from_dy;
    problem->is_gradient = true;
    operands[WK_X] = layer->y;
    if (gradient == WK_DATA_GRADIENT) {
        problem->op = layer->transposed ? WK_OP_CONV_FORWARD : WK_OP_CONV_TRANSPOSED;
        operands[WK_W] = layer->w;
        wk_reverse_geometry(&problem->conv);
        return *layer->x;
    }
    if (gradient == WK_WEIGHT_GRADIENT) {
        problem->op = WK_OP_WEIGHT_GRADIENT;
        problem->signature = layer->transposed ? &from_dy_and_x : &from_x_and_dy;
        operands[WK_X] = layer->transposed ? layer->y : layer->x;
        operands[WK_W] = layer->transposed ? layer->x : layer->y;
        if (layer->transposed)
            wk_reverse_geometry(&problem->conv);
        return *layer->w;
    }
    const int64_t k = problem->conv.c = problem->conv.k;
    problem->op = WK_OP_CHANNEL_SUMS;
    problem->conv.groups = 1;
    problem->conv.mirrored = false;
    problem->conv.depth = problem->conv.height = problem->conv.width = wk_pointwise_geometry(1, 1, 1).width;
    return wk_tensor_contiguous(WK_F32, 1, &k);
}

static wk_status check_floating(const char *name, const wk_tensor *tensor)
{
    if (!wk_dtype_is_wide_float(tensor->dtype) && !wk_dtype_is_fp8(tensor->dtype))
        return wk_fail(WK_ERR_INVALID, "conv_gradient: %s is %s; gradients are floating-point", name,
                       wk_dtype_name(tensor->dtype));
    return WK_OK;
}

static wk_status check_epilogue(const wk_tensor *const operands[WK_OPERANDS], const wk_problem *problem)
{
    if (operands[WK_BIAS] || operands[WK_SCALE] || operands[WK_OUT_SCALE] || problem->out_zero_point != 0 ||
        problem->activation != WK_IDENTITY || problem->expression[0])
        return wk_fail(WK_ERR_INVALID,
                       "conv_gradient: the epilogue may set alpha, beta and the addend, and no more");
    return WK_OK;
}

/* A vector of channels as one pixel. */
static void make_pixel(wk_tensor *vector)
{
    if (vector->dtype == 0)
        return;
    const wk_tensor before = *vector;
    vector->rank = WK_CONV_RANK;
    for (int axis = 0; axis < WK_CONV_RANK; axis++)
        wk_tensor_set_axis(vector, axis, axis == WK_AXIS_CHANNEL ? before.shape[0] : 1, before.strides[0]);
}

static wk_status read_layer(const wk_conv_gradient_desc *desc, wk_conv_desc *layer, wk_conv_geometry *conv)
{
    int64_t y_shape[WK_MAX_RANK] = {0};
    if (desc->gradient < WK_DATA_GRADIENT || desc->gradient > WK_BIAS_GRADIENT)
        return wk_fail(WK_ERR_INVALID,
                       "conv_gradient: gradient is %d; it must be WK_DATA_GRADIENT, WK_WEIGHT_GRADIENT or "
                       "WK_BIAS_GRADIENT",
                       (int)desc->gradient);
    WK_TRY(wk_read_struct("conv_gradient: conv", desc->conv, layer));
    WK_TRY(wk_read_conv_geometry(layer, conv, y_shape));
    WK_TRY(wk_tensor_check_shape("conv_gradient: dy", layer->y, layer->x->rank, y_shape));
    WK_TRY(check_floating("dy", layer->y));
    if (layer->x_zero_point != 0 || layer->w_zero_point)
        return wk_fail(WK_ERR_INVALID, "conv_gradient: a zero point is set; gradients are floating-point");
    if (layer->filter_is_packed && desc->gradient == WK_DATA_GRADIENT)
        return wk_fail(WK_ERR_UNSUPPORTED, "conv_gradient: the data gradient takes no packed filter");
    return WK_OK;
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_conv_gradient_desc desc = WK_CONV_GRADIENT_DESC_INIT;
    wk_conv_desc layer = WK_CONV_DESC_INIT;
    WK_TRY(wk_read_struct("conv_gradient: desc", given, &desc));
    WK_TRY(read_layer(&desc, &layer, &problem->conv));

    const wk_tensor *operands[WK_OPERANDS] = {[WK_Y] = desc.result};
    const wk_tensor shaped = choose_operation(&layer, desc.gradient, operands, problem);
    if (operands[WK_W])
        WK_TRY(wk_read_types(operands, layer.math, problem));
    WK_TRY(wk_tensor_check_shape("conv_gradient: result", desc.result, shaped.rank, shaped.shape));
    WK_TRY(wk_tensor_check_writable("conv_gradient: result", desc.result));
    WK_TRY(check_floating("result", desc.result));
    WK_TRY(wk_read_epilogue(desc.epilogue, problem->conv.k, operands, problem));
    WK_TRY(check_epilogue(operands, problem));
    WK_TRY(wk_set_conv_operands(problem, operands));
    if (problem->op == WK_OP_CHANNEL_SUMS) {
        make_pixel(&problem->operand[WK_Y]);
        make_pixel(&problem->operand[WK_ADDEND]);
    }
    return WK_OK;
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_conv_gradient_args args = WK_CONV_GRADIENT_ARGS_INIT;
    WK_TRY(wk_read_struct("conv_gradient: args", given, &args));
    const void *data[WK_OPERANDS] = {[WK_X] = args.dy, [WK_ADDEND] = args.addend, [WK_Y] = args.result};
    if (problem->signature == &from_x_and_dy) {
        data[WK_X] = args.x;
        data[WK_W] = args.dy;
    } else if (wk_problem_has(problem, WK_W))
        data[WK_W] = problem->signature == &from_dy ? args.w : args.x;
    return wk_read_pointers(data, problem, buffers);
}

static const wk_entry entry = {"conv_gradient", make_problem, read_args};

wk_status wk_conv_gradient_plan(wk_device *device, const wk_conv_gradient_desc *desc,
                                const wk_plan_options *options, wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_conv_gradient_run(const wk_plan *plan, const wk_conv_gradient_args *args, void *workspace,
                               wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_conv_gradient(wk_device *device, const wk_conv_gradient_desc *desc,
                           const wk_conv_gradient_args *args, const wk_plan_options *options,
                           wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
