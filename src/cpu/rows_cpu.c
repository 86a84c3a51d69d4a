/* Softmax, the norms and their gradients on the CPU. A task takes some rows, each in passes over blocks of
 * floats, and sums in double. Other tasks take some columns through all rows, for dscale and dbias. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/nest.h"
#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cpu/microkernels/microkernels.h"
#include "cpu/threads.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, COLUMNS_OF_A_TASK = 128, ELEMENTS_OF_A_TASK = 1 << 14, ELEMENTS_FOR_A_THREAD = 1 << 16 };
static const double element_microseconds = 0.002;

typedef struct {
    wk_problem problem;
    wk_nest rows, along;
    int64_t row_count, length, rows_of_a_task;
    const wk_microkernels *microkernels;
    int threads;
} rows_state;

/* A walk along one row. Its block holds `count` elements, which lie in one line of the fastest loop. */
typedef struct {
    const rows_state *state;
    const wk_buffers *buffers;
    int64_t row[WK_OPERANDS], offset[WK_OPERANDS];
    int64_t count, end; /* the pass has come so far */
    float x[BLOCK], dy[BLOCK], scale[BLOCK], bias[BLOCK], powers[BLOCK];
} walk;

typedef struct {
    const rows_state *state;
    const wk_buffers *buffers;
} job;

static wk_row block_of(const walk *w, int operand)
{
    return (wk_row){w->state->problem.operand[operand].dtype, w->buffers->operand[operand],
                    w->offset[operand], w->state->along.loop[0].stride[operand]};
}

static void read_block(const walk *w, int operand, float *values, float if_absent)
{
    const wk_row block = block_of(w, operand);
    if (block.dtype)
        w->state->microkernels->widen(&block, w->count, values);
    else
        for (int64_t at = 0; at < w->count; at++)
            values[at] = if_absent;
}

static void write_block(const walk *w, int operand, const float *values)
{
    const wk_row block = block_of(w, operand);
    if (block.dtype)
        w->state->microkernels->narrow(values, w->count, &block);
}

static void start_row(walk *w, int64_t row)
{
    memset(w->row, 0, sizeof w->row);
    wk_nest_add_offsets(&w->state->rows, 0, row, w->row);
    w->count = w->end = 0;
}

static void place_block(walk *w, int64_t start, int64_t most)
{
    const int64_t line = w->state->along.loop[0].length;
    w->count = wk_min(most, line - start % line);
    memcpy(w->offset, w->row, sizeof w->offset);
    wk_nest_add_offsets(&w->state->along, 0, start, w->offset);
}

/* Whether the block is the whole row. It is then read once, and keeps what each pass makes of it. */
static bool is_held(const walk *w)
{
    return w->count == w->state->length;
}

/* Reads x and dy of the next block. After the last it is false, and ready for another pass. */
static bool next_block(walk *w)
{
    const int64_t start = w->end;
    if (start == w->state->length) {
        w->end = 0;
        return false;
    }
    if (!is_held(w)) {
        place_block(w, start, BLOCK);
        read_block(w, WK_X, w->x, 0);
        if (wk_problem_has(&w->state->problem, (wk_operand)WK_ROWS_DY))
            read_block(w, WK_ROWS_DY, w->dy, 0);
    }
    w->end = start + w->count;
    return true;
}

/* NULL if the problem has no such statistic. */
static float *statistic(const walk *w, int operand)
{
    return wk_problem_has(&w->state->problem, (wk_operand)operand)
               ? (float *)w->buffers->operand[operand] + w->row[operand]
               : NULL;
}

/* ---- The operations, each on one row --------------------------------------------------------------- */

static void softmax(walk *w)
{
    const wk_microkernels *kernels = w->state->microkernels;
    float largest = -INFINITY;
    double sum = 0;
    while (next_block(w))
        largest = kernels->largest(w->x, w->count, largest);
    while (next_block(w)) {
        kernels->exponentiate(w->x, w->count, largest, w->powers);
        sum += kernels->sum(w->powers, w->count);
    }
    const bool is_logarithm = w->state->problem.rows.logarithm;
    const float logarithm = is_logarithm ? (float)log(sum) : 0, factor = (float)(1 / sum);
    while (next_block(w)) {
        if (!is_logarithm && !is_held(w))
            kernels->exponentiate(w->x, w->count, largest, w->powers);
        for (int64_t at = 0; at < w->count; at++)
            w->x[at] = is_logarithm ? w->x[at] - largest - logarithm : w->powers[at] * factor;
        write_block(w, WK_Y, w->x);
    }
}

