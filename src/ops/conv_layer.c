#include "ops/conv_layer.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/sums.h"

#include <inttypes.h>

enum { LEADING_AXES = 2 }; /* the batch and the channels */

static const int64_t longest_axis = INT64_C(1) << 56;

const char *wk_spatial_name(int place)
{
    static const char *const names[WK_MAX_SPATIAL] = {"depth", "height", "width"};
    return names[place - WK_AXIS_DEPTH];
}

wk_status wk_check_axis(const char *name, const char *filter_name, int place, const wk_conv_axis *axis)
{
    const struct {
        const char *name;
        int64_t value, least;
    } settings[] = {{filter_name, axis->filter, 1},
                    {"stride", axis->stride, 1},
                    {"dilation", axis->dilation, 1},
                    {"leading padding", axis->pad_before, 0},
                    {"trailing padding", axis->pad_after, 0}};
    if (axis->in < 1 || axis->in > longest_axis)
        return wk_fail(WK_ERR_INVALID, "%s: x has a %s of %" PRId64 "; it must be from 1 to 2^56", name,
                       wk_spatial_name(place), axis->in);
    for (int i = 0; i < WK_COUNT(settings); i++)
        if (settings[i].value < settings[i].least || settings[i].value > INT32_MAX)
            return wk_fail(WK_ERR_INVALID,
                           "%s: the %s along the %s is %" PRId64 "; it must be from %" PRId64 " to 2^31 - 1",
                           name, settings[i].name, wk_spatial_name(place), settings[i].value,
                           settings[i].least);
    return WK_OK;
}

static wk_status count_outputs(const char *name, int64_t output_padding, wk_conv_axis *axis)
{
    const int64_t reach = wk_axis_reach(axis), padded = axis->in + axis->pad_before + axis->pad_after;
    if (output_padding != 0)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the output padding along the %s is %" PRId64
                       "; only a transposed convolution has any",
                       name, output_padding);
    if (reach > padded)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the filter is larger than the padded input: it spans %" PRId64
                       " along the %s, where the padded input has %" PRId64,
                       reach, name, padded);
    axis->out = (padded - reach) / axis->stride + 1;
    return WK_OK;
}

static wk_status count_transposed_outputs(const char *name, int64_t output_padding, wk_conv_axis *axis)
{
    if (output_padding < 0 || output_padding >= wk_max(axis->stride, axis->dilation))
        return wk_fail(WK_ERR_INVALID,
                       "conv: the output padding along the %s is %" PRId64
                       "; it must be at least 0, and less than "
                       "the stride (%" PRId64 ") or the dilation (%" PRId64 ")",
                       name, output_padding, axis->stride, axis->dilation);
    if (axis->in - 1 > longest_axis / axis->stride || wk_axis_reach(axis) > longest_axis)
        return wk_fail(WK_ERR_INVALID, "conv: the output's %s would be over 2^56", name);
    const int64_t whole = (axis->in - 1) * axis->stride + wk_axis_reach(axis) + output_padding;
    axis->out = whole - axis->pad_before - axis->pad_after;
    if (axis->out < 1)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the padding leaves no output: it takes %" PRId64
                       " along the %s, where there are %" PRId64,
                       axis->pad_before + axis->pad_after, name, whole);
    return WK_OK;
}

static wk_status read_axis(const wk_conv_desc *desc, int index, int place, wk_conv_axis *axis)
{
    axis->in = desc->x->shape[LEADING_AXES + index];
    axis->filter = desc->w->shape[LEADING_AXES + index];
    axis->stride = desc->stride[index];
    axis->dilation = desc->dilation[index];
    axis->pad_before = desc->pad_before[index];
    axis->pad_after = desc->pad_after[index];
    WK_TRY(wk_check_axis("conv", "filter size", place, axis));

    const char *name = wk_spatial_name(place);
    return desc->transposed ? count_transposed_outputs(name, desc->output_padding[index], axis)
                            : count_outputs(name, desc->output_padding[index], axis);
}

