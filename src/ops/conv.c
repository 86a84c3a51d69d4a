/* Convolution's entry points: checks a descriptor and makes the problem. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/epilogue.h"
#include "ops/options.h"
#include "plan/plan.h"
#include "plan/plan_cache.h"

#include <inttypes.h>
#include <string.h>

enum { LEADING_AXES = 2 }; /* the batch and the channels */

static const char *const axis_names[WK_MAX_SPATIAL] = {"depth", "height", "width"};

static wk_status check_range(const char *name, const char *axis, int64_t value, int64_t least)
{
    if (value < least || value > INT32_MAX)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the %s along the %s is %" PRId64 "; it must be from %" PRId64 " to 2^31 - 1",
                       name, axis, value, least);
    return WK_OK;
}

static wk_status read_axis(const wk_conv_desc *desc, int index, const char *name, wk_conv_axis *axis)
{
    axis->in = desc->x->shape[LEADING_AXES + index];
    axis->filter = desc->w->shape[LEADING_AXES + index];
    axis->stride = desc->stride[index];
    axis->dilation = desc->dilation[index];
    axis->pad_before = desc->pad_before[index];
    axis->pad_after = desc->pad_after[index];
    if (axis->in < 1 || axis->in > INT64_C(1) << 56)
        return wk_fail(WK_ERR_INVALID, "conv: x has a %s of %" PRId64 "; it must be from 1 to 2^56", name,
                       axis->in);
    WK_TRY(check_range("filter size", name, axis->filter, 1));
    WK_TRY(check_range("stride", name, axis->stride, 1));
    WK_TRY(check_range("dilation", name, axis->dilation, 1));
    WK_TRY(check_range("leading padding", name, axis->pad_before, 0));
    WK_TRY(check_range("trailing padding", name, axis->pad_after, 0));

    const int64_t reach = (axis->filter - 1) * axis->dilation + 1;
    const int64_t padded = axis->in + axis->pad_before + axis->pad_after;
    if (reach > padded)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the filter is larger than the padded input: it spans %" PRId64
                       " along the %s, where the padded input has %" PRId64,
                       reach, name, padded);
    axis->out = (padded - reach) / axis->stride + 1;

    /* Values that have no effect must not make two problems of one, or rule out a kernel. */
    if (axis->filter == 1)
        axis->dilation = 1;
    if (axis->out == 1)
        axis->stride = 1;
    axis->pad_after = wk_max(0, (axis->out - 1) * axis->stride + reach - axis->in - axis->pad_before);
    return WK_OK;
}

static wk_status read_channels(const wk_conv_desc *desc, wk_conv_geometry *conv)
{
    conv->n = desc->x->shape[WK_AXIS_BATCH];
    conv->c = desc->x->shape[WK_AXIS_CHANNEL];
    conv->k = desc->w->shape[0];
    conv->groups = desc->groups;
    if (conv->c < 1 || conv->k < 1)
        return wk_fail(WK_ERR_INVALID,
                       "conv: there are %" PRId64 " input and %" PRId64
                       " output channels; each must be at least 1",
                       conv->c, conv->k);
    if (conv->groups < 1 || conv->c % conv->groups != 0 || conv->k % conv->groups != 0)
        return wk_fail(WK_ERR_INVALID,
                       "conv: groups is %" PRId64 "; it must be at least 1 and divide the %" PRId64
                       " input and the %" PRId64 " output channels",
                       conv->groups, conv->c, conv->k);
    if (desc->w->shape[WK_AXIS_CHANNEL] != conv->c / conv->groups)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the channels disagree: x has %" PRId64 " in %" PRId64
                       " group%s, so w must have %" PRId64 ", but it has %" PRId64,
                       conv->c, conv->groups, conv->groups == 1 ? "" : "s", conv->c / conv->groups,
                       desc->w->shape[WK_AXIS_CHANNEL]);
    return WK_OK;
}

/* Reads all that does not depend on y, and gives y's shape. */
static wk_status read_geometry(const wk_conv_desc *desc, wk_conv_geometry *conv, int64_t y_shape[WK_MAX_RANK])
{
    WK_TRY(wk_tensor_check("conv: x", desc->x));
    WK_TRY(wk_tensor_check("conv: w", desc->w));
    const int spatial = desc->x->rank - LEADING_AXES;
    if (spatial < 1 || spatial > WK_MAX_SPATIAL || desc->w->rank != desc->x->rank)
        return wk_fail(WK_ERR_INVALID, "conv: x has rank %d and w has rank %d; both must be 3, 4 or 5",
                       desc->x->rank, desc->w->rank);
    if (desc->mode != WK_CORRELATION && desc->mode != WK_CONVOLUTION)
        return wk_fail(WK_ERR_INVALID, "conv: mode is %d; it must be WK_CORRELATION or WK_CONVOLUTION",
                       (int)desc->mode);
    conv->mirrored = desc->mode == WK_CONVOLUTION;
    WK_TRY(read_channels(desc, conv));
    y_shape[WK_AXIS_BATCH] = conv->n;
    y_shape[WK_AXIS_CHANNEL] = conv->k;

    wk_conv_axis *axes[WK_MAX_SPATIAL] = {&conv->depth, &conv->height, &conv->width};
    for (int axis = 0; axis < WK_MAX_SPATIAL; axis++) {
        const int given = axis - (WK_MAX_SPATIAL - spatial);
        *axes[axis] = (wk_conv_axis){.in = 1, .filter = 1, .out = 1, .stride = 1, .dilation = 1};
        if (given < 0)
            continue;
        WK_TRY(read_axis(desc, given, axis_names[axis], axes[axis]));
        y_shape[LEADING_AXES + given] = axes[axis]->out;
    }
    return WK_OK;
}

