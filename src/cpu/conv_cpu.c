/* The families that run on the CPU's implicit GEMM: every forward convolution, blanks and weight gradients.
 *
 * tile=MxNxK  The most rows and columns of a task, and the terms of a block: each from 1 to 1024. The columns
 *             are rounded up to whole panels.
 * split_k     Cuts the sum into equal slices. One task takes them in turn, so they need no workspace. Nor do
 *             they add parallelism, which narrow tiles give for less, so only a pin asks for them.
 * vectors     The set of microkernels: the best that the processor has, unless pinned. */
#include "cpu/cpu.h"

#include "core/status.h"
#include "cpu/implicit_gemm.h"

#include <stdio.h>
#include <stdlib.h>

enum { KNOB_VECTORS = WK_FIRST_OWN_KNOB };
enum { BASELINE, AVX2, AVX512 };
static const char *const vector_names[] = {
    [BASELINE] = "baseline", [AVX2] = "avx2", [AVX512] = "avx512", NULL};
static const wk_knob knobs[] = {{.name = "vectors", .words = vector_names, .orders_sums = true},
                                {.name = NULL}};

/* A problem's proposals have one depth, so the model's choice, which follows the thread count, changes no
 * bits. Each term of a depthwise sum is a pixel away from the last, so fewer of them stay in the cache. */
enum { PROPOSED_DEPTH = 256, DEPTHWISE_DEPTH = 32, LARGEST_TILE = WK_MICRO_MAX_DEPTH };
enum { MOST_PANEL_BYTES = 256 << 10 }; /* half of a small second-level cache */

static const wk_microkernels *microkernels_of(int32_t vectors)
{
    if (vectors == AVX512)
        return wk_microkernels_avx512();
    return vectors == AVX2 ? wk_microkernels_avx2() : wk_microkernels_baseline();
}

static wk_implicit_gemm gemm_of(const wk_problem *problem)
{
    return problem->op == WK_OP_WEIGHT_GRADIENT ? wk_weight_gradient_gemm(problem) : wk_forward_gemm(problem);
}

/* ---- Choosing -------------------------------------------------------------------------------------- */

/* Rough costs on one core, in nanoseconds. */
static const double vector_product_ns = 0.18, depthwise_factor = 1.7;
static const double packing_ns = 0.25, reading_ns = 0.08, output_ns = 0.1; /* for each element */
static const double row_ns = 4, block_ns = 300, thread_ns = 4000;

static double tile_nanoseconds(const wk_implicit_gemm *gemm)
{
    const wk_blocking *blocking = &gemm->blocking;
    const int64_t tile_columns = wk_min(blocking->columns, gemm->stretch);
    const int64_t group_columns = wk_min(tile_columns, gemm->group_columns);
    const double groups = (double)wk_divide_up(tile_columns, group_columns);
    const double rows = (double)wk_round_up(blocking->rows, WK_MICRO_ROWS), terms = (double)gemm->terms;
    const double vectors = (double)wk_divide_up(group_columns, gemm->microkernels->lanes);
    const double blocks = (double)wk_divide_up(gemm->terms, blocking->depth);

    const double right = terms * (double)group_columns * (gemm->has_panels ? reading_ns : packing_ns);
    const double left = rows * terms * (gemm->reads_in_place ? reading_ns : packing_ns);
    const double products =
        rows * vectors * terms * vector_product_ns * (gemm->depthwise ? depthwise_factor : 1);
    return groups * (right + left + products + blocks * (block_ns + rows * row_ns)) + block_ns +
           rows * (row_ns + (double)tile_columns * output_ns);
}

static int64_t longest_exact_depth(const wk_problem *problem)
{
    const bool reaches_255 = problem->operand[WK_X].dtype == WK_U8 || problem->operand[WK_W].dtype == WK_U8 ||
                             wk_problem_has_zero_points(problem);
    return reaches_255 ? WK_MICRO_MAX_UNSIGNED_DEPTH : WK_MICRO_MAX_DEPTH;
}

/* The least multiple of `granule` that cuts `total` into no more pieces than `most` does. */
static int64_t even_share(int64_t total, int64_t most, int64_t granule)
{
    return wk_round_up(wk_divide_up(total, wk_divide_up(total, most)), granule);
}

