/* The family that maps on the CPU. It works in blocks of a few lines, so that an input whose order is not y's
 * still uses all of each cache line. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/map.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cpu/microkernels/microkernels.h"
#include "cpu/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 1024, TURNED_WIDTH = 64, SHORT_LINE = 16, BLOCK_ELEMENTS = 4096, TASK_ELEMENTS = 1 << 15 };
enum { ELEMENTS_FOR_A_THREAD = 1 << 18 };
static const double element_microseconds = 0.0005;

typedef struct {
    wk_problem problem;
    const wk_microkernels *microkernels;
    wk_nest nest;          /* a block spans the first two loops */
    int64_t width, height; /* of a block */
    int64_t across, down, blocks, task_blocks;
    int threads;
} map_state;

typedef struct {
    const map_state *state;
    const wk_buffers *buffers;
} job;

static void swap_loops(wk_nest *nest, int a, int b)
{
    const wk_loop held = nest->loop[a];
    nest->loop[a] = nest->loop[b];
    nest->loop[b] = held;
}

static map_state arrange(const wk_problem *problem, const wk_device *device)
{
    map_state state = {.problem = *problem, .nest = wk_map_nest(problem), .width = WIDTH};
    wk_nest *nest = &state.nest;
    if (nest->count == 1)
        nest->loop[nest->count++] = (wk_loop){.length = 1};
    for (int input = 0; input < WK_MAX_MAP_INPUTS && state.width == WIDTH; input++)
        if (nest->loop[0].stride[input] > 1 && wk_fastest_loop(nest, input, 0) > 0) {
            swap_loops(nest, 1, wk_fastest_loop(nest, input, 0));
            state.width = TURNED_WIDTH;
        }
    if (nest->loop[0].length < wk_min(SHORT_LINE, nest->loop[1].length) &&
        problem->operand[WK_Y].dtype != WK_S4)
        swap_loops(nest, 0, 1);

    const int64_t elements = wk_nest_steps(nest);
    state.width = wk_min(state.width, nest->loop[0].length);
    state.height = wk_min(BLOCK_ELEMENTS / state.width, nest->loop[1].length);
    state.across = wk_divide_up(nest->loop[0].length, state.width);
    state.down = wk_divide_up(nest->loop[1].length, state.height);
    state.blocks = elements / (nest->loop[0].length * nest->loop[1].length) * state.across * state.down;
    state.task_blocks = TASK_ELEMENTS / (state.width * state.height);
    state.threads = (int)wk_min(1 + elements / ELEMENTS_FOR_A_THREAD, device->info.processors);
    return state;
}

static inline void copy_elements(const wk_row *from, const wk_row *to, int64_t count, int64_t bytes)
{
    const char *source = (const char *)from->data + from->first * bytes;
    char *target = (char *)to->data + to->first * bytes;
    const int64_t source_step = from->stride * bytes, target_step = to->stride * bytes;
    if (source_step == bytes && target_step == bytes)
        memmove(target, source, (size_t)(count * bytes));
    else
        for (int64_t i = 0; i < count; i++)
            memmove(target + i * target_step, source + i * source_step, (size_t)bytes);
}

static void resize_integers(const wk_row *from, const wk_row *to, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const int64_t source = from->first + i * from->stride, target = to->first + i * to->stride;
        if (to->dtype == WK_S64)
            ((int64_t *)to->data)[target] = ((const int32_t *)from->data)[source];
        else
            ((int32_t *)to->data)[target] =
                (int32_t)wk_min(wk_max(((const int64_t *)from->data)[source], INT32_MIN), INT32_MAX);
    }
}

/* The sizes are constants, so that an element takes one move. */
static void copy_line(const wk_row *from, const wk_row *to, int64_t count)
{
    const int bits = wk_dtype_bits(to->dtype);
    if (from->dtype != to->dtype)
        resize_integers(from, to, count);
    else if (bits == 8)
        copy_elements(from, to, count, 1);
    else if (bits == 16)
        copy_elements(from, to, count, 2);
    else if (bits == 32)
        copy_elements(from, to, count, 4);
    else
        copy_elements(from, to, count, 8);
}

