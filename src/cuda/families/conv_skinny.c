/* Matrix products with few rows or few columns: kernels/conv_skinny.cu as a family.
 *
 * tile=MxNxK  K follows from the other two and the layout: it is the terms of one step.
 * wide        The operand that is streamed. The other has at most 8 lines in a tile. */
#include "conv_skinny.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { KNOB_WIDE = WK_FIRST_OWN_KNOB, KNOB_OVERLAP };
enum { WIDE_W, WIDE_X };
static const char *const operand_words[] = {"w", "x", NULL};
static const wk_knob knobs[] = {{.name = "wide", .words = operand_words, .orders_sums = true},
                                {.name = "overlap", .at_run_time = true},
                                {0}};

enum {
    FEW_LINES = 32, /* beyond which the family is taken only with a pinned tile */
    MOST_NARROW = 8,
    MOST_ACCESS = 8,
    MOST_SUMS = 32,
    MOST_LINE_LANES = 64,
    MOST_SPLITS = 256,
    MOST_COUNT = 1 << 30,
    EXACT_TERMS = 32768,
};

/* Fitted on an H200. */
static const double launch_microseconds = 1.3, overlap_saves_microseconds = 0.5;
static const double turn_microseconds = 0.55, end_microseconds = 0.2;
/* For each multiprocessor, in a microsecond. */
static const double memory_bytes = 34e3, cache_bytes = 45e3, instructions = 185e3;

typedef struct {
    conv_skinny_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder; /* without a kernel if it is not used */
    bool wide_is_x;
} skinny_state;

/* What follows from a configuration. */
typedef struct {
    skinny_operand wide, narrow;
    bool terms_adjoin;
    int access, narrow_access, thread_lines, thread_terms, term_lanes;
    int tile_wide, tile_narrow, resident;
    int64_t wide_tiles, narrow_tiles, slice_terms, blocks;
} layout;

static int64_t rows_of(const wk_problem *problem)
{
    return wk_tensor_elements(&problem->operand[WK_Y]) / problem->conv.k;
}

static skinny_operand operand_of(const wk_problem *problem, bool is_x)
{
    const wk_tensor *x = &problem->operand[WK_X];
    if (is_x)
        return (skinny_operand){NULL, wk_group_stride(problem, WK_X), wk_pixel_stride(x),
                                x->strides[WK_AXIS_CHANNEL], (int)rows_of(problem)};
    const wk_tensor w = wk_filter_as_given(problem);
    const int64_t filters = problem->conv.k / problem->conv.groups;
    return (skinny_operand){NULL, filters * w.strides[0] + problem->group_skew[WK_W], w.strides[0],
                            w.strides[WK_AXIS_CHANNEL], (int)filters};
}

/* The elements in one load, along the terms or along the lines. */
static int access_of(const wk_problem *problem, bool is_x, bool along_terms)
{
    const skinny_operand operand = operand_of(problem, is_x);
    const wk_tensor tensor = is_x ? problem->operand[WK_X] : wk_filter_as_given(problem);
    const wk_tensor matrix = {tensor.dtype,
                              3,
                              {0},
                              {along_terms ? operand.line_stride : operand.term_stride,
                               along_terms ? operand.term_stride : operand.line_stride,
                               problem->conv.groups > 1 ? operand.group_stride : 0},
                              tensor.alignment};
    return (int)wk_min(
        wk_channels_per_access(&matrix, along_terms ? wk_problem_terms(problem) : operand.lines),
        MOST_ACCESS);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    if (!wk_axis_is_pointwise(&conv->depth) || !wk_axis_is_pointwise(&conv->height) ||
        !wk_axis_is_pointwise(&conv->width) || wk_pixel_stride(x) < 0)
        return "needs a plain matrix product: a 1x1 filter at stride 1, and evenly spaced pixels";
    if (x->dtype == WK_S4 || wk_problem_has_zero_points(problem) || wk_needs_partial_sums(problem, 1))
        return "takes no s4 inputs, no zero points, and no groups that share a byte of y";
    if (wk_dtype_is_integer(x->dtype) && wk_problem_terms(problem) > EXACT_TERMS)
        return "needs at most 32768 terms in a sum of integers";
    if (wk_max(rows_of(problem), wk_max(conv->c, conv->k)) > MOST_COUNT)
        return "needs at most 2^30 pixels and channels";
    return problem->batch_invariant ? "sums in an order that depends on the batch" : NULL;
}

static bool is_power_of_two(int value)
{
    return value > 0 && (value & (value - 1)) == 0;
}

/* All that does not depend on the wide side of the tile, or on the split. */
static layout start_layout(const wk_problem *problem, bool wide_is_x, int tile_narrow)
{
    layout made = {.wide = operand_of(problem, wide_is_x),
                   .narrow = operand_of(problem, !wide_is_x),
                   .tile_narrow = tile_narrow};
    made.terms_adjoin = made.wide.term_stride == 1;
    made.access = access_of(problem, wide_is_x, made.terms_adjoin);
    if (!made.terms_adjoin)
        made.access = (int)wk_min(made.access, wk_max(MOST_SUMS / tile_narrow, 1));
    made.thread_lines = made.terms_adjoin ? SKINNY_LOADS : made.access;
    made.thread_terms = made.terms_adjoin ? made.access : SKINNY_LOADS;
    made.narrow_access = (int)wk_min(access_of(problem, !wide_is_x, true), made.thread_terms);
    made.resident = tile_narrow > 4 ? 1 : tile_narrow > 1 ? 2 : 3;
    return made;
}

