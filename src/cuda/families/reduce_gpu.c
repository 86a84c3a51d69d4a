/* Reductions: kernels/reduce.cu as a family. The tile is ROWS x TEAM x TURNS. It also gives a maximum with
 * its index as a second output, for pooling. */
#include "reduce.h"

#include "core/reduction.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/families/streaming.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/nest.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = WK_TILE_M, TEAM = WK_TILE_N, TURNS = WK_TILE_K };
enum { MOST_WIDTH = 8, MOST_LOADS = 16, MOST_SPLITS = 8192, LEAST_RAGGED_LOADS = 32, MERGING_TURNS = 8 };

typedef struct {
    reduce_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} reduce_pass;

typedef struct {
    const wk_family *family; /* first, for pool_gpu.c */
    reduce_pass passes[2];   /* the second has no kernel if it is not used */
} reduce_state;

/* How a pass reads its terms. */
typedef struct {
    wk_reduction_loops loops;
    int kind, access, access_bytes;
    int width, run; /* one of them is the access, and the other 1 */
    bool is_ragged, has_fixed_order;
    int64_t items, steps;
} reading;

static int kind_of(const wk_problem *problem)
{
    static const int kinds[] = {
        [WK_REDUCE_SUM] = REDUCE_SUM,       [WK_REDUCE_SUM_OF_MAGNITUDES] = REDUCE_MAGNITUDES,
        [WK_REDUCE_MIN] = REDUCE_MIN,       [WK_REDUCE_MAX] = REDUCE_MAX,
        [WK_REDUCE_ARGMAX] = REDUCE_LOCATE, [WK_REDUCE_MEAN] = REDUCE_MEAN};
    if (wk_problem_has(problem, WK_SECOND_OUTPUT))
        return problem->reduce.op == WK_REDUCE_MEAN ? REDUCE_MOMENTS : REDUCE_LOCATE;
    return kinds[problem->reduce.op];
}

/* With a fixed order a load brings one term of an output, as it must in some layouts. */
static reading reading_of(const wk_problem *problem)
{
    reading read = {.loops = wk_reduction_loops_of(problem), .kind = kind_of(problem), .width = 1, .run = 1};
    const wk_tensor *x = &problem->operand[WK_X];
    const wk_nest *kept = &read.loops.kept, *terms = &read.loops.terms;
    const int element_bytes = wk_dtype_bits(x->dtype) / 8,
              widest = (int)wk_max(x->alignment / element_bytes, 1);
    read.has_fixed_order = problem->batch_invariant && wk_total_rule_of(problem).kind <= WK_TOTAL_MOMENTS;
    if (read.loops.is_across)
        read.width = (int)wk_min(wk_nest_access(problem, WK_X, kept, terms), MOST_WIDTH);
    else if (!read.has_fixed_order) {
        read.run = wk_nest_access(problem, WK_X, terms, kept);
        read.is_ragged = read.run < widest && terms->count == 1 && terms->loop[0].stride[WK_X] == 1 &&
                         read.loops.term_count >= (int64_t)LEAST_RAGGED_LOADS * widest;
        read.run = read.is_ragged ? widest : read.run;
    }
    read.access = read.width * read.run;
    read.access_bytes = read.access * element_bytes;
    read.items = read.loops.outputs / read.width;
    read.steps = read.loops.term_count / read.run;
    return read;
}

/* The second pass reads totals, one for each output. Its order depends on the number of splits alone. */
static reading merging_of(reading read, int splits, int32_t tile[WK_SPLIT_K + 1])
{
    const int team = wk_power_of_two_over(wk_divide_up(splits, MERGING_TURNS), REDUCE_THREADS);
    tile[ROWS] = tile[WK_SPLIT_K] = 1;
    tile[TEAM] = team == 1 ? 1 : team <= 16 ? 16 : REDUCE_THREADS;
    tile[TURNS] = MERGING_TURNS;
    read.loops.is_across = true;
    read.is_ragged = false;
    read.access = read.width = read.run = 1;
    read.access_bytes = REDUCE_TOTAL_BYTES(read.kind);
    read.items = read.loops.outputs;
    read.steps = splits;
    return read;
}

