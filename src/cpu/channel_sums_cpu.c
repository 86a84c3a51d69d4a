/* The family that sums each channel on the CPU. A task takes some channels through all pixels, in double. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cpu/microkernels/microkernels.h"
#include "cpu/threads.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TASK_CHANNELS = 32, RUN = 256, ELEMENTS_FOR_A_THREAD = 1 << 18 };
static const double element_microseconds = 0.0005;

typedef struct {
    wk_problem problem;
    const wk_microkernels *microkernels;
    int along; /* the axis that one call widens */
    int threads;
} sums_state;

typedef struct {
    const sums_state *state;
    const wk_buffers *buffers;
} job;

static int count_threads(const wk_problem *problem, const wk_device *device)
{
    const int64_t worthwhile = 1 + wk_tensor_elements(&problem->operand[WK_X]) / ELEMENTS_FOR_A_THREAD;
    return (int)wk_min(wk_min(worthwhile, wk_divide_up(problem->conv.k, TASK_CHANNELS)),
                       device->info.processors);
}

/* Steps through `part` like an odometer, RUN elements at a time along one axis. False after the last. */
static bool next_run(const wk_tensor *part, int along, int64_t *index)
{
    for (int axis = WK_AXIS_WIDTH; axis >= 0; axis--) {
        index[axis] += axis == along ? RUN : 1;
        if (index[axis] < part->shape[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

static void store_sum(const wk_problem *problem, const wk_buffers *buffers, int64_t channel, float sum)
{
    const wk_tensor *y = &problem->operand[WK_Y], *addend = &problem->operand[WK_ADDEND];
    float value = problem->alpha * sum;
    if (wk_problem_has(problem, WK_ADDEND))
        value = fmaf(
            problem->beta,
            wk_load_float(y->dtype, buffers->operand[WK_ADDEND], channel * addend->strides[WK_AXIS_CHANNEL]),
            value);
    wk_store_float(y->dtype, buffers->operand[WK_Y], channel * y->strides[WK_AXIS_CHANNEL], value);
}

static void sum_channels(const void *context, int64_t task, void *scratch)
{
    const sums_state *state = ((const job *)context)->state;
    const wk_buffers *buffers = ((const job *)context)->buffers;
    const int64_t first = task * TASK_CHANNELS;
    wk_tensor part = state->problem.operand[WK_X];
    part.shape[WK_AXIS_CHANNEL] = wk_min(TASK_CHANNELS, state->problem.conv.k - first);

    double sums[TASK_CHANNELS] = {0};
    float *values = scratch;
    int64_t index[WK_MAX_RANK] = {0};
    do {
        const int64_t count = wk_min(RUN, part.shape[state->along] - index[state->along]);
        const wk_row row = {part.dtype, buffers->operand[WK_X],
                            first * part.strides[WK_AXIS_CHANNEL] + wk_tensor_offset(&part, index),
                            part.strides[state->along]};
        state->microkernels->widen(&row, count, values);
        for (int64_t at = 0; at < count; at++)
            sums[state->along == WK_AXIS_CHANNEL ? at : index[WK_AXIS_CHANNEL]] += values[at];
    } while (next_run(&part, state->along, index));
    for (int64_t at = 0; at < part.shape[WK_AXIS_CHANNEL]; at++)
        store_sum(&state->problem, buffers, first + at, (float)sums[at]);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const double elements = (double)wk_tensor_elements(&problem->operand[WK_X]);
    const wk_config config = {.knob = {1, TASK_CHANNELS, RUN, [WK_SPLIT_K] = 1},
                              .microseconds =
                                  1 + elements * element_microseconds / count_threads(problem, device)};
    wk_config_list_add(list, &config, pins);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    (void)config;
    sums_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a plan", sizeof *state);
    *state = (sums_state){*problem, wk_best_microkernels(), WK_AXIS_CHANNEL, count_threads(problem, device)};
    for (int axis = 0; axis < WK_CONV_RANK; axis++)
        if (problem->operand[WK_X].strides[axis] == 1)
            state->along = axis;
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "add (f64)");
    return WK_OK;
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const sums_state *state = prepared;
    return wk_run_tasks(sum_channels, &(job){state, buffers},
                        wk_divide_up(state->problem.conv.k, TASK_CHANNELS), state->threads,
                        RUN * sizeof(float));
}

const wk_family wk_channel_sums_cpu = {
    .name = "channel_sums_cpu",
    .op = WK_OP_CHANNEL_SUMS,
    .device_kind = WK_CPU,
    .supports = supports,
    .candidates = candidates,
    .prepare = prepare,
    .run = run,
};
