/* The histogram on the CPU. Each task counts a share of x in bins of its own, and adds those to y. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cpu/threads.h"
#include "cpu/totals.h"

#include <string.h>

typedef struct {
    const wk_totals_state *state;
    const wk_buffers *buffers;
    wk_nest nest;
} job;

static void count_share(const job *j, int64_t task, int64_t *counts, int64_t stride)
{
    const wk_problem *problem = &j->state->problem;
    const wk_loop *line = &j->nest.loop[0];
    const int64_t elements = wk_nest_steps(&j->nest), share = wk_divide_up(elements, j->state->splits);
    const int64_t end = wk_min((task + 1) * share, elements), bins = problem->operand[WK_Y].shape[0];
    for (int64_t element = task * share, count = 0; element < end; element += count) {
        int64_t offset[WK_OPERANDS] = {0};
        float values[WK_TOTALS_RUN];
        count = wk_min(wk_min(end - element, line->length - element % line->length), WK_TOTALS_RUN);
        wk_nest_add_offsets(&j->nest, 0, element, offset);
        wk_totals_read(j->state, j->buffers, offset[WK_X], line->stride[WK_X], count, values);
        for (int64_t i = 0; i < count; i++) {
            const int64_t bin = wk_bin_of(problem->parameter, bins, values[i]);
            if (bin >= 0)
                counts[bin * stride]++;
        }
    }
}

static void count_privately(const void *context, int64_t task, void *scratch)
{
    const job *j = context;
    const wk_tensor *y = &j->state->problem.operand[WK_Y];
    int64_t *own = scratch, *counts = j->buffers->operand[WK_Y];
    memset(own, 0, (size_t)y->shape[0] * sizeof *own);
    count_share(j, task, own, 1);
    for (int64_t bin = 0; bin < y->shape[0]; bin++)
        __atomic_fetch_add(&counts[bin * y->strides[0]], own[bin], __ATOMIC_RELAXED);
}

/* A task has many more elements than bins. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const int64_t most = wk_tensor_elements(&problem->operand[WK_X]) / (8 * problem->operand[WK_Y].shape[0]);
    const wk_config config =
        wk_totals_config(problem, device, wk_max(wk_min(wk_totals_threads(problem, device), most), 1));
    wk_config_list_add(list, &config, pins);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const wk_totals_state *state = prepared;
    const wk_tensor *y = &state->problem.operand[WK_Y];
    const job j = {state, buffers, wk_nest_of(&state->problem, ~0U, WK_X)};
    int64_t *counts = buffers->operand[WK_Y];
    for (int64_t bin = 0; bin < y->shape[0]; bin++)
        counts[bin * y->strides[0]] = 0;
    if (state->splits > 1)
        return wk_run_tasks(count_privately, &j, state->splits, state->splits,
                            y->shape[0] * (int64_t)sizeof *counts);
    count_share(&j, 0, counts, y->strides[0]);
    return WK_OK;
}

const wk_family wk_histogram_cpu = {
    .name = "histogram_cpu",
    .op = WK_OP_HISTOGRAM,
    .device_kind = WK_CPU,
    .supports = wk_totals_supports,
    .candidates = candidates,
    .prepare = wk_totals_prepare,
    .run = run,
};
