/* Pooling's entry points. */
#include "core/arithmetic.h"
#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/conv_layer.h"
#include "ops/entry.h"
#include "ops/extremes.h"
#include "ops/operands.h"

#include <inttypes.h>
#include <string.h>

static const wk_signature signature = {"pool", WK_POOL_OPERANDS, 0};

static wk_status count_windows(const char *name, bool ceil_mode, wk_conv_axis *axis)
{
    const int64_t reach = wk_axis_reach(axis), padded = axis->in + axis->pad_before + axis->pad_after;
    const int64_t overhang = ceil_mode ? axis->stride - 1 : 0;
    if (reach > padded + overhang)
        return wk_fail(WK_ERR_INVALID,
                       "pool: the window is larger than the padded input: it spans %" PRId64
                       " along the %s, where the padded input has %" PRId64,
                       reach, name, padded);
    axis->out = (padded + overhang - reach) / axis->stride + 1;
    axis->out -= ceil_mode && (axis->out - 1) * axis->stride >= axis->in + axis->pad_before;
    return WK_OK;
}

static wk_status read_axis(const wk_pool_desc *desc, int given, int place, wk_conv_axis *axis)
{
    axis->in = desc->x->shape[WK_AXIS_DEPTH + given];
    if (!desc->is_global)
        *axis = (wk_conv_axis){axis->in,
                               desc->window[given],
                               1,
                               desc->stride[given],
                               desc->dilation[given],
                               desc->pad_before[given],
                               desc->pad_after[given]};
    WK_TRY(wk_check_axis("pool", "window", place, axis));
    if (!desc->is_global)
        return count_windows(wk_spatial_name(place), desc->ceil_mode, axis);
    axis->filter = axis->in;
    return WK_OK;
}

static wk_status read_geometry(const wk_pool_desc *desc, wk_conv_geometry *conv, int64_t y_shape[WK_MAX_RANK])
{
    WK_TRY(wk_tensor_check("pool: x", desc->x));
    const int spatial = desc->x->rank - WK_AXIS_DEPTH;
    if (spatial < 1 || spatial > WK_MAX_SPATIAL)
        return wk_fail(WK_ERR_INVALID, "pool: x has rank %d; it must be 3, 4 or 5", desc->x->rank);
    const int64_t channels = desc->x->shape[WK_AXIS_CHANNEL];
    *conv = wk_pointwise_geometry(channels > 0 ? desc->x->shape[WK_AXIS_BATCH] : 0, wk_max(channels, 1),
                                  wk_max(channels, 1));
    memcpy(y_shape, desc->x->shape, sizeof desc->x->shape);
    for (int given = 0; given < spatial; given++) {
        const int place = WK_CONV_RANK - spatial + given;
        WK_TRY(read_axis(desc, given, place, WK_CONV_AXIS(conv, place)));
        y_shape[WK_AXIS_DEPTH + given] = WK_CONV_AXIS(conv, place)->out;
    }
    return WK_OK;
}

static wk_status check_indices(const wk_pool_desc *desc)
{
    wk_tensor image = *desc->x;
    image.shape[WK_AXIS_BATCH] = image.shape[WK_AXIS_CHANNEL] = 1;
    if (desc->kind != WK_POOL_MAX)
        return wk_fail(WK_ERR_INVALID, "pool: indices is given, but only max pooling has any");
    WK_TRY(wk_tensor_check_shape("pool: indices", desc->indices, desc->y->rank, desc->y->shape));
    WK_TRY(wk_tensor_check_writable("pool: indices", desc->indices));
    return wk_check_indices("pool: indices", desc->indices, wk_tensor_elements(&image));
}

/* Before the axes are normalised, which makes a last window's overhang padding too. */
static void count_padding(wk_problem *problem)
{
    for (int axis = 0; axis < WK_MAX_SPATIAL; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, WK_AXIS_DEPTH + axis);
        problem->pool.counted_before[axis] = along->pad_before;
        problem->pool.counted_after[axis] = along->pad_after;
    }
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_pool_desc desc = WK_POOL_DESC_INIT;
    int64_t y_shape[WK_MAX_RANK];
    WK_TRY(wk_read_struct("pool: desc", given, &desc));
    if (desc.kind != WK_POOL_MAX && desc.kind != WK_POOL_AVERAGE)
        return wk_fail(WK_ERR_INVALID, "pool: kind is %d; it must be WK_POOL_MAX or WK_POOL_AVERAGE",
                       (int)desc.kind);
    problem->op = WK_OP_POOL;
    problem->signature = &signature;
    problem->pool.kind = desc.kind;

    WK_TRY(read_geometry(&desc, &problem->conv, y_shape));
    WK_TRY(desc.kind == WK_POOL_MAX ? wk_check_comparable("pool", desc.x, false)
                                    : wk_check_wide_float("pool: x", desc.x));
    WK_TRY(wk_tensor_check_shape("pool: y", desc.y, desc.x->rank, y_shape));
    WK_TRY(wk_tensor_check_writable("pool: y", desc.y));
    WK_TRY(wk_check_output_of("pool", desc.x, desc.y));
    if (desc.indices)
        WK_TRY(check_indices(&desc));
    if (desc.kind == WK_POOL_AVERAGE && desc.count_padding)
        count_padding(problem);
    return wk_set_conv_operands(
        problem, (const wk_tensor *[WK_OPERANDS]){[WK_X] = desc.x, [WK_Y] = desc.y, desc.indices});
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_pool_args args = WK_POOL_ARGS_INIT;
    WK_TRY(wk_read_struct("pool: args", given, &args));
    const void *const data[WK_OPERANDS] = {[WK_X] = args.x, [WK_Y] = args.y, args.indices};
    return wk_take_pointers(data, problem, buffers);
}

wk_status wk_pool_output_shape(const wk_pool_desc *desc, int64_t *shape)
{
    wk_pool_desc known = WK_POOL_DESC_INIT;
    wk_conv_geometry conv;
    int64_t y_shape[WK_MAX_RANK];
    WK_TRY(wk_check_given("pool: shape", shape));
    WK_TRY(wk_read_struct("pool: desc", desc, &known));
    WK_TRY(read_geometry(&known, &conv, y_shape));
    memcpy(shape, y_shape, (size_t)known.x->rank * sizeof *shape);
    return WK_OK;
}

static const wk_entry entry = {"pool", make_problem, read_args};

wk_status wk_pool_plan(wk_device *device, const wk_pool_desc *desc, const wk_plan_options *options,
                       wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_pool_run(const wk_plan *plan, const wk_pool_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_pool(wk_device *device, const wk_pool_desc *desc, const wk_pool_args *args,
                  const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