static wk_status check_nibbles(const char *name, const wk_tensor *tensor)
{
    for (int axis = 0; tensor->dtype == WK_S4 && axis < tensor->rank; axis++) {
        const int64_t stride = tensor->strides[axis];
        if (tensor->shape[axis] > 1 && (axis == WK_AXIS_CHANNEL ? stride != 1 : stride % 2 != 0))
            return wk_fail(
                WK_ERR_INVALID,
                "conv: %s has stride %" PRId64
                " on axis %d; s4 must be channels-last, with stride 1 on axis 1 and even strides elsewhere",
                name, stride, axis);
    }
    return WK_OK;
}

static wk_status read_types(const wk_conv_desc *desc, wk_problem *problem)
{
    const wk_dtype x = desc->x->dtype, w = desc->w->dtype;
    const bool mix = (wk_dtype_is_byte_integer(x) && wk_dtype_is_byte_integer(w)) ||
                     (wk_dtype_is_fp8(x) && wk_dtype_is_fp8(w));
    if (x == WK_S32 || (w != x && !mix))
        return wk_fail(WK_ERR_INVALID,
                       "conv: x is %s and w is %s; they must have the same type, any but s32, except that s8 "
                       "mixes with u8 and f8e4m3 with f8e5m2",
                       wk_dtype_name(x), wk_dtype_name(w));
    if ((unsigned)desc->math > WK_MATH_FAST_ACCUMULATE)
        return wk_fail(WK_ERR_INVALID,
                       "conv: math is %d; it must be WK_MATH_DEFAULT, _TF32 or _FAST_ACCUMULATE",
                       (int)desc->math);
    if (desc->math == WK_MATH_TF32 ? x == WK_F32 : wk_dtype_is_fp8(x))
        problem->math = desc->math;
    return WK_OK;
}

static wk_status read_zero_points(const wk_conv_desc *desc, wk_problem *problem)
{
    const wk_dtype x = desc->x->dtype, w = desc->w->dtype;
    if (desc->x_zero_point == 0 && !desc->w_zero_point)
        return WK_OK;
    if (!wk_dtype_is_byte_integer(x))
        return wk_fail(WK_ERR_INVALID, "conv: %s is set and x is %s; only s8 and u8 have zero points",
                       desc->w_zero_point ? "w_zero_point" : "x_zero_point", wk_dtype_name(x));
    if (desc->x_zero_point < wk_lowest_integer(x) || desc->x_zero_point > wk_highest_integer(x))
        return wk_fail(WK_ERR_INVALID, "conv: x_zero_point is %d; it must be from %d to %d for %s",
                       desc->x_zero_point, wk_lowest_integer(x), wk_highest_integer(x), wk_dtype_name(x));
    problem->x_zero_point = desc->x_zero_point;
    if (!desc->w_zero_point)
        return WK_OK;
    WK_TRY(wk_check_channel_values("conv: w_zero_point", desc->w_zero_point, desc->y));
    if (desc->w_zero_point->dtype != w)
        return wk_fail(WK_ERR_INVALID, "conv: w_zero_point is %s but w is %s; they must have the same type",
                       wk_dtype_name(desc->w_zero_point->dtype), wk_dtype_name(w));
    return WK_OK;
}

/* Gives a convolution's tensor all five axes, or a value for each of `k` channels, and drops what has no
 * effect. */
static wk_tensor canonical(const wk_tensor *tensor, int64_t k)
{
    wk_tensor result = {.dtype = tensor->dtype,
                        .rank = tensor->rank == 1 ? 1 : WK_CONV_RANK,
                        .alignment = wk_min(tensor->alignment, WK_USEFUL_ALIGNMENT)};
    for (int axis = 0; axis < result.rank; axis++)
        result.shape[axis] = result.rank == 1 ? k : 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int place = axis < LEADING_AXES ? axis : axis + WK_CONV_RANK - tensor->rank;
        if (tensor->shape[axis] > 1) {
            result.shape[place] = tensor->shape[axis];
            result.strides[place] = tensor->strides[axis];
        }
    }
    return result;
}

