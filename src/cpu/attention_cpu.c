/* Attention and its gradient on the CPU. A task owns a block of one output's rows and sweeps the blocks of
 * the other side, so that no sum is shared between threads. The gradient works the scores out twice: for the
 * blocks of queries, and for the blocks of keys. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "cpu/attention_blocks.h"
#include "cpu/threads.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK = WK_ATTENTION_BLOCK, PRODUCTS_FOR_A_THREAD = 1 << 21 };
static const double product_microseconds = 5e-5;

typedef struct {
    wk_problem problem;
    const wk_microkernels *microkernels;
    int threads;
} attention_state;

typedef struct {
    wk_block queries, dy, loaded, weights, slopes, sums[2];
    wk_panels turned_keys, turned_values, plain;
    /* For each row of queries. The offset is its largest score so far, or in the gradient its log_sum_exp. */
    float offsets[BLOCK], totals[BLOCK];
    float terms[BLOCK]; /* sums of y * dy */
} work;

static int64_t query_blocks(const wk_attention_sizes *sizes)
{
    return wk_divide_up(sizes->group * sizes->queries, BLOCK);
}

static int64_t tasks_of_head(const wk_problem *problem)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    return query_blocks(&sizes) + (problem->op == WK_OP_ATTENTION ? 0 : wk_divide_up(sizes.keys, BLOCK));
}

static wk_span block_at(int64_t first, int64_t end)
{
    return (wk_span){first, wk_min(BLOCK, end - first)};
}

static int64_t keys_seen_by(const wk_attention_head *head, wk_span rows)
{
    const int64_t last_query = (rows.first + rows.count - 1) / head->sizes.group;
    return head->problem->attention.causal ? wk_min(last_query + 1, head->sizes.keys) : head->sizes.keys;
}

/* Leaves the block in `loaded` too. */
static void load_panels(const wk_attention_head *head, int operand, wk_span rows, bool transposed, work *at,
                        wk_panels *panels)
{
    wk_load_block(head, operand, rows, &at->loaded);
    wk_pack_panels(&at->loaded, transposed, panels);
}

static void scale_row(wk_block *block, int64_t row, float factor)
{
    float *values = wk_block_row(block, row);
    for (int64_t column = 0; column < block->columns; column++)
        values[column] *= factor;
}

/* Turns a row's scores into weights, and brings its earlier sums to the same offset. */
static void extend_softmax(work *at, int64_t row)
{
    float *scores = wk_block_row(&at->weights, row);
    const float offset = fmaxf(at->offsets[row], wk_largest_score(scores, at->weights.stride));
    if (offset > at->offsets[row]) {
        const float factor = expf(at->offsets[row] - offset);
        scale_row(&at->sums[0], row, factor);
        at->totals[row] *= factor;
        at->offsets[row] = offset;
    }
    at->totals[row] += wk_exponentiate(scores, at->weights.stride, offset);
}

static void attend(const wk_attention_head *head, wk_span rows, work *at)
{
    wk_load_block(head, WK_QUERY, rows, &at->queries);
    wk_clear_block(&at->sums[0], rows.count, head->sizes.value_size);
    for (int64_t row = 0; row < rows.count; row++)
        at->offsets[row] = -INFINITY, at->totals[row] = 0;
    for (int64_t first = 0, end = keys_seen_by(head, rows); first < end; first += BLOCK) {
        const wk_span keys = block_at(first, end);
        load_panels(head, WK_KEY, keys, true, at, &at->turned_keys);
        wk_multiply_blocks(head, &at->queries, &at->turned_keys, false, &at->weights);
        wk_finish_scores(head, rows, keys, &at->weights);
        for (int64_t row = 0; row < rows.count; row++)
            extend_softmax(at, row);
        load_panels(head, WK_VALUE, keys, false, at, &at->plain);
        wk_multiply_blocks(head, &at->weights, &at->plain, true, &at->sums[0]);
    }
    for (int64_t row = 0; row < rows.count; row++) {
        scale_row(&at->sums[0], row, at->totals[row] == 0 ? 0 : 1 / at->totals[row]);
        if (wk_problem_has(head->problem, (wk_operand)WK_LOG_SUM_EXP)) {
            const wk_row to = wk_attention_row(head, WK_LOG_SUM_EXP, rows.first + row);
            ((float *)to.data)[to.first] = at->offsets[row] + logf(at->totals[row]);
        }
    }
    wk_store_block(head, WK_Y, rows, 1, &at->sums[0]);
}

