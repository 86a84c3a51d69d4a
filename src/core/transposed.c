/* Transposed convolutions in terms of forward convolutions. */
#include "core/arithmetic.h"
#include "core/parts.h"
#include "core/tensor.h"

enum { MANY_PHASES = 64 }; /* beyond which they are not worth listing where patches will do */

void wk_make_blanks(wk_problem *problem)
{
    problem->op = WK_OP_BLANKS;
    problem->conv.c = problem->conv.groups = 1;
    problem->conv.mirrored = problem->batch_invariant = false;
    problem->x_zero_point = 0;
    problem->math = WK_MATH_DEFAULT;
    problem->tensor_cores = WK_TENSOR_CORES_AUTO;
    problem->group_skew[WK_W] = 0;
    problem->operand[WK_X] = problem->operand[WK_W] =
        wk_tensor_contiguous(problem->operand[WK_X].dtype, 1, (int64_t[]){1});
}

static int64_t end_of_patches(const wk_conv_axis *axis)
{
    return (axis->in - 1) * axis->stride + axis->filter;
}

static bool has_patches(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        if ((along->filter > along->stride && along->in > 1) || along->dilation != 1 ||
            along->pad_before != 0 || along->out < end_of_patches(along))
            return false;
    }
    return conv->depth.filter * conv->height.filter * conv->width.filter > 1 && !conv->mirrored &&
           !problem->batch_invariant && problem->operand[WK_Y].dtype != WK_S4;
}

/* ---- Phases: the outputs whose positions leave the same remainder by the stride ---- */

/* Taps this far apart reach the same phase. */
static int64_t tap_period(const wk_conv_axis *axis)
{
    return axis->stride / wk_common_divisor(axis->stride, axis->dilation);
}

static int64_t phases_with_taps(const wk_conv_axis *axis)
{
    return wk_min(axis->filter, tap_period(axis));
}

static int64_t first_output_of_phase(const wk_conv_axis *axis, int64_t tap)
{
    return ((tap * axis->dilation - axis->pad_before) % axis->stride + axis->stride) % axis->stride;
}

/* Narrows one axis to the phase whose first tap is `tap`. False if y ends before that phase starts. */
static bool narrow_to_phase(wk_part *part, const wk_conv_geometry *whole, int axis, int64_t tap)
{
    const wk_conv_axis *along = WK_CONV_AXIS(whole, axis);
    const int64_t period = tap_period(along), first_output = first_output_of_phase(along, tap);
    if (first_output >= along->out)
        return false;
    wk_conv_axis phase = {.filter = wk_divide_up(along->filter - tap, period),
                          .out = wk_divide_up(along->out - first_output, along->stride),
                          .stride = 1,
                          .dilation = along->dilation * period / along->stride};

    /* The phase's last tap reads the earliest input. */
    const int64_t read = phase.out - 1 + wk_axis_reach(&phase);
    int64_t first_input = (first_output + along->pad_before - tap * along->dilation) / along->stride -
                          (wk_axis_reach(&phase) - 1);
    if (first_input >= along->in)
        first_input = -read; /* padding alone, either way */
    phase.pad_before = wk_max(-first_input, 0);
    first_input = wk_max(first_input, 0);
    phase.in = wk_max(wk_min(along->in - first_input, read - phase.pad_before), 1);
    wk_normalise_axis(&phase);
    *WK_CONV_AXIS(&part->problem.conv, axis) = phase;

    const int64_t last_tap = tap + (phase.filter - 1) * period;
    wk_part_narrow(part, WK_X, axis, first_input, 1, phase.in);
    wk_part_narrow(part, WK_W, axis, whole->mirrored ? along->filter - 1 - last_tap : tap, period,
                   phase.filter);
    wk_part_narrow(part, WK_Y, axis, first_output, along->stride, phase.out);
    wk_part_narrow(part, WK_ADDEND, axis, first_output, along->stride, phase.out);
    return true;
}

static bool has_blank_phases(const wk_conv_axis *axis)
{
    if (axis->dilation == 1 && axis->pad_before == 0) /* as with patches, whose taps may be billions */
        return axis->filter < wk_min(axis->stride, axis->out);
    int64_t reached = 0;
    for (int64_t tap = 0; tap < phases_with_taps(axis); tap++)
        reached += first_output_of_phase(axis, tap) < axis->out;
    return reached < wk_min(axis->stride, axis->out);
}