/* False if the configuration is not legal. */
static bool finish_layout(const wk_problem *problem, const int32_t *knob, layout *made)
{
    made->tile_wide = knob[knob[KNOB_WIDE] == WIDE_X ? WK_TILE_M : WK_TILE_N];
    made->wide_tiles = wk_divide_up(made->wide.lines, made->tile_wide);
    made->narrow_tiles = wk_divide_up(made->narrow.lines, made->tile_narrow);
    const int line_lanes = made->tile_wide / made->thread_lines;
    if (!is_power_of_two(made->tile_wide) || !is_power_of_two(made->tile_narrow) ||
        made->tile_narrow > MOST_NARROW || line_lanes < 1 || line_lanes > MOST_LINE_LANES ||
        knob[WK_TILE_N] < 2 || knob[WK_SPLIT_K] > MOST_SPLITS)
        return false;
    made->term_lanes = SKINNY_THREADS / line_lanes;
    made->slice_terms = wk_round_up(wk_divide_up(wk_problem_terms(problem), knob[WK_SPLIT_K]),
                                    (int64_t)made->term_lanes * made->thread_terms);
    const int64_t tiles = made->wide_tiles * made->narrow_tiles * problem->conv.groups;
    made->blocks = wk_min(tiles, INT32_MAX) * knob[WK_SPLIT_K];
    return made->blocks < INT32_MAX;
}

static layout layout_of(const wk_problem *problem, const int32_t *knob)
{
    layout made = start_layout(problem, knob[KNOB_WIDE] == WIDE_X,
                               knob[knob[KNOB_WIDE] == WIDE_X ? WK_TILE_N : WK_TILE_M]);
    (void)finish_layout(problem, knob, &made); /* legal: the search made it */
    return made;
}

/* A soft maximum of the time to stream the operands, and that of the busiest multiprocessor's own work. */
static double microseconds_of(const wk_problem *problem, const wk_device_info *device, const layout *made)
{
    const double element_bytes = wk_dtype_bits(problem->operand[WK_X].dtype) / 8.0;
    int64_t blocks = wk_divide_up(made->blocks, device->processors);
    blocks += blocks > 1 && blocks < made->resident; /* where there is room to spare, they spread unevenly */
    const int64_t turns =
        wk_divide_up(made->slice_terms, (int64_t)SKINNY_STEPS * made->term_lanes * made->thread_terms);
    const double terms = (double)wk_min(made->slice_terms, wk_problem_terms(problem));
    const double sectors = made->terms_adjoin || made->wide.line_stride == 1 ? 1 : 32 / element_bytes;
    const double narrow_sectors = made->narrow.term_stride <= 1 ? 1 : 4;
    const double bytes = (double)blocks * terms * element_bytes *
                         (made->tile_wide * sectors + made->tile_narrow * narrow_sectors);
    const double for_step = made->thread_terms * (made->thread_lines * (made->tile_narrow + 1.0) +
                                                  made->tile_narrow * (1 + 4.0 / made->narrow_access)) +
                            4 * SKINNY_LOADS;
    const double issuing =
        (double)(blocks * SKINNY_THREADS) * ((double)turns * SKINNY_STEPS * for_step + 300) / instructions;
    const double waiting =
        (double)wk_divide_up(blocks, made->resident) * ((double)turns * turn_microseconds + end_microseconds);
    const double once =
        (double)(made->wide.lines + (int64_t)made->narrow.lines) * (double)problem->conv.c * element_bytes +
        wk_tensor_element_bytes(&problem->operand[WK_Y]);
    const double streaming = fmax(once / memory_bytes / device->processors, bytes / cache_bytes);
    return launch_microseconds + cbrt(pow(streaming, 3) + pow(issuing + waiting, 3));
}

static int32_t pinned_or(const wk_config *pins, int knob, int32_t proposal)
{
    return pins->knob[knob] == WK_UNPINNED ? proposal : pins->knob[knob];
}