static void load_queries(const wk_attention_head *head, wk_span rows, work *at)
{
    wk_load_block(head, WK_QUERY, rows, &at->queries);
    wk_load_block(head, WK_ATTENTION_DY, rows, &at->dy);
    wk_load_block(head, WK_GIVEN_Y, rows, &at->loaded);
    for (int64_t row = 0; row < rows.count; row++) {
        const float *y = wk_block_row(&at->loaded, row), *dy = wk_block_row(&at->dy, row);
        float parts[4] = {0};
        for (int64_t column = 0; column < at->dy.columns; column++)
            parts[column % 4] += y[column] * dy[column];
        at->terms[row] = (parts[0] + parts[1]) + (parts[2] + parts[3]);
        const wk_row offset = wk_attention_row(head, WK_GIVEN_LOG_SUM_EXP, rows.first + row);
        at->offsets[row] = ((const float *)offset.data)[offset.first];
    }
}

/* Leaves the keys in `loaded`. */
static void load_keys(const wk_attention_head *head, wk_span keys, work *at)
{
    load_panels(head, WK_VALUE, keys, true, at, &at->turned_values);
    load_panels(head, WK_KEY, keys, true, at, &at->turned_keys);
}

/* The softmax and the gradient of the scores, for the queries and the keys that are loaded. */
static void find_slopes(const wk_attention_head *head, wk_span rows, wk_span keys, work *at)
{
    wk_multiply_blocks(head, &at->queries, &at->turned_keys, false, &at->weights);
    wk_finish_scores(head, rows, keys, &at->weights);
    wk_multiply_blocks(head, &at->dy, &at->turned_values, false, &at->slopes);
    for (int64_t row = 0; row < rows.count; row++) {
        float *restrict weights = wk_block_row(&at->weights, row);
        float *restrict slopes = wk_block_row(&at->slopes, row);
        const float term = at->terms[row];
        (void)wk_exponentiate(weights, at->weights.stride, at->offsets[row]);
        for (int64_t key = 0; key < keys.count; key++)
            slopes[key] = weights[key] * (slopes[key] - term);
    }
}

static void find_query_gradient(const wk_attention_head *head, wk_span rows, work *at)
{
    load_queries(head, rows, at);
    wk_clear_block(&at->sums[0], rows.count, head->sizes.head_size);
    for (int64_t first = 0, end = keys_seen_by(head, rows); first < end; first += BLOCK) {
        const wk_span keys = block_at(first, end);
        load_keys(head, keys, at);
        wk_pack_panels(&at->loaded, false, &at->plain);
        find_slopes(head, rows, keys, at);
        wk_multiply_blocks(head, &at->slopes, &at->plain, true, &at->sums[0]);
    }
    wk_store_block(head, WK_DQUERY, rows, head->problem->alpha, &at->sums[0]);
}

static void add_over_queries(const wk_attention_head *head, const wk_block *factors, const wk_block *rows,
                             work *at, wk_block *sums)
{
    wk_transpose_block(factors, &at->loaded);
    wk_pack_panels(rows, false, &at->plain);
    wk_multiply_blocks(head, &at->loaded, &at->plain, true, sums);
}