static int64_t tiles_of(const reading *read, const int32_t *knob)
{
    return wk_divide_up(read->items, (int64_t)knob[ROWS] * (REDUCE_THREADS / knob[TEAM]));
}

static bool is_power_of_two_up_to(int value, int most)
{
    return value >= 1 && value <= most && (value & (value - 1)) == 0;
}

/* The loads, the totals and the rows' addresses must fit the registers of REDUCE_BLOCKS blocks. */
static bool is_legal(const reading *read, const int32_t *knob)
{
    if (!is_power_of_two_up_to(knob[ROWS], read->is_ragged ? 1 : 4) ||
        !is_power_of_two_up_to(knob[TEAM], REDUCE_THREADS) ||
        !is_power_of_two_up_to(knob[TURNS], MOST_LOADS) || knob[WK_SPLIT_K] < 1 ||
        knob[WK_SPLIT_K] > MOST_SPLITS)
        return false;
    const int totals = knob[ROWS] * read->width, loads = knob[ROWS] * knob[TURNS];
    const int64_t words =
        loads * wk_divide_up(read->access_bytes, 4) + totals * (read->kind >= REDUCE_LOCATE ? 3 : 1);
    return loads <= MOST_LOADS && (words <= 40 || read->has_fixed_order) &&
           totals * REDUCE_TOTAL_BYTES(read->kind) <= 128 &&
           tiles_of(read, knob) <= INT32_MAX / knob[WK_SPLIT_K] && read->items <= INT64_C(1) << 40;
}

static double pass_microseconds(const wk_device *device, const reading *read, const int32_t *knob,
                                double bytes)
{
    const bool is_wide = read->kind >= REDUCE_LOCATE;
    const double merge = is_wide ? 14 : 2, totals = knob[ROWS] * read->width;
    const double batches =
        (double)wk_divide_up(read->steps, (int64_t)knob[WK_SPLIT_K] * knob[TEAM] * knob[TURNS]);
    const double batch = knob[TURNS] * (8.0 * read->loops.terms.count +
                                        knob[ROWS] * (3 + read->access * (is_wide ? 4.5 : 1.5))) +
                         totals * merge;
    const wk_streaming work = {
        .bytes = bytes,
        .blocks = (double)(tiles_of(read, knob) * knob[WK_SPLIT_K]),
        .resident_blocks = REDUCE_BLOCKS,
        .threads = REDUCE_THREADS,
        .instructions = 30 + batches * batch + totals * (4 + merge * log2(knob[TEAM])) +
                        knob[ROWS] * 16.0 * read->loops.kept.count,
        .trips =
            batches + read->is_ragged +
            (knob[TEAM] * (read->loops.is_across ? REDUCE_THREADS / knob[TEAM] : 1) > 32 && knob[TEAM] > 1
                 ? 0.3
                 : 0),
    };
    return wk_streaming_microseconds(device, &work);
}

/* The threads that read adjacent memory either span the fastest loop, or pay for what they leave of it. */
static double waste_of(const reading *read, const int32_t *knob)
{
    const wk_loop *fastest = (read->loops.is_across ? &read->loops.kept : &read->loops.terms)->loop;
    const int lanes = read->loops.is_across ? REDUCE_THREADS / knob[TEAM] : knob[TEAM];
    return (int64_t)lanes * read->access >= fastest->length ? 1
                                                            : wk_streaming_waste(lanes * read->access_bytes);
}

static void propose(const wk_problem *problem, const wk_device *device, const reading *read, wk_config config,
                    const wk_config *pins, wk_config_list *list)
{
    const int splits = config.knob[WK_SPLIT_K];
    if (!is_legal(read, config.knob))
        return;
    const double bytes = wk_tensor_element_bytes(&problem->operand[WK_X]) * waste_of(read, config.knob) +
                         wk_tensor_element_bytes(&problem->operand[WK_Y]);
    config.microseconds = pass_microseconds(device, read, config.knob, bytes);
    if (splits > 1) {
        int32_t tile[WK_SPLIT_K + 1];
        const reading merging = merging_of(*read, splits, tile);
        if (tiles_of(&merging, tile) > INT32_MAX)
            return;
        config.workspace_bytes = read->loops.outputs * splits * REDUCE_TOTAL_BYTES(read->kind);
        config.microseconds += pass_microseconds(device, &merging, tile, 2 * (double)config.workspace_bytes);
    }
    wk_config_list_add(list, &config, pins);
}