static wk_status read_channels(const wk_conv_desc *desc, wk_conv_geometry *conv)
{
    conv->n = desc->x->shape[WK_AXIS_BATCH];
    conv->c = desc->x->shape[WK_AXIS_CHANNEL];
    conv->k = desc->w->shape[desc->transposed];
    conv->groups = desc->groups;
    if (desc->transposed && conv->groups > 1 && __builtin_mul_overflow(conv->k, conv->groups, &conv->k))
        return wk_fail(WK_ERR_INVALID, "conv: groups is %" PRId64 ", which gives too many channels",
                       conv->groups);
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
    if (desc->transposed && desc->w->shape[0] != conv->c)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the channels disagree: x has %" PRId64
                       ", so a transposed convolution's w must have as "
                       "many along axis 0, but it has %" PRId64,
                       conv->c, desc->w->shape[0]);
    if (!desc->transposed && desc->w->shape[WK_AXIS_CHANNEL] != conv->c / conv->groups)
        return wk_fail(WK_ERR_INVALID,
                       "conv: the channels disagree: x has %" PRId64 " in %" PRId64
                       " group%s, so w must have %" PRId64 ", but it has %" PRId64,
                       conv->c, conv->groups, conv->groups == 1 ? "" : "s", conv->c / conv->groups,
                       desc->w->shape[WK_AXIS_CHANNEL]);
    return WK_OK;
}

wk_status wk_read_conv_geometry(const wk_conv_desc *desc, wk_conv_geometry *conv,
                                int64_t y_shape[WK_MAX_RANK])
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
        WK_TRY(read_axis(desc, given, WK_AXIS_DEPTH + axis, axes[axis]));
        y_shape[LEADING_AXES + given] = axes[axis]->out;
    }
    return WK_OK;
}

void wk_reverse_geometry(wk_conv_geometry *conv)
{
    const wk_conv_geometry before = *conv;
    conv->c = before.k;
    conv->k = before.c;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        WK_CONV_AXIS(conv, axis)->in = WK_CONV_AXIS(&before, axis)->out;
        WK_CONV_AXIS(conv, axis)->out = WK_CONV_AXIS(&before, axis)->in;
    }
}

static wk_status check_nibbles(const wk_problem *problem, wk_operand operand, const wk_tensor *tensor)
{
    const int axis = wk_axis_that_splits_bytes(tensor, WK_AXIS_CHANNEL);
    if (axis >= 0)
        return wk_fail(
            WK_ERR_INVALID,
            "conv: %s has stride %" PRId64
            " on axis %d; s4 must be channels-last, with stride 1 on axis 1 and even strides elsewhere",
            problem->signature->operand[operand], tensor->strides[axis], axis);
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

/* Swaps the two channel axes within each group. */
static void turn_filter(wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    wk_tensor *w = &problem->operand[WK_W];
    const int64_t input_stride = w->strides[0], channels = conv->c / conv->groups;
    wk_tensor_set_axis(w, 0, conv->k, w->strides[WK_AXIS_CHANNEL]);
    wk_tensor_set_axis(w, WK_AXIS_CHANNEL, channels, input_stride);
    wk_set_group_stride(problem, WK_W, channels * input_stride);
}

static void normalise_axes(wk_problem *problem)
{
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        if (problem->op == WK_OP_CONV_TRANSPOSED) {
            along->pad_after = 0;
            along->dilation = along->filter > 1 ? along->dilation : 1;
            continue;
        }
        wk_normalise_axis(along);
    }
}

wk_status wk_set_conv_operands(wk_problem *problem, const wk_tensor *const operands[WK_OPERANDS])
{
    const bool sums_over_batch = wk_sums_over_batch(problem->op);
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (!operands[operand])
            continue;
        WK_TRY(check_nibbles(problem, operand, operands[operand]));
        problem->operand[operand] = canonical(operands[operand], problem->conv.k);
        if (problem->conv.n == 0) /* it is planned as one image, which must be of a legal size too */
            WK_TRY(wk_tensor_check(problem->signature->operand[operand], &problem->operand[operand]));
    }
    normalise_axes(problem);
    if (problem->op == WK_OP_CONV_TRANSPOSED)
        turn_filter(problem);
    if (problem->conv.n == 0 && sums_over_batch)
        problem->operand[WK_X].shape[WK_AXIS_BATCH] = problem->operand[WK_W].shape[WK_AXIS_BATCH] = 0;
    problem->is_empty = problem->conv.n == 0 && !sums_over_batch;
    problem->conv.n = wk_max(problem->conv.n, 1);
    return WK_OK;
}