static void find_key_gradients(const wk_attention_head *head, wk_span keys, work *at)
{
    const int64_t end = head->sizes.group * head->sizes.queries;
    load_keys(head, keys, at);
    wk_clear_block(&at->sums[0], keys.count, head->sizes.head_size);
    wk_clear_block(&at->sums[1], keys.count, head->sizes.value_size);
    for (int64_t first = head->problem->attention.causal ? keys.first * head->sizes.group : 0; first < end;
         first += BLOCK) {
        const wk_span rows = block_at(first, end);
        load_queries(head, rows, at);
        find_slopes(head, rows, keys, at);
        add_over_queries(head, &at->slopes, &at->queries, at, &at->sums[0]);
        add_over_queries(head, &at->weights, &at->dy, at, &at->sums[1]);
    }
    wk_store_block(head, WK_DKEY, keys, head->problem->alpha, &at->sums[0]);
    wk_store_block(head, WK_DVALUE, keys, 1, &at->sums[1]);
}

/* Under a causal mask the last queries and the first keys have the most work, so they come first. */
static void run_task(const void *context, int64_t task, void *scratch)
{
    wk_attention_head head = *(const wk_attention_head *)context;
    const int64_t tasks = tasks_of_head(head.problem), block = task % tasks - query_blocks(&head.sizes);
    const int64_t rows = head.sizes.group * head.sizes.queries;
    head.batch = task / tasks / head.sizes.key_heads;
    head.key_head = task / tasks % head.sizes.key_heads;
    if (block >= 0)
        find_key_gradients(&head, block_at(block * BLOCK, head.sizes.keys), scratch);
    else if (head.problem->op == WK_OP_ATTENTION)
        attend(&head, block_at((-1 - block) * BLOCK, rows), scratch);
    else
        find_query_gradient(&head, block_at((-1 - block) * BLOCK, rows), scratch);
}

static int64_t count_tasks(const wk_problem *problem)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    return sizes.batch * sizes.key_heads * tasks_of_head(problem);
}

static double count_products(const wk_problem *problem)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const double rows = (double)wk_round_up(sizes.group * sizes.queries, WK_MICRO_COLUMNS);
    return (double)(sizes.batch * sizes.key_heads) * rows * (double)sizes.keys *
           (sizes.head_size + sizes.value_size) * (problem->op == WK_OP_ATTENTION ? 1 : 3.5);
}

static int count_threads(const wk_problem *problem, const wk_device *device)
{
    return (int)fmin(1 + count_products(problem) / PRODUCTS_FOR_A_THREAD,
                     (double)wk_min(count_tasks(problem), device->info.processors));
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_config config = {
        .knob = {BLOCK, BLOCK, wk_attention_sizes_of(problem).head_size, [WK_SPLIT_K] = 1},
        .microseconds = 1 + count_products(problem) * product_microseconds / count_threads(problem, device)};
    wk_config_list_add(list, &config, pins);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    (void)config;
    attention_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (attention_state){*problem, wk_best_microkernels(), count_threads(problem, device)};
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "%s",
                   state->microkernels->instruction);
    return WK_OK;
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    const attention_state *state = prepared;
    const wk_attention_head head = {.problem = &state->problem,
                                    .buffers = buffers,
                                    .microkernels = state->microkernels,
                                    .sizes = wk_attention_sizes_of(&state->problem)};
    return wk_run_tasks(run_task, &head, count_tasks(&state->problem), state->threads, sizeof(work));
}

#define ATTENTION_FAMILY(family_name, family_op)                                               \
    {                                                                                          \
        .name = (family_name), .op = (family_op), .device_kind = WK_CPU, .supports = supports, \
        .candidates = candidates, .prepare = prepare, .run = run,                              \
    }

const wk_family wk_attention_cpu = ATTENTION_FAMILY("attention_cpu", WK_OP_ATTENTION);
const wk_family wk_attention_gradient_cpu =
    ATTENTION_FAMILY("attention_gradient_cpu", WK_OP_ATTENTION_GRADIENT);
