/* Reductions on the CPU, in double. A task takes a run of outputs through one split of their terms. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "cpu/threads.h"
#include "cpu/totals.h"

enum { TASK_ELEMENTS = 1 << 14, SPLIT_ELEMENTS = 1 << 16, ENOUGH_TASKS = 256, SHORT_ROW = 8 };

typedef struct {
    const wk_totals_state *state;
    const wk_buffers *buffers;
    wk_reduction_loops loops;
    wk_total_rule rule;
    int64_t width, runs_in_line, runs; /* a run has at most `width` outputs */
} job;

static job job_of(const wk_problem *problem)
{
    job j = {.loops = wk_reduction_loops_of(problem), .rule = wk_total_rule_of(problem)};
    const int64_t line = j.loops.kept.loop[0].length;
    j.loops.is_across = (j.loops.is_across || j.loops.terms.loop[0].length < SHORT_ROW) && line >= SHORT_ROW;
    j.width = wk_min(wk_min(line, WK_TOTALS_RUN),
                     j.loops.is_across ? line : 1 + TASK_ELEMENTS / (j.loops.term_count + 1));
    j.runs_in_line = wk_divide_up(line, j.width);
    j.runs = j.loops.outputs / line * j.runs_in_line;
    return j;
}

/* Gives the run's number of outputs. */
static int64_t locate_run(const job *j, int64_t run, int64_t offset[WK_OPERANDS])
{
    const int64_t line = j->loops.kept.loop[0].length, first = run % j->runs_in_line * j->width;
    wk_nest_add_offsets(&j->loops.kept, 0, run / j->runs_in_line * line + first, offset);
    return wk_min(j->width, line - first);
}

/* Adds the terms from `term` on, `count` of them along their fastest loop, to each of `outputs` totals. */
static void add_terms(const job *j, int64_t origin, int64_t term, int64_t count, wk_total *totals,
                      int64_t outputs)
{
    const int64_t kept_stride = j->loops.kept.loop[0].stride[WK_X],
                  term_stride = j->loops.terms.loop[0].stride[WK_X];
    int64_t offset[WK_OPERANDS] = {[WK_X] = origin};
    float values[WK_TOTALS_RUN];
    wk_nest_add_offsets(&j->loops.terms, 0, term, offset);
    for (int64_t i = 0; j->loops.is_across && i < count; i++) {
        wk_totals_read(j->state, j->buffers, offset[WK_X] + i * term_stride, kept_stride, outputs, values);
        wk_totals_add(j->rule, totals, 1, values, outputs, term + i, 0);
    }
    for (int64_t i = 0; !j->loops.is_across && i < outputs; i++) {
        wk_totals_read(j->state, j->buffers, offset[WK_X] + i * kept_stride, term_stride, count, values);
        wk_totals_add(j->rule, &totals[i], 0, values, count, term, 1);
    }
}

static void store_run(const job *j, int64_t run, const wk_total *totals)
{
    int64_t offset[WK_OPERANDS] = {0};
    const int64_t outputs = locate_run(j, run, offset);
    for (int64_t i = 0; i < outputs; i++) {
        wk_totals_store(&j->state->problem, j->buffers, offset, &totals[i], j->loops.term_count);
        for (wk_operand output = WK_Y; output < WK_OPERANDS; output++)
            offset[output] += j->loops.kept.loop[0].stride[output];
    }
}

static wk_total *partial_totals(const job *j, int64_t run, int64_t split)
{
    return (wk_total *)j->buffers->workspace + (run * j->state->splits + split) * j->width;
}

static void reduce_split(const void *context, int64_t task, void *scratch)
{
    const job *j = context;
    const int64_t splits = j->state->splits, run = task / splits, split = task % splits;
    const int64_t share = wk_divide_up(j->loops.term_count, splits), line = j->loops.terms.loop[0].length;
    const int64_t end = wk_min((split + 1) * share, j->loops.term_count);
    int64_t offset[WK_OPERANDS] = {0};
    const int64_t outputs = locate_run(j, run, offset);

    float pivots[WK_TOTALS_RUN] = {0};
    wk_total *totals = splits > 1 ? partial_totals(j, run, split) : scratch;
    if (j->loops.term_count > 0)
        wk_totals_read(j->state, j->buffers, offset[WK_X], j->loops.kept.loop[0].stride[WK_X], outputs,
                       pivots);
    for (int64_t i = 0; i < j->width; i++)
        totals[i] = wk_total_start(j->rule, pivots[i]);
    for (int64_t term = split * share, count = 0; term < end; term += count) {
        count = wk_min(wk_min(end - term, line - term % line), WK_TOTALS_RUN);
        add_terms(j, offset[WK_X], term, count, totals, outputs);
    }
    if (splits == 1)
        store_run(j, run, totals);
}

static void merge_splits(const job *j, int64_t run)
{
    wk_total *totals = partial_totals(j, run, 0);
    for (int64_t split = 1; split < j->state->splits; split++)
        for (int64_t i = 0; i < j->width; i++)
            wk_total_merge(j->rule, &totals[i], &partial_totals(j, run, split)[i]);
    store_run(j, run, totals);
}

/* No split, and enough for many threads. Their real number has no say, so that it cannot change the bits. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const job j = job_of(problem);
    const int64_t wanted =
        wk_min(j.loops.term_count / wk_divide_up(SPLIT_ELEMENTS, j.width), ENOUGH_TASKS / j.runs);
    const int64_t splits = wk_pinned_or(pins, WK_SPLIT_K, wanted);
    const bool may_split =
        splits > 1 && splits <= ENOUGH_TASKS && j.runs <= ENOUGH_TASKS && !problem->batch_invariant;
    wk_config config = wk_totals_config(problem, device, splits);
    config.workspace_bytes = may_split ? j.runs * splits * j.width * (int64_t)sizeof(wk_total) : 0;
    if (may_split)
        wk_config_list_add(list, &config, pins);
    config = wk_totals_config(problem, device, 1);
    config.microseconds *= may_split ? (double)splits : 1;
    wk_config_list_add(list, &config, pins);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const wk_totals_state *state = prepared;
    job j = job_of(&state->problem);
    j.state = state;
    j.buffers = buffers;
    WK_TRY(wk_run_tasks(reduce_split, &j, j.runs * state->splits, state->threads,
                        WK_TOTALS_RUN * sizeof(wk_total)));
    for (int64_t each = 0; state->splits > 1 && each < j.runs; each++)
        merge_splits(&j, each);
    return WK_OK;
}

const wk_family wk_reduce_cpu = {
    .name = "reduce_cpu",
    .op = WK_OP_REDUCE,
    .device_kind = WK_CPU,
    .supports = wk_totals_supports,
    .candidates = candidates,
    .prepare = wk_totals_prepare,
    .run = run,
};