/* No split, and those that make some whole waves of blocks. */
static void propose_splits(const wk_problem *problem, const wk_device *device, const reading *read,
                           wk_config config, const wk_config *pins, wk_config_list *list)
{
    static const int blocks_per_processor[] = {
        0, 1, REDUCE_BLOCKS, 2 * REDUCE_BLOCKS, 4 * REDUCE_BLOCKS, 8 * REDUCE_BLOCKS};
    config.knob[WK_SPLIT_K] = 1;
    if (!is_legal(read, config.knob))
        return;
    const int64_t batches = wk_divide_up(read->steps, (int64_t)config.knob[TEAM] * config.knob[TURNS]);
    for (int index = 0, before = 0; index < WK_COUNT(blocks_per_processor); index++) {
        const int64_t filling =
            (int64_t)blocks_per_processor[index] * device->info.processors / tiles_of(read, config.knob);
        config.knob[WK_SPLIT_K] =
            wk_pinned_or(pins, WK_SPLIT_K, wk_max(wk_min(wk_min(filling, batches), MOST_SPLITS), 1));
        if (config.knob[WK_SPLIT_K] > before)
            propose(problem, device, read, config, pins, list);
        before = config.knob[WK_SPLIT_K];
    }
}

/* The number of terms alone decides it. A team of 32 suits both ways of lying in a block. */
static void propose_fixed_order(const wk_problem *problem, const wk_device *device, const reading *read,
                                const wk_config *pins, wk_config_list *list)
{
    enum { FIXED_TURNS = 4, SPLIT_TERMS = 4096 };
    const int team = wk_power_of_two_over(wk_divide_up(read->steps, FIXED_TURNS), 32);
    const int turns = wk_power_of_two_over(read->steps, FIXED_TURNS);
    const int splits = (int)wk_max(wk_min(read->steps / SPLIT_TERMS, MOST_SPLITS), 1);
    for (int rows = 1; rows * read->width <= 4 || rows == 1; rows *= 2)
        propose(problem, device, read, (wk_config){.knob = {rows, team, turns, splits}}, pins, list);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const reading read = reading_of(problem);
    if (read.has_fixed_order) {
        propose_fixed_order(problem, device, &read, pins, list);
        return;
    }
    if (pins->knob[TEAM] != WK_UNPINNED) {
        propose_splits(problem, device, &read,
                       (wk_config){.knob = {pins->knob[ROWS], pins->knob[TEAM], pins->knob[TURNS]}}, pins,
                       list);
        return;
    }
    const int least_loads = read.access_bytes == 16 ? 2 : read.access_bytes == 8 ? 4 : 8;
    for (int team = 1; team <= wk_power_of_two_over(read.steps, REDUCE_THREADS); team *= 2)
        for (int loads = least_loads; loads <= MOST_LOADS; loads *= 2) {
            const int turns = wk_power_of_two_over(wk_divide_up(read.steps, team), loads);
            const int rows = loads == least_loads && (read.is_ragged || read.width > 4) ? 1 : loads / turns;
            propose_splits(
                problem, device, &read,
                (wk_config){.knob = {loads == least_loads ? (int)wk_min(rows, 4) : rows, team, turns}}, pins,
                list);
        }
}

static int access_of_output(const wk_problem *problem, const reading *read, wk_operand output)
{
    return wk_problem_has(problem, output)
               ? (int)wk_min(wk_nest_access(problem, output, &read->loops.kept, NULL), read->width)
               : 1;
}