static wk_status make_problem(const wk_conv_desc *given, wk_problem *problem)
{
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    int64_t y_shape[WK_MAX_RANK] = {0};
    memset(problem, 0, sizeof *problem);
    problem->op = WK_OP_CONV_FORWARD;
    WK_TRY(wk_read_struct("conv: desc", given, &desc));
    WK_TRY(read_geometry(&desc, &problem->conv, y_shape));
    WK_TRY(read_types(&desc, problem));
    WK_TRY(wk_tensor_check_shape("conv: y", desc.y, desc.x->rank, y_shape));
    WK_TRY(wk_tensor_check_writable("conv: y", desc.y));
    WK_TRY(read_zero_points(&desc, problem));

    const wk_tensor *operands[WK_OPERANDS] = {
        [WK_X] = desc.x, [WK_W] = desc.w, [WK_W_ZERO_POINT] = desc.w_zero_point, [WK_Y] = desc.y};
    WK_TRY(wk_read_epilogue(desc.epilogue, operands, problem));
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (!operands[operand])
            continue;
        WK_TRY(check_nibbles(wk_operand_name(operand), operands[operand]));
        problem->operand[operand] = canonical(operands[operand], problem->conv.k);
        if (problem->conv.n == 0) /* it is planned as one image, which must be of a legal size too */
            WK_TRY(wk_tensor_check(wk_operand_name(operand), &problem->operand[operand]));
    }
    problem->filter_is_packed = desc.filter_is_packed;
    problem->is_empty = problem->conv.n == 0;
    problem->conv.n = wk_max(problem->conv.n, 1);
    return WK_OK;
}

static wk_status read_args(const wk_conv_args *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_conv_args args = WK_CONV_ARGS_INIT;
    WK_TRY(wk_read_struct("conv: args", given, &args));
    const void *const data[WK_OPERANDS] = {
        [WK_X] = args.x,
        [WK_W] = args.w,
        [WK_BIAS] = args.bias,
        [WK_ADDEND] = !args.addend && problem->addend_defaults_to_y ? args.y : args.addend,
        [WK_SCALE] = args.scale,
        [WK_OUT_SCALE] = args.out_scale,
        [WK_W_ZERO_POINT] = args.w_zero_point,
        [WK_Y] = args.y,
    };
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        /* An addend may well be there when beta is 0. */
        if (data[operand] && !wk_problem_has(problem, operand) && operand != WK_ADDEND)
            return wk_fail(WK_ERR_INVALID, "conv: the %s is given, but the %s describes none",
                           wk_operand_name(operand), operand == WK_W_ZERO_POINT ? "descriptor" : "epilogue");
        buffers->operand[operand] = (void *)data[operand];
    }
    return WK_OK;
}

wk_status wk_conv_output_shape(const wk_conv_desc *desc, int64_t *shape)
{
    wk_conv_desc known = WK_CONV_DESC_INIT;
    wk_conv_geometry conv;
    int64_t y_shape[WK_MAX_RANK] = {0};
    WK_TRY(wk_check_given("conv: shape", shape));
    WK_TRY(wk_read_struct("conv: desc", desc, &known));
    WK_TRY(read_geometry(&known, &conv, y_shape));
    memcpy(shape, y_shape, (size_t)known.x->rank * sizeof *shape);
    return WK_OK;
}

wk_status wk_conv_plan(wk_device *device, const wk_conv_desc *desc, const wk_plan_options *options,
                       wk_plan **plan)
{
    wk_problem problem;
    wk_plan_options known = WK_PLAN_OPTIONS_INIT;
    WK_TRY(wk_check_given("conv: device", device));
    WK_TRY(wk_check_given("conv: plan", plan));
    WK_TRY(make_problem(desc, &problem));
    WK_TRY(wk_read_options(device, options, &known, &problem));
    return wk_plan_create(device, &problem, &known, plan);
}

wk_status wk_conv_run(const wk_plan *plan, const wk_conv_args *args, void *workspace, wk_stream stream)
{
    wk_buffers buffers = {.workspace = workspace};
    WK_TRY(wk_check_given("conv: plan", plan));
    WK_TRY(read_args(args, &plan->problem, &buffers));
    return wk_plan_run(plan, &buffers, stream);
}

wk_status wk_conv(wk_device *device, const wk_conv_desc *desc, const wk_conv_args *args,
                  const wk_plan_options *options, wk_stream stream)
{
    wk_problem problem;
    wk_buffers buffers = {0};
    wk_plan_options known = WK_PLAN_OPTIONS_INIT;
    known.effort = WK_EFFORT_REUSE;
    WK_TRY(wk_check_given("conv: device", device));
    WK_TRY(make_problem(desc, &problem));
    WK_TRY(read_args(args, &problem, &buffers));
    WK_TRY(wk_read_options(device, options, &known, &problem));
    return wk_plan_and_run(device, &problem, &known, &buffers, stream);
}
