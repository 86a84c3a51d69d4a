/* Pooling on the CPU, in double. A task takes a run of one output line: of its channels, where those are
 * adjacent in x, or else of its pixels in one channel. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cpu/threads.h"
#include "cpu/totals.h"

typedef struct {
    const wk_totals_state *state;
    const wk_buffers *buffers;
    wk_total_rule rule;
    int along; /* the axis of a run */
} job;

/* Of a line of x, which starts at `origin` and has `index` in its image. */
typedef struct {
    int64_t origin, index;
} line_start;

/* The outputs are of one pixel, so they share a window. */
static void add_window(const job *j, line_start line, int64_t pixel, wk_total *totals, int64_t count)
{
    const wk_problem *problem = &j->state->problem;
    const int64_t *strides = problem->operand[WK_X].strides, dilation = problem->conv.width.dilation;
    const wk_window window = wk_window_of(problem, WK_AXIS_WIDTH, pixel);
    const int64_t taps_at_once = count == 1 ? WK_TOTALS_RUN : 1;
    float values[WK_TOTALS_RUN];
    for (int64_t tap = 0; tap < window.count; tap += taps_at_once) {
        const int64_t place = window.first + tap * dilation, taps = wk_min(taps_at_once, window.count - tap);
        const int64_t stride = taps > 1 ? dilation * strides[WK_AXIS_WIDTH] : strides[WK_AXIS_CHANNEL];
        wk_totals_read(j->state, j->buffers, line.origin + place * strides[WK_AXIS_WIDTH], stride,
                       taps * count, values);
        wk_totals_add(j->rule, totals, count > 1, values, taps * count, line.index + place,
                      count > 1 ? 0 : dilation);
    }
}

/* The outputs are those from `first` on along the width. For each tap, those whose tap is in the image. */
static void add_taps(const job *j, line_start line, int64_t first, wk_total *totals, int64_t count)
{
    const wk_conv_axis *width = &j->state->problem.conv.width;
    const int64_t stride = j->state->problem.operand[WK_X].strides[WK_AXIS_WIDTH];
    float values[WK_TOTALS_RUN];
    for (int64_t tap = 0; tap < width->filter; tap++) {
        const int64_t start = first * width->stride + tap * width->dilation - width->pad_before;
        const int64_t from = wk_divide_up(wk_max(-start, 0), width->stride),
                      place = start + from * width->stride;
        const int64_t inside =
            wk_min(wk_divide_up(wk_max(width->in - start, 0), width->stride), count) - from;
        if (inside <= 0)
            continue;
        wk_totals_read(j->state, j->buffers, line.origin + place * stride,
                       inside > 1 ? width->stride * stride : 0, inside, values);
        wk_totals_add(j->rule, totals + from, 1, values, inside, line.index + place, width->stride);
    }
}

static void add_lines(const job *j, const int64_t *output, wk_total *totals, int64_t count)
{
    const wk_problem *problem = &j->state->problem;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_window deep = wk_window_of(problem, WK_AXIS_DEPTH, output[WK_AXIS_DEPTH]);
    const wk_window down = wk_window_of(problem, WK_AXIS_HEIGHT, output[WK_AXIS_HEIGHT]);
    for (int64_t tap = 0; tap < deep.count * down.count; tap++) {
        const int64_t depth = deep.first + tap / down.count * conv->depth.dilation;
        const int64_t height = down.first + tap % down.count * conv->height.dilation;
        const int64_t index[WK_MAX_RANK] = {output[WK_AXIS_BATCH], output[WK_AXIS_CHANNEL], depth, height};
        const line_start line = {wk_tensor_offset(&problem->operand[WK_X], index),
                                 (depth * conv->height.in + height) * conv->width.in};
        (j->along == WK_AXIS_WIDTH && count > 1 ? add_taps : add_window)(j, line, output[WK_AXIS_WIDTH],
                                                                         totals, count);
    }
}

static int64_t counted_along(const job *j, int axis, const int64_t *output)
{
    return j->rule.kind == WK_TOTAL_SUM ? wk_window_of(&j->state->problem, axis, output[axis]).counted : 1;
}

static int64_t runs_along(const job *j, int axis)
{
    return wk_divide_up(j->state->problem.operand[WK_Y].shape[axis], axis == j->along ? WK_TOTALS_RUN : 1);
}

static void pool_run(const void *context, int64_t task, void *scratch)
{
    const job *j = context;
    const wk_problem *problem = &j->state->problem;
    int64_t output[WK_MAX_RANK] = {0};
    for (int axis = WK_AXIS_WIDTH; axis >= 0; task /= runs_along(j, axis--))
        output[axis] = task % runs_along(j, axis) * (axis == j->along ? WK_TOTALS_RUN : 1);
    const int64_t count = wk_min(WK_TOTALS_RUN, problem->operand[WK_Y].shape[j->along] - output[j->along]);
    wk_total *totals = scratch;
    for (int64_t i = 0; i < count; i++)
        totals[i] = wk_total_start(j->rule, 0);
    add_lines(j, output, totals, count);

    /* In double, since padding can make it pass 2^63. */
    const double lines =
        (double)counted_along(j, WK_AXIS_DEPTH, output) * (double)counted_along(j, WK_AXIS_HEIGHT, output);
    for (int64_t i = 0; i < count; i++, output[j->along]++) {
        const int64_t offset[WK_OPERANDS] = {[WK_Y] = wk_tensor_offset(&problem->operand[WK_Y], output),
                                             wk_tensor_offset(&problem->operand[WK_SECOND_OUTPUT], output)};
        totals[i].value /= lines;
        wk_totals_store(problem, j->buffers, offset, &totals[i], counted_along(j, WK_AXIS_WIDTH, output));
    }
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_config config = wk_totals_config(problem, device, 1);
    wk_config_list_add(list, &config, pins);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const wk_totals_state *state = prepared;
    const bool is_across = state->problem.operand[WK_X].strides[WK_AXIS_CHANNEL] == 1;
    const job j = {state, buffers, wk_total_rule_of(&state->problem),
                   is_across ? WK_AXIS_CHANNEL : WK_AXIS_WIDTH};
    int64_t tasks = 1;
    for (int axis = 0; axis < WK_CONV_RANK; axis++)
        tasks *= runs_along(&j, axis);
    return wk_run_tasks(pool_run, &j, tasks, state->threads, WK_TOTALS_RUN * sizeof(wk_total));
}

const wk_family wk_pool_cpu = {
    .name = "pool_cpu",
    .op = WK_OP_POOL,
    .device_kind = WK_CPU,
    .supports = wk_totals_supports,
    .candidates = candidates,
    .prepare = wk_totals_prepare,
    .run = run,
};