/* Other parts write the phases with taps, up to `ends` along each axis. */
static void add_blanks(wk_parts *parts, const wk_problem *problem, const int64_t ends[WK_CONV_RANK])
{
    wk_part part = {.problem = *problem};
    bool has_blanks = false;
    wk_make_blanks(&part.problem);
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        wk_conv_axis *along = WK_CONV_AXIS(&part.problem.conv, axis);
        has_blanks |= has_blank_phases(along) || ends[axis] < along->out;
        along->in = ends[axis];
        along->filter = phases_with_taps(along);
        along->dilation %= along->stride;
        along->pad_before %= along->stride;
    }
    if (has_blanks)
        wk_parts_add(parts, &part);
}

void wk_divide_into_phases(const wk_problem *problem, wk_parts *parts)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int64_t columns = phases_with_taps(&conv->width), rows = phases_with_taps(&conv->height);
    const int64_t phases = phases_with_taps(&conv->depth) * rows * columns;
    if (phases > (has_patches(problem) ? MANY_PHASES : WK_MOST_PHASES))
        return;
    for (int64_t phase = 0; phase < phases && !parts->out_of_memory; phase++) {
        wk_part part = {.problem = *problem};
        wk_conv_geometry *forward = &part.problem.conv;
        if (!narrow_to_phase(&part, conv, WK_AXIS_DEPTH, phase / columns / rows) ||
            !narrow_to_phase(&part, conv, WK_AXIS_HEIGHT, phase / columns % rows) ||
            !narrow_to_phase(&part, conv, WK_AXIS_WIDTH, phase % columns))
            continue;
        part.problem.op = WK_OP_CONV_FORWARD;
        forward->mirrored =
            !conv->mirrored && forward->depth.filter * forward->height.filter * forward->width.filter > 1;
        wk_parts_add(parts, &part);
    }
    add_blanks(parts, problem, problem->operand[WK_Y].shape);
}

/* ---- Patches ---- */

/* Steps through an axis of x, w and y by these multiples of their strides. */
static wk_loop along_axis(const wk_problem *problem, int axis, int64_t length, int64_t x, int64_t w,
                          int64_t y)
{
    const wk_tensor *operand = problem->operand;
    y *= length > 1;
    return (wk_loop){length,
                     {[WK_X] = x * operand[WK_X].strides[axis],
                      [WK_W] = w * operand[WK_W].strides[axis],
                      [WK_Y] = y * operand[WK_Y].strides[axis],
                      [WK_ADDEND] = y * operand[WK_ADDEND].strides[axis]}};
}

void wk_divide_into_patches(const wk_problem *problem, wk_parts *parts)
{
    enum { CHANNELS, GROUPS, BATCH, TAPS, PATCHES = TAPS + WK_MAX_SPATIAL, AXES = PATCHES + WK_MAX_SPATIAL };
    const wk_conv_geometry *conv = &problem->conv;
    if (!has_patches(problem))
        return;
    wk_loop axes[AXES] = {[CHANNELS] = {.length = conv->k / conv->groups},
                          [GROUPS] = {.length = conv->groups},
                          [BATCH] = along_axis(problem, WK_AXIS_BATCH, conv->n, 1, 0, 1)};
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        axes[CHANNELS].stride[operand] =
            operand == WK_X ? 0 : problem->operand[operand].strides[wk_grouped_axis(operand)];
        axes[GROUPS].stride[operand] = wk_group_stride(problem, operand);
    }
    int64_t ends[WK_CONV_RANK] = {0};
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        wk_loop taps = along_axis(problem, axis, along->filter, 0, 1, 1);
        /* The product's channels are whichever of these lie closest together in y. */
        const bool leads = taps.length > 1 &&
                           (axes[CHANNELS].length == 1 || taps.stride[WK_Y] < axes[CHANNELS].stride[WK_Y]);
        axes[TAPS + axis - WK_AXIS_DEPTH] = leads ? axes[CHANNELS] : taps;
        axes[CHANNELS] = leads ? taps : axes[CHANNELS];
        axes[PATCHES + axis - WK_AXIS_DEPTH] = along_axis(problem, axis, along->in, 1, 0, along->stride);
        ends[axis] = end_of_patches(along);
    }
    const wk_loop terms = along_axis(problem, WK_AXIS_CHANNEL, conv->c / conv->groups, 1, 1, 0);
    wk_parts_add_product(parts, problem, &terms, axes, AXES);
    add_blanks(parts, problem, ends);
}