static void widen(const map_state *state, const wk_row *row, int64_t count, float *values)
{
    if (row->dtype == WK_S4 && row->stride != 1)
        for (int64_t i = 0; i < count; i++)
            values[i] = wk_load_float(WK_S4, row->data, row->first + i * row->stride);
    else if (row->dtype)
        state->microkernels->widen(row, count, values);
}

static void map_line(const map_state *state, const wk_row rows[WK_OPERANDS], int64_t count, float *values)
{
    const wk_problem *problem = &state->problem;
    float *others = values + WIDTH;
    widen(state, &rows[0], count, values);
    widen(state, &rows[1], count, others);
    wk_map_combine(problem, values, others, count);
    state->microkernels->activate(problem->activation, problem->parameter, values, count);
    widen(state, &rows[WK_MAP_OUT_SCALE], count, others);
    wk_map_rescale(problem, values, others, count);
    state->microkernels->narrow(values, count, &rows[WK_Y]);
}

static void map_block(const map_state *state, const wk_buffers *buffers, int64_t block, float *scratch)
{
    const wk_loop *loop = state->nest.loop;
    const int64_t column = block % state->across * state->width,
                  count = wk_min(state->width, loop[0].length - column);
    const int64_t first = block / state->across % state->down * state->height;
    const bool copies = wk_map_is_exact_copy(&state->problem) && state->problem.operand[WK_Y].dtype != WK_S4;
    int64_t offset[WK_OPERANDS] = {0};
    wk_nest_add_offsets(&state->nest, 2, block / state->across / state->down, offset);
    for (int64_t line = first; line < wk_min(first + state->height, loop[1].length); line++) {
        wk_row rows[WK_OPERANDS];
        for (wk_operand slot = 0; slot <= WK_Y; slot++)
            rows[slot] = (wk_row){state->problem.operand[slot].dtype, buffers->operand[slot],
                                  offset[slot] + column * loop[0].stride[slot] + line * loop[1].stride[slot],
                                  loop[0].stride[slot]};
        if (copies)
            copy_line(&rows[0], &rows[WK_Y], count);
        else
            map_line(state, rows, count, scratch);
    }
}

static void map_blocks(const void *context, int64_t task, void *scratch)
{
    const map_state *state = ((const job *)context)->state;
    const int64_t first = task * state->task_blocks;
    for (int64_t block = first; block < wk_min(first + state->task_blocks, state->blocks); block++)
        map_block(state, ((const job *)context)->buffers, block, scratch);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    return problem->map == WK_MAP_EXPRESSION ? "cannot compile an expression: that needs a GPU, while copy, "
                                               "add, multiply and square run here"
                                             : NULL;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const map_state state = arrange(problem, device);
    const wk_config config = {.knob = {(int32_t)state.width, (int32_t)state.height, 1, [WK_SPLIT_K] = 1},
                              .microseconds = 1 + (double)wk_nest_steps(&state.nest) * element_microseconds /
                                                      state.threads};
    wk_config_list_add(list, &config, pins);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    (void)config;
    map_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a plan", sizeof *state);
    *state = arrange(problem, device);
    state->microkernels = wk_best_microkernels();
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    return WK_OK;
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const map_state *state = prepared;
    return wk_run_tasks(map_blocks, &(job){state, buffers}, wk_divide_up(state->blocks, state->task_blocks),
                        state->threads, 2 * sizeof(float[WIDTH]));
}

const wk_family wk_map_cpu = {
    .name = "map_cpu",
    .op = WK_OP_MAP,
    .device_kind = WK_CPU,
    .supports = supports,
    .candidates = candidates,
    .prepare = prepare,
    .run = run,
};
