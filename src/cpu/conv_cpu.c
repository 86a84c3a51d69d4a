/* The family that runs every forward convolution on the CPU, and two that are made of it.
 *
 * tile=MxNxK  A task's pixels and channels, and the terms that it packs at a time: each from 1 to 1024.
 * split_k     Cuts the sum into equal slices. One task takes them in turn, so they need no workspace. Nor do
 *             they add parallelism, which narrow tiles give for less, so only a pin asks for them.
 * vectors     The set of microkernels: the best that the processor has, unless pinned. */
#include "cpu/cpu.h"

#include "core/arithmetic.h"
#include "core/parts.h"
#include "core/status.h"
#include "cpu/implicit_gemm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KNOB_VECTORS = WK_FIRST_OWN_KNOB };
enum { BASELINE, AVX2 };
static const char *const vector_names[] = {[BASELINE] = "baseline", [AVX2] = "avx2", NULL};
static const wk_knob knobs[] = {{.name = "vectors", .words = vector_names, .orders_sums = true},
                                {.name = NULL}};

/* Every proposal has this depth, so the model's choice, which follows the thread count, changes no bits. */
enum { PROPOSED_DEPTH = 256, LARGEST_TILE = WK_MICRO_MAX_DEPTH };

static const wk_microkernels *microkernels_of(int32_t vectors)
{
    return vectors == AVX2 ? wk_microkernels_avx2() : wk_microkernels_baseline();
}

/* ---- Choosing -------------------------------------------------------------------------------------- */

/* Rough costs on one core, in nanoseconds. */
static const double multiply_add_ns[] = {[BASELINE] = 0.08, [AVX2] = 0.022};
static const double input_ns = 0.1, weight_ns = 0.5, output_ns = 0.3, row_ns = 8, thread_ns = 40000;

static double tile_nanoseconds(const wk_problem *problem, const wk_blocking *blocking, int32_t vectors)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int64_t group_columns = wk_min(blocking->columns, conv->k / conv->groups);
    const double groups = (double)wk_divide_up(blocking->columns, group_columns);
    const double rows = (double)wk_round_up(blocking->rows, WK_MICRO_ROWS);
    const double columns = (double)wk_round_up(group_columns, WK_MICRO_COLUMNS);
    const double terms = problem->op == WK_OP_BLANKS ? 0 : (double)wk_problem_terms(problem);
    const double pieces = terms / (double)wk_min(blocking->depth, conv->c / conv->groups);

    const double packing =
        terms * (rows * input_ns + columns * weight_ns) + pieces * (rows + columns) * row_ns;
    const double multiplying = rows * columns * terms * multiply_add_ns[vectors];
    return groups * (packing + multiplying) + rows * (2 * row_ns + (double)blocking->columns * output_ns);
}

static int64_t longest_exact_depth(const wk_problem *problem)
{
    const bool reaches_255 = problem->operand[WK_X].dtype == WK_U8 || problem->operand[WK_W].dtype == WK_U8 ||
                             wk_problem_has_zero_points(problem);
    return reaches_255 ? WK_MICRO_MAX_UNSIGNED_DEPTH : WK_MICRO_MAX_DEPTH;
}

/* Fits a configuration to the problem, and gives the modelled time. */
static double choose_blocking(const wk_problem *problem, const wk_device *device, const wk_config *config,
                              wk_blocking *blocking)
{
    const int64_t pixels = wk_output_pixels(&problem->conv), terms = wk_problem_terms(problem);
    const int64_t columns_per_byte = problem->operand[WK_Y].dtype == WK_S4 ? 2 : 1;
    *blocking = (wk_blocking){
        .rows = wk_min(config->knob[WK_TILE_M], pixels),
        .columns = wk_round_up(wk_min(config->knob[WK_TILE_N], problem->conv.k), columns_per_byte),
        .depth = wk_min(wk_min(config->knob[WK_TILE_K], terms), longest_exact_depth(problem)),
        .slices = config->knob[WK_SPLIT_K],
        .threads = 1};

    /* Start threads for as long as each saves more than it costs. */
    const int64_t tiles = wk_count_tiles(problem, blocking);
    const double tile_ns = tile_nanoseconds(problem, blocking, config->knob[KNOB_VECTORS]);
    double best = (double)tiles * tile_ns;
    for (int threads = 2; threads <= device->info.processors && threads <= tiles; threads++) {
        const double time = (double)wk_divide_up(tiles, threads) * tile_ns + (threads - 1) * thread_ns;
        if (time < best) {
            best = time;
            blocking->threads = threads;
        }
    }
    return best / 1000;
}