static void softmax_gradient(walk *w)
{
    const wk_microkernels *kernels = w->state->microkernels;
    const bool is_logarithm = w->state->problem.rows.logarithm;
    double sum = 0;
    while (next_block(w))
        sum += is_logarithm ? kernels->sum(w->dy, w->count) : kernels->sum_products(w->x, w->dy, 0, w->count);
    while (next_block(w)) {
        if (is_logarithm)
            kernels->exponentiate(w->x, w->count, 0, w->powers);
        for (int64_t at = 0; at < w->count; at++)
            w->x[at] =
                is_logarithm ? w->dy[at] - w->powers[at] * (float)sum : w->x[at] * (w->dy[at] - (float)sum);
        write_block(w, WK_Y, w->x);
    }
}

static void norm(walk *w)
{
    const rows_state *state = w->state;
    double sum = 0, squares = 0;
    while (state->problem.rows.centres && next_block(w))
        sum += state->microkernels->sum(w->x, w->count);
    const double exact_mean = sum / (double)wk_max(state->length, 1);
    while (next_block(w))
        squares += state->microkernels->sum_products(w->x, w->x, exact_mean, w->count);
    const float mean = (float)exact_mean,
                inverse = (float)(1 / sqrt(squares / (double)state->length + state->problem.rows.epsilon));
    while (next_block(w)) {
        read_block(w, WK_SCALE, w->scale, 1);
        read_block(w, WK_BIAS, w->bias, -0.0F);
        for (int64_t at = 0; at < w->count; at++)
            w->x[at] = (w->x[at] - mean) * inverse * w->scale[at] + w->bias[at];
        write_block(w, WK_Y, w->x);
    }
    if (statistic(w, WK_ROWS_MEAN))
        *statistic(w, WK_ROWS_MEAN) = mean;
    if (statistic(w, WK_ROWS_INVERSE_DEVIATION))
        *statistic(w, WK_ROWS_INVERSE_DEVIATION) = inverse;
}

static float given_statistic(const walk *w, int operand, float if_absent)
{
    return statistic(w, operand) ? *statistic(w, operand) : if_absent;
}

static void normalise_block(walk *w)
{
    const float mean = given_statistic(w, WK_ROWS_GIVEN_MEAN, 0),
                inverse = given_statistic(w, WK_ROWS_GIVEN_INVERSE_DEVIATION, 1);
    for (int64_t at = 0; at < w->count; at++)
        w->x[at] = (w->x[at] - mean) * inverse;
}

static void normalise_and_scale_dy(walk *w)
{
    normalise_block(w);
    read_block(w, WK_SCALE, w->scale, 1);
    for (int64_t at = 0; at < w->count; at++)
        w->dy[at] *= w->scale[at];
}

static void norm_gradient(walk *w)
{
    const wk_microkernels *kernels = w->state->microkernels;
    double sum = 0, products = 0;
    while (next_block(w)) {
        normalise_and_scale_dy(w);
        sum += w->state->problem.rows.centres ? kernels->sum(w->dy, w->count) : 0;
        products += kernels->sum_products(w->dy, w->x, 0, w->count);
    }
    const double length = (double)w->state->length;
    const float level = (float)(sum / length), slope = (float)(products / length),
                inverse = given_statistic(w, WK_ROWS_GIVEN_INVERSE_DEVIATION, 1);
    while (next_block(w)) {
        if (!is_held(w))
            normalise_and_scale_dy(w);
        for (int64_t at = 0; at < w->count; at++)
            w->x[at] = (w->dy[at] - level - w->x[at] * slope) * inverse;
        write_block(w, WK_Y, w->x);
    }
}

/* ---- Tasks ----------------------------------------------------------------------------------------- */

static walk *start_walk(const job *given, void *scratch)
{
    walk *w = scratch;
    w->state = given->state;
    w->buffers = given->buffers;
    return w;
}

static void take_rows(const void *context, int64_t task, void *scratch)
{
    static void (*const operations[])(walk *) = {softmax, softmax_gradient, norm, norm_gradient};
    walk *w = start_walk(context, scratch);
    const int64_t first = task * w->state->rows_of_a_task;
    for (int64_t row = first; row < wk_min(first + w->state->rows_of_a_task, w->state->row_count); row++) {
        start_row(w, row);
        operations[w->state->problem.op - WK_OP_SOFTMAX](w);
    }
}