static wk_kernel_spec spec_of(const wk_problem *problem, const reading *read, const int32_t *knob, int pass)
{
    const wk_total_rule rule = wk_total_rule_of(problem);
    const bool reads_x = pass != REDUCE_SECOND_PASS, stores = pass != REDUCE_FIRST_PASS;
    const nest_args longest = {.steps = wk_max(read->items, read->loops.terms.count > 1 ? read->steps : 0)};
    return (wk_kernel_spec){
        .name = "reduce",
        .defines = {{"KIND", read->kind},
                    {"LAST_OF_TIES", rule.last_of_ties},
                    {"LAST_OF_NANS", rule.last_of_nans},
                    {"PASS", pass},
                    {"IN_TYPE", reads_x ? (int)problem->operand[WK_X].dtype : WK_F32},
                    {"ACCESS", read->access},
                    {"ACROSS", read->loops.is_across},
                    {"RAGGED", read->is_ragged},
                    {"ROWS", knob[ROWS]},
                    {"TEAM", knob[TEAM]},
                    {"TURNS", knob[TURNS]},
                    {"KEPT_LOOPS", wk_compiled_loops(read->loops.kept.count)},
                    {"TERM_LOOPS", reads_x ? wk_compiled_loops(read->loops.terms.count) : 1},
                    {"IS_LONG", wk_nest_is_long(&longest)},
                    {"OUT_TYPE", stores ? (int)problem->operand[WK_Y].dtype : WK_F32},
                    {"OUT_ACCESS", stores ? access_of_output(problem, read, WK_Y) : 1},
                    {"SECOND_TYPE", stores ? (int)problem->operand[WK_SECOND_OUTPUT].dtype : 0},
                    {"SECOND_ACCESS", stores ? access_of_output(problem, read, WK_SECOND_OUTPUT) : 1}},
        .compute_capability = problem->compute_capability};
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const int splits = config->knob[WK_SPLIT_K];
    int32_t tile[WK_SPLIT_K + 1];
    const reading read = reading_of(problem), merging = merging_of(read, splits, tile);
    specs[0] = spec_of(problem, &read, config->knob, splits > 1 ? REDUCE_FIRST_PASS : REDUCE_ONLY_PASS);
    specs[1] = spec_of(problem, &merging, tile, REDUCE_SECOND_PASS);
    return splits > 1 ? 2 : 1;
}

static reduce_pass pass_of(const wk_problem *problem, const reading *read, const int32_t *knob, int splits)
{
    const int64_t *strides = read->loops.kept.loop[0].stride, terms = read->loops.term_count;
    const bool spans_warps = knob[TEAM] > (read->loops.is_across ? 1 : 32);
    return (reduce_pass){
        .args = {.kept = wk_nest_args(&read->loops.kept, read->width),
                 .terms = wk_nest_args(&read->loops.terms, read->run),
                 .output_strides = {strides[WK_Y], strides[WK_SECOND_OUTPUT]},
                 .term_count = terms,
                 .mean_divisor = (float)terms,
                 .variance_divisor = (float)wk_max(terms - problem->reduce.correction, 0),
                 .tiles = wk_divisor(tiles_of(read, knob)),
                 .splits = splits},
        .launch = {.blocks = (unsigned)(tiles_of(read, knob) * knob[WK_SPLIT_K]),
                   .threads = REDUCE_THREADS,
                   .shared_bytes = (unsigned)(spans_warps * knob[ROWS] * read->width * REDUCE_THREADS *
                                              REDUCE_TOTAL_BYTES(read->kind)),
                   .overlap = problem->compute_capability >= 90}};
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int splits = config->knob[WK_SPLIT_K];
    int32_t tile[WK_SPLIT_K + 1];
    const reading read = reading_of(problem), merging = merging_of(read, splits, tile);
    reduce_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (reduce_state){
        &wk_reduce_gpu,
        {pass_of(problem, &read, config->knob, splits), pass_of(problem, &merging, tile, splits)}};
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    for (int pass = specialise(problem, device, config, specs) - 1; pass >= 0; pass--)
        WK_TRY(wk_cuda_kernel_get(device, &specs[pass], &state->passes[pass].kernel));
    return WK_OK;
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const reduce_state *state = prepared;
    for (const reduce_pass *pass = state->passes; pass < state->passes + 2 && pass->kernel; pass++) {
        reduce_args args = pass->args;
        args.x = buffers->operand[WK_X];
        args.outputs[0] = buffers->operand[WK_Y];
        args.outputs[1] = buffers->operand[WK_SECOND_OUTPUT];
        args.partial_totals = buffers->workspace;
        WK_TRY(wk_cuda_launch(pass->kernel, &pass->launch, &args, stream));
    }
    return WK_OK;
}

const wk_family wk_reduce_gpu = {
    .name = "reduce_gpu",
    .op = WK_OP_REDUCE,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{0}},
    .supports = wk_streaming_supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