static int32_t pinned_or(const wk_config *pins, int knob, int32_t proposal)
{
    return pins->knob[knob] == WK_UNPINNED ? proposal : pins->knob[knob];
}

static bool is_legal(const wk_problem *problem, const wk_config *config)
{
    for (int knob = WK_TILE_M; knob <= WK_TILE_K; knob++)
        if (config->knob[knob] < 1 || config->knob[knob] > LARGEST_TILE)
            return false;
    const int32_t slices = config->knob[WK_SPLIT_K];
    return slices >= 1 && slices <= wk_problem_terms(problem) && microkernels_of(config->knob[KNOB_VECTORS]);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    return problem->expression[0]
               ? "the CPU has no compiler for an expression; use a built-in activation or a GPU"
               : NULL;
}

/* Each side of the tile doubles until it covers the problem. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    wk_config config = {.family = &wk_conv_cpu};
    config.knob[WK_TILE_K] = pinned_or(pins, WK_TILE_K, PROPOSED_DEPTH);
    config.knob[WK_SPLIT_K] = pinned_or(pins, WK_SPLIT_K, 1);
    config.knob[KNOB_VECTORS] = pinned_or(pins, KNOB_VECTORS, wk_microkernels_avx2() ? AVX2 : BASELINE);
    for (int32_t rows = 48; rows <= 384; rows *= 2) {
        for (int32_t columns = 32; columns <= 256; columns *= 2) {
            config.knob[WK_TILE_M] = pinned_or(pins, WK_TILE_M, rows);
            config.knob[WK_TILE_N] = pinned_or(pins, WK_TILE_N, columns);
            if (!is_legal(problem, &config))
                return;
            wk_blocking blocking;
            config.microseconds = choose_blocking(problem, device, &config, &blocking);
            wk_config_list_add(list, &config, pins);
            if (pins->knob[WK_TILE_N] != WK_UNPINNED || columns >= problem->conv.k)
                break;
        }
        if (pins->knob[WK_TILE_M] != WK_UNPINNED || rows >= wk_output_pixels(&problem->conv))
            break;
    }
}

/* ---- Running --------------------------------------------------------------------------------------- */

static void set_up(wk_implicit_gemm *gemm, const wk_problem *problem, const wk_device *device,
                   const wk_config *config, wk_prepared *prepared)
{
    gemm->problem = *problem;
    gemm->problem.operand[WK_W] = wk_filter_as_given(problem);
    gemm->microkernels = microkernels_of(config->knob[KNOB_VECTORS]);
    choose_blocking(problem, device, config, &gemm->blocking);
    snprintf(prepared->instruction, sizeof prepared->instruction, "%s", gemm->microkernels->instruction);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    wk_implicit_gemm *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a plan", sizeof *state);
    set_up(state, problem, device, config, prepared);
    return WK_OK;
}

static wk_status run(const void *state, const wk_buffers *buffers, wk_stream stream)
{
    (void)stream;
    return wk_implicit_gemm_run(state, buffers);
}

const wk_family wk_conv_cpu = {
    .name = "conv_cpu",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CPU,
    .takes_group_skews = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .prepare = prepare,
    .run = run,
};

const wk_family wk_blanks_cpu = {
    .name = "blanks_cpu",
    .op = WK_OP_BLANKS,
    .device_kind = WK_CPU,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .prepare = prepare,
    .run = run,
};

/* ---- The weight gradient --------------------------------------------------------------------------- */

typedef struct {
    wk_implicit_gemm gemm;
    wk_part forward;
} gradient_state;

static void gradient_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                                wk_config_list *list)
{
    const wk_part forward = wk_weight_gradient_as_forward(problem);
    candidates(&forward.problem, device, pins, list);
}

static wk_status prepare_gradient(const wk_problem *problem, wk_device *device, const wk_config *config,
                                  wk_prepared *prepared)
{
    gradient_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a plan", sizeof *state);
    state->forward = wk_weight_gradient_as_forward(problem);
    set_up(&state->gemm, &state->forward.problem, device, config, prepared);
    return WK_OK;
}

static wk_status run_gradient(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const gradient_state *state = prepared;
    const wk_buffers views = wk_part_buffers(&state->forward, buffers, 0);
    return run(&state->gemm, &views, stream);
}

const wk_family wk_weight_gradient_cpu = {
    .name = "weight_gradient_cpu",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CPU,
    .knobs = knobs,
    .supports = supports,
    .candidates = gradient_candidates,
    .prepare = prepare_gradient,
    .run = run_gradient,
};