/* Fits a configuration to the problem, and gives the modelled time. */
static double choose_blocking(const wk_device *device, const wk_config *config, wk_implicit_gemm *gemm)
{
    const int32_t *knob = config->knob;
    gemm->microkernels = microkernels_of(knob[KNOB_VECTORS]);
    gemm->blocking = (wk_blocking){
        .rows = wk_min(even_share(gemm->rows, knob[WK_TILE_M], WK_MICRO_ROWS), knob[WK_TILE_M]),
        .columns = even_share(gemm->stretch, knob[WK_TILE_N], WK_MICRO_COLUMNS),
        .depth = wk_min(wk_min(knob[WK_TILE_K], wk_max(gemm->terms, 1)), longest_exact_depth(&gemm->problem)),
        .slices = knob[WK_SPLIT_K],
        .threads = 1};

    /* Add threads for as long as each saves more than it costs. They start late and run unevenly, so a part
     * of a tile is spent waiting for the last. */
    const int64_t tiles = wk_count_tiles(gemm);
    const double tile_ns = tile_nanoseconds(gemm);
    double best = (double)tiles * tile_ns;
    for (int threads = 2; threads <= device->info.processors && threads <= tiles; threads++) {
        const double time =
            ((double)wk_divide_up(tiles, threads) + 0.1) * tile_ns + (threads - 1) * thread_ns;
        if (time < best) {
            best = time;
            gemm->blocking.threads = threads;
        }
    }
    return best / 1000;
}

static bool is_legal(const wk_implicit_gemm *gemm, const wk_config *config)
{
    for (int knob = WK_TILE_M; knob <= WK_TILE_K; knob++)
        if (config->knob[knob] < 1 || config->knob[knob] > LARGEST_TILE)
            return false;
    const int32_t slices = config->knob[WK_SPLIT_K];
    return slices >= 1 && slices <= wk_max(gemm->terms, 1) && microkernels_of(config->knob[KNOB_VECTORS]);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    return problem->expression[0]
               ? "the CPU has no compiler for an expression; use a built-in activation or a GPU"
               : NULL;
}

static int32_t best_vectors(void)
{
    int32_t vectors = AVX512;
    while (!microkernels_of(vectors))
        vectors--;
    return vectors;
}

/* Each side of the tile doubles until it covers the problem, or the panels fill their share of the cache. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    wk_implicit_gemm gemm = gemm_of(problem);
    const int64_t depth = gemm.depthwise ? DEPTHWISE_DEPTH : PROPOSED_DEPTH;
    const int64_t most_columns = wk_min(LARGEST_TILE, MOST_PANEL_BYTES / (int64_t)sizeof(float) / depth);
    wk_config config = {0};
    config.knob[WK_TILE_K] = wk_pinned_or(pins, WK_TILE_K, depth);
    config.knob[WK_SPLIT_K] = wk_pinned_or(pins, WK_SPLIT_K, 1);
    config.knob[KNOB_VECTORS] = wk_pinned_or(pins, KNOB_VECTORS, best_vectors());
    for (int32_t rows = 24; rows <= LARGEST_TILE; rows *= 2) {
        for (int32_t columns = WK_MICRO_COLUMNS; columns <= most_columns; columns *= 2) {
            config.knob[WK_TILE_M] = wk_pinned_or(pins, WK_TILE_M, rows);
            config.knob[WK_TILE_N] = wk_pinned_or(pins, WK_TILE_N, columns);
            if (!is_legal(&gemm, &config))
                return;
            config.microseconds = choose_blocking(device, &config, &gemm);
            wk_config_list_add(list, &config, pins);
            if (pins->knob[WK_TILE_N] != WK_UNPINNED || columns >= gemm.stretch)
                break;
        }
        if (pins->knob[WK_TILE_M] != WK_UNPINNED || rows >= gemm.rows)
            break;
    }
}

/* ---- Running --------------------------------------------------------------------------------------- */

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    wk_implicit_gemm *gemm = prepared->state = malloc(sizeof *gemm);
    if (!gemm)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes for a plan", sizeof *gemm);
    *gemm = gemm_of(problem);
    choose_blocking(device, config, gemm);
    snprintf(prepared->instruction, sizeof prepared->instruction, "%s", gemm->microkernels->instruction);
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

const wk_family wk_weight_gradient_cpu = {
    .name = "weight_gradient_cpu",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CPU,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .prepare = prepare,
    .run = run,
};