/* Gives the number of columns that it took. */
static int64_t sum_columns(walk *w, int64_t first, int64_t most)
{
    double dscale[COLUMNS_OF_A_TASK] = {0}, dbias[COLUMNS_OF_A_TASK] = {0};
    for (int64_t row = 0; row < w->state->row_count; row++) {
        start_row(w, row);
        place_block(w, first, most);
        read_block(w, WK_X, w->x, 0);
        read_block(w, WK_ROWS_DY, w->dy, 0);
        normalise_block(w);
        for (int64_t at = 0; at < w->count; at++) {
            dscale[at] += (double)w->dy[at] * w->x[at];
            dbias[at] += w->dy[at];
        }
    }
    start_row(w, 0);
    place_block(w, first, most);
    for (int64_t at = 0; at < w->count; at++) {
        w->scale[at] = (float)dscale[at];
        w->bias[at] = (float)dbias[at];
    }
    write_block(w, WK_ROWS_DSCALE, w->scale);
    write_block(w, WK_ROWS_DBIAS, w->bias);
    return w->count;
}

static void take_columns(const void *context, int64_t task, void *scratch)
{
    walk *w = start_walk(context, scratch);
    const int64_t end = wk_min((task + 1) * COLUMNS_OF_A_TASK, w->state->length);
    for (int64_t first = task * COLUMNS_OF_A_TASK; first < end;)
        first += sum_columns(w, first, end - first);
}

/* ---- The families ---------------------------------------------------------------------------------- */

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}

static int count_threads(const wk_problem *problem, const wk_device *device)
{
    return (int)wk_min(1 + wk_tensor_elements(&problem->operand[WK_X]) / ELEMENTS_FOR_A_THREAD,
                       device->info.processors);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const double elements = (double)wk_tensor_elements(&problem->operand[WK_X]);
    const wk_config config = {.knob = {1, 1, BLOCK, [WK_SPLIT_K] = 1},
                              .microseconds =
                                  1 + elements * element_microseconds / count_threads(problem, device)};
    wk_config_list_add(list, &config, pins);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    (void)config;
    rows_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a plan", sizeof *state);
    *state = (rows_state){*problem, wk_nest_of(problem, ~problem->rows.axes, WK_X),
                          wk_nest_of(problem, problem->rows.axes, WK_X),
                          .microkernels = wk_best_microkernels(), .threads = count_threads(problem, device)};
    state->row_count = wk_nest_steps(&state->rows);
    state->length = wk_nest_steps(&state->along);
    state->rows_of_a_task = wk_divide_up(ELEMENTS_OF_A_TASK, wk_max(state->length, 1));
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "add (f64)");
    return WK_OK;
}

static wk_status run_tasks(wk_task *task, const job *given, int64_t count)
{
    return wk_run_tasks(task, given, count, (int)wk_max(wk_min(given->state->threads, count), 1),
                        sizeof(walk));
}

/* The columns come first, since dx may take the place of dy. */
static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const rows_state *state = prepared;
    const wk_problem *problem = &state->problem;
    const job given = {state, buffers};
    if (problem->op == WK_OP_NORM_GRADIENT &&
        (wk_problem_has(problem, WK_SECOND_OUTPUT) || wk_problem_has(problem, WK_THIRD_OUTPUT)))
        WK_TRY(run_tasks(take_columns, &given, wk_divide_up(state->length, COLUMNS_OF_A_TASK)));
    return wk_problem_has(problem, WK_Y)
               ? run_tasks(take_rows, &given, wk_divide_up(state->row_count, state->rows_of_a_task))
               : WK_OK;
}

#define ROWS_FAMILY(family_name, operation)                                                    \
    {                                                                                          \
        .name = (family_name), .op = (operation), .device_kind = WK_CPU, .supports = supports, \
        .candidates = candidates, .prepare = prepare, .run = run                               \
    }

const wk_family wk_softmax_cpu = ROWS_FAMILY("softmax_cpu", WK_OP_SOFTMAX);
const wk_family wk_softmax_gradient_cpu = ROWS_FAMILY("softmax_gradient_cpu", WK_OP_SOFTMAX_GRADIENT);
const wk_family wk_norm_cpu = ROWS_FAMILY("norm_cpu", WK_OP_NORM);
const wk_family wk_norm_gradient_cpu = ROWS_FAMILY("norm_gradient_cpu", WK_OP_NORM_GRADIENT);
