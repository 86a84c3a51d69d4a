/* Reductions: kernels/reduce.cu as a family. The tile is ROWS x TEAM x TURNS. It also gives a maximum with
 * its index as a second output, for pooling. */
#include "core/status.h"
#include "cuda/families/reduce_search.h"
#include "cuda/families/streaming.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/nest.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    reduce_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} reduce_pass;

typedef struct {
    const wk_family *family; /* first, for pool_gpu.c */
    reduce_pass passes[2];   /* the second has no kernel if it is not used */
} reduce_state;

static int access_of_output(const wk_problem *problem, const wk_reading *read, wk_operand output)
{
    return wk_problem_has(problem, output)
               ? (int)wk_min(wk_nest_access(problem, output, &read->loops.kept, NULL), read->width)
               : 1;
}

static wk_kernel_spec spec_of(const wk_problem *problem, const wk_reading *read, const int32_t *knob,
                              int pass)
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
                    {"STAGED", read->is_staged},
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
    const wk_reading read = wk_reading_of(problem), merging = wk_merging_of(read, splits, tile);
    specs[0] = spec_of(problem, &read, config->knob, splits > 1 ? REDUCE_FIRST_PASS : REDUCE_ONLY_PASS);
    specs[1] = spec_of(problem, &merging, tile, REDUCE_SECOND_PASS);
    return splits > 1 ? 2 : 1;
}

static reduce_pass pass_of(const wk_problem *problem, const wk_reading *read, const int32_t *knob, int splits)
{
    const int64_t *strides = read->loops.kept.loop[0].stride, terms = read->loops.term_count;
    const int for_totals = wk_reduce_spans_warps(read, knob) * knob[ROWS] * read->width * REDUCE_THREADS *
                           REDUCE_TOTAL_BYTES(read->kind);
    const int64_t for_rows =
        read->is_staged ? wk_staged_bytes(read, knob) + INT64_C(4) * knob[TEAM] * knob[TURNS] : 0;
    return (reduce_pass){.args = {.kept = wk_nest_args(&read->loops.kept, read->width),
                                  .terms = wk_nest_args(&read->loops.terms, read->run),
                                  .output_strides = {strides[WK_Y], strides[WK_SECOND_OUTPUT]},
                                  .term_count = terms,
                                  .mean_divisor = (float)terms,
                                  .variance_divisor = (float)wk_max(terms - problem->reduce.correction, 0),
                                  .tiles = wk_divisor(wk_reduce_tiles(read, knob)),
                                  .splits = splits},
                         .launch = {.blocks = wk_reduce_tiles(read, knob) * knob[WK_SPLIT_K],
                                    .threads = REDUCE_THREADS,
                                    .shared_bytes = (unsigned)(for_rows + for_totals),
                                    .overlap = problem->compute_capability >= 90}};
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int splits = config->knob[WK_SPLIT_K];
    int32_t tile[WK_SPLIT_K + 1];
    const wk_reading read = wk_reading_of(problem), merging = wk_merging_of(read, splits, tile);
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
    .candidates = wk_reduce_candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