/* Adds a tile without a split, and with its best one if that is faster. */
static void add_tile(const wk_problem *problem, const wk_device *device, wk_config config, layout made,
                     const wk_config *pins, wk_config_list *list)
{
    wk_config best = {.microseconds = INFINITY};
    for (int split = 1; split <= (pins->knob[WK_SPLIT_K] == WK_UNPINNED ? MOST_SPLITS : 1); split *= 2) {
        const int splits = config.knob[WK_SPLIT_K] = pinned_or(pins, WK_SPLIT_K, split);
        config.workspace_bytes = splits > 1 ? wk_partial_sums_bytes(problem, splits) : 0;
        if (!finish_layout(problem, config.knob, &made) || config.workspace_bytes < 0)
            break;
        config.knob[WK_TILE_K] = made.term_lanes * made.thread_terms;
        config.microseconds = microseconds_of(problem, &device->info, &made) -
                              config.knob[KNOB_OVERLAP] * overlap_saves_microseconds +
                              (splits > 1 ? wk_partial_sums_microseconds(problem, device, splits) : 0);
        if (split == 1)
            wk_config_list_add(list, &config, pins);
        if (config.microseconds < best.microseconds)
            best = config;
        if (made.slice_terms <= config.knob[WK_TILE_K])
            break;
    }
    if (best.knob[WK_SPLIT_K] > 1 && pins->knob[WK_SPLIT_K] == WK_UNPINNED)
        wk_config_list_add(list, &best, pins);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const bool can_overlap = problem->compute_capability >= 90,
               tile_is_pinned = pins->knob[WK_TILE_M] != WK_UNPINNED;
    for (int wide = WIDE_W; wide <= WIDE_X && pins->knob[KNOB_OVERLAP] <= can_overlap; wide++) {
        const int narrow_knob = wide == WIDE_X ? WK_TILE_N : WK_TILE_M,
                  wide_knob = WK_TILE_M + WK_TILE_N - narrow_knob;
        const int lines = operand_of(problem, wide != WIDE_X).lines;
        if (lines > FEW_LINES && !tile_is_pinned)
            continue;
        int narrow = wide == WIDE_X ? 2 : 1;
        while (narrow < wk_min(lines, MOST_NARROW))
            narrow *= 2;
        wk_config config = {
            .knob = {[KNOB_WIDE] = wide, [KNOB_OVERLAP] = pinned_or(pins, KNOB_OVERLAP, can_overlap)}};
        config.knob[narrow_knob] = pinned_or(pins, narrow_knob, narrow);
        const layout made = start_layout(problem, wide == WIDE_X, config.knob[narrow_knob]);
        for (int lanes = made.terms_adjoin ? 1 : 4; lanes <= MOST_LINE_LANES; lanes *= 2) {
            config.knob[wide_knob] = pinned_or(pins, wide_knob, lanes * made.thread_lines);
            add_tile(problem, device, config, made, pins, list);
            if (tile_is_pinned || config.knob[wide_knob] >= made.wide.lines)
                break;
        }
    }
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const int32_t *knob = config->knob;
    const layout made = layout_of(problem, knob);
    const wk_define defines[] = {
        {"TILE_M", knob[WK_TILE_M]},
        {"TILE_N", knob[WK_TILE_N]},
        {"WIDE_IS_X", knob[KNOB_WIDE] == WIDE_X},
        {"TERMS_ADJOIN", made.terms_adjoin},
        {"ACCESS", made.access},
        {"NARROW_ACCESS", made.narrow_access},
        {"BLOCKS", made.resident},
        {"SPLIT", knob[WK_SPLIT_K] > 1},
        {"GROUP_SKEWS", wk_epilogue_has_group_skews(problem)},
        {0},
    };
    specs[0] = wk_spec_with_epilogue("conv_skinny", problem, wk_pairs_are_aligned_in_groups(problem));
    wk_add_defines(&specs[0], defines);
    specs[1] = wk_partial_sums_spec(problem);
    return 1 + (knob[WK_SPLIT_K] > 1);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const layout made = layout_of(problem, knob);
    skinny_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (skinny_state){
        .args =
            {
                .wide = made.wide,
                .narrow = made.narrow,
                .narrow_tiles = wk_divisor(made.narrow_tiles),
                .wide_tiles = wk_divisor(made.wide_tiles),
                .groups = wk_divisor(problem->conv.groups),
                .slice_terms = (int)made.slice_terms,
                .conv = wk_conv_geometry_args(problem, &problem->operand[WK_W]),
                .skews = wk_group_skew_args(problem),
                .epilogue = wk_epilogue_args(problem),
            },
        .launch =
            {
                .blocks = made.blocks,
                .threads = SKINNY_THREADS,
                .shared_bytes = (unsigned)(4 * made.term_lanes * (made.tile_wide * made.tile_narrow + 1)),
                .overlap = knob[KNOB_OVERLAP] != 0,
            },
        .wide_is_x = knob[KNOB_WIDE] == WIDE_X,
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "%s",
                   wk_dtype_is_integer(problem->operand[WK_X].dtype) ? "IMAD" : "fma.f32");
    if (knob[WK_SPLIT_K] > 1)
        WK_TRY(
            wk_partial_sums_prepare(problem, device, knob[WK_SPLIT_K], state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const skinny_state *state = prepared;
    conv_skinny_args args = state->args;
    args.wide.data = buffers->operand[state->wide_is_x ? WK_X : WK_W];
    args.narrow.data = buffers->operand[state->wide_is_x ? WK_W : WK_X];
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return state->adder.kernel ? wk_partial_sums_add(&state->adder, buffers, stream) : WK_OK;
}

const wk_family wk_conv_skinny = {
    .name = "conv_skinny",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .takes_group_skews = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
