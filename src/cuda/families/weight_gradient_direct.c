/* The weight gradient of depthwise layers and small groups: kernels/weight_gradient_direct.cu as a family.
 * Tile M is a thread's rows of taps, tile N a block's filters, and tile K the pixels of a strip. */
#include "weight_gradient_direct.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/fitted.h"
#include "cuda/families/mma_tier.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TAP_ROWS = WK_TILE_M,
    COLUMNS = WK_TILE_K,
    TAP_COLUMNS = WK_FIRST_OWN_KNOB,
    VECTOR,
    WIDE_ROWS,
    OVERLAP
};
static const wk_knob knobs[] = {{.name = "tap_columns"},
                                {.name = "vector"},
                                {.name = "wide_rows"},
                                {.name = "overlap", .at_run_time = true},
                                {0}};

enum {
    THREADS = DIRECT_GRADIENT_THREADS,
    MOST_GROUP = 16,
    MOST_SUMS = 62, /* the workers' sums then fit the shared memory of every GPU */
    MOST_SPAN = 64,
    MOST_SIDE = 1 << 28,
    LANE_REGISTERS = 2048,
    OTHER_REGISTERS = 48,
};

/* Fitted on an H100. */
FITTED struct {
    double launch, trip;           /* microseconds; the second to memory and back */
    double strip, load, wide_load; /* instructions: to find a strip, and for each vector that it loads */
    double issue_rate;             /* instructions of a multiprocessor in a cycle */
    double line, worker;           /* cycles: of the L1 cache, and to add a worker's sum */
    double memory_share;           /* of the chip's rate */
} wk_direct_gradient_model = {
    .launch = 4.7,
    .trip = 0.253,
    .strip = 44.1,
    .load = 2.84,
    .wide_load = 0.0734,
    .issue_rate = 2.51,
    .line = 0.398,
    .worker = 4.17,
    .memory_share = 0.589,
};
#define MODEL wk_direct_gradient_model

typedef struct {
    weight_gradient_direct_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder;
} gradient_state;

typedef struct {
    int sums, span, lanes, sharers, blocks; /* the last on a multiprocessor */
    int64_t channel_tiles, row_parts, column_parts, parts, strips;
} gradient_layout;

static int64_t element_bytes(const wk_problem *problem)
{
    return wk_dtype_bits(problem->operand[WK_X].dtype) / 8;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    if (problem->compute_capability < 75)
        return "needs compute capability 7.5 or later";
    if (conv->c / conv->groups > MOST_GROUP)
        return "needs at most 16 input channels in a group";
    int64_t side = 0;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        side = wk_max(side, along->in + along->pad_before + along->pad_after + MOST_SUMS * along->dilation);
    }
    if (side > MOST_SIDE || wk_tensor_elements(dy) / conv->k > INT32_MAX / 4 ||
        wk_tensor_elements(&problem->operand[WK_Y]) > MOST_SIDE ||
        wk_max(x->strides[WK_AXIS_WIDTH], dy->strides[WK_AXIS_WIDTH]) > MOST_SIDE)
        return "needs under 2^29 pixels in dy, and at most 2^28 weights, pixels along an axis and elements "
               "in a pixel";
    return NULL;
}

static int widest_vector(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    if (conv->c != conv->groups || conv->k != conv->groups)
        return 1;
    return (int)wk_min(wk_channels_per_access(&problem->operand[WK_X], conv->c),
                       wk_channels_per_access(&problem->operand[WK_W], conv->k));
}

static bool has_adjacent_pixels(const wk_problem *problem)
{
    return problem->operand[WK_X].strides[WK_AXIS_WIDTH] == 1 &&
           problem->operand[WK_W].strides[WK_AXIS_WIDTH] == 1;
}

/* False if the knobs, which may hold any pinned value, are illegal. It leaves split_k aside. */
static bool lay_out(const wk_problem *problem, const int32_t *knob, gradient_layout *layout)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int vector = knob[VECTOR];
    if (wk_min(wk_min(knob[TAP_ROWS], knob[TAP_COLUMNS]), wk_min(knob[COLUMNS], vector)) < 1 ||
        wk_max(wk_max(knob[TAP_ROWS], knob[TAP_COLUMNS]), knob[COLUMNS]) > MOST_SUMS ||
        widest_vector(problem) % vector != 0 || knob[WK_TILE_N] < vector || knob[WK_TILE_N] % vector != 0 ||
        knob[WK_TILE_N] / vector > THREADS || knob[OVERLAP] > (problem->compute_capability >= 90) ||
        knob[WIDE_ROWS] > (has_adjacent_pixels(problem) && vector == 1))
        return false;
    const int64_t span =
        (knob[COLUMNS] - 1) * conv->width.stride + (knob[TAP_COLUMNS] - 1) * conv->width.dilation + 1;
    const int sums = knob[TAP_ROWS] * knob[TAP_COLUMNS] * vector;
    const int64_t registers = OTHER_REGISTERS + sums + (span + knob[COLUMNS]) * vector;
    *layout = (gradient_layout){
        .sums = sums,
        .span = (int)wk_min(span, MOST_SPAN),
        .lanes = knob[WK_TILE_N] / vector,
        .sharers = 1,
        .blocks = (int)wk_min(LANE_REGISTERS / (THREADS / 32) / wk_round_up(registers, 8), 4),
        .channel_tiles = wk_divide_up(conv->k, knob[WK_TILE_N]),
        .row_parts = wk_divide_up(conv->height.filter, knob[TAP_ROWS]),
        .column_parts = wk_divide_up(conv->width.filter, knob[TAP_COLUMNS]),
        .strips = conv->n * conv->depth.out * conv->height.out * wk_divide_up(conv->width.out, knob[COLUMNS]),
    };
    while (layout->sharers < 32 && 2 * layout->sharers * sums * layout->lanes <= THREADS)
        layout->sharers *= 2;
    layout->parts = layout->channel_tiles * (conv->c / conv->groups) * conv->depth.filter *
                    layout->row_parts * layout->column_parts;
    return sums <= MOST_SUMS && span <= MOST_SPAN && layout->blocks > 0;
}

/* Of the lines that a warp's load touches. */
static double lines_of(const wk_tensor *tensor, const gradient_layout *layout, double strip_step)
{
    const double bytes = wk_dtype_bits(tensor->dtype) / 8.0, lanes = fmin(layout->lanes, 32);
    return fmin(32, ceil(lanes * fmin((double)tensor->strides[WK_AXIS_CHANNEL] * bytes / 128, 1)) *
                        ceil(32 / lanes *
                             fmin(strip_step * (double)tensor->strides[WK_AXIS_WIDTH] * bytes / 128, 1)));
}

/* From the instructions, the L1 cache and memory. */
static double microseconds(const wk_problem *problem, const wk_device *device, const int32_t *knob,
                           const gradient_layout *layout)
{
    static const double cycle = 0.00057;
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    const int workers = THREADS / layout->lanes;
    const double inputs = (double)layout->span * knob[TAP_ROWS], columns = knob[COLUMNS];
    const double x_lines = lines_of(x, layout, columns * (double)problem->conv.width.stride);
    const double dy_lines = lines_of(dy, layout, columns), chunk = 16.0 / (double)element_bytes(problem);
    /* A warp that has the end of a row loads by elements too. */
    const double wide = knob[WIDE_ROWS],
                 narrow = knob[WIDE_ROWS] ? fmin(2 * 32 * columns / (double)problem->conv.width.out, 1) : 1;
    const double instructions =
        MODEL.strip + (wide + narrow) * layout->sums * columns +
        (inputs + columns) * (narrow * (MODEL.load + knob[VECTOR]) + wide * MODEL.wide_load);
    const double lines = (knob[WIDE_ROWS] ? (inputs / chunk + knob[TAP_ROWS]) * x_lines +
                                                (columns / chunk + 1) * dy_lines + narrow * (inputs + columns)
                                          : inputs * x_lines + columns * dy_lines);
    const double turns = ceil((double)layout->strips / knob[WK_SPLIT_K] / workers);
    const double blocks = ceil((double)layout->parts * knob[WK_SPLIT_K] / device->info.processors);
    const double working =
        blocks * turns * (THREADS / 32.0) * fmax(instructions / MODEL.issue_rate, lines * MODEL.line) * cycle;
    const double waiting = ceil(blocks / layout->blocks) * (turns * MODEL.trip * (wide + narrow) +
                                                            MODEL.worker * workers / layout->sharers * cycle);
    const double moving =
        (wk_tensor_element_bytes(x) + wk_tensor_element_bytes(dy)) /
        (MODEL.memory_share * wk_chip_rates_of(&device->info).memory_bytes * device->info.processors) * cycle;
    return MODEL.launch + sqrt(working * working + waiting * waiting + moving * moving);
}

/* With as many slices as fill the GPU once. */
static void add_if_new(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config config, wk_config_list *list, int first)
{
    gradient_layout layout;
    if (!lay_out(problem, config.knob, &layout))
        return;
    const int64_t room = (int64_t)device->info.processors * layout.blocks / layout.parts;
    const int splits = config.knob[WK_SPLIT_K] =
        wk_pinned_or(pins, WK_SPLIT_K, wk_max(wk_min(room, layout.strips / (THREADS / layout.lanes)), 1));
    for (int index = first; index < list->count; index++)
        if (wk_config_meets(&list->items[index], &config))
            return;
    if (splits < 1 || splits > layout.strips || splits > INT32_MAX / layout.parts)
        return;
    const wk_problem result = wk_gradient_as_rows(problem);
    config.workspace_bytes = wk_partial_sums_bytes(&result, splits);
    config.microseconds = microseconds(problem, device, config.knob, &layout) +
                          wk_partial_sums_microseconds(&result, device, splits);
    wk_config_list_add(list, &config, pins);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_conv_axis *width = &problem->conv.width;
    const bool channels_adjoin = problem->operand[WK_W].strides[WK_AXIS_CHANNEL] == 1;
    const int first = list->count;
    for (int choice = 0; choice < 3 * 2 * (2 + has_adjacent_pixels(problem)); choice++) {
        wk_config config = {.knob[OVERLAP] = wk_pinned_or(pins, OVERLAP, problem->compute_capability >= 90)};
        int32_t *knob = config.knob;
        const int64_t vector = wk_max(knob[VECTOR] = wk_pinned_or(pins, VECTOR, 1 << choice % 3), 1);
        knob[WIDE_ROWS] = wk_pinned_or(pins, WIDE_ROWS, has_adjacent_pixels(problem) && choice / 3 % 2);
        const int64_t most_lanes = channels_adjoin ? 32 << choice / 3 % 2 : 1;
        knob[WK_TILE_N] = wk_pinned_or(
            pins, WK_TILE_N, vector * wk_even_part(wk_divide_up(problem->conv.k, vector), most_lanes));
        knob[COLUMNS] = wk_pinned_or(
            pins, COLUMNS, wk_even_part(width->out, wk_min(4 << choice / 6, MOST_SPAN / 2 / width->stride)));
        knob[TAP_COLUMNS] = wk_pinned_or(
            pins, TAP_COLUMNS,
            wk_even_part(width->filter, wk_min(MOST_SUMS / vector, MOST_SPAN / 2 / width->dilation)));
        knob[TAP_ROWS] = wk_pinned_or(
            pins, TAP_ROWS,
            wk_even_part(problem->conv.height.filter, MOST_SUMS / vector / wk_max(knob[TAP_COLUMNS], 1)));
        add_if_new(problem, device, pins, config, list, first);
    }
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const int32_t *knob = config->knob;
    const wk_problem result =
        wk_gradient_as_rows(problem); /* a gradient has no expression for a spec to point to */
    gradient_layout layout = {0};
    (void)lay_out(problem, knob, &layout); /* legal: the search made it */
    specs[0] =
        (wk_kernel_spec){.name = "weight_gradient_direct",
                         .compute_capability = problem->compute_capability,
                         .defines = {
                             {"IN_TYPE", (int)problem->operand[WK_X].dtype},
                             {"DY_TYPE", (int)problem->operand[WK_W].dtype},
                             {"VECTOR", knob[VECTOR]},
                             {"TAP_ROWS", knob[TAP_ROWS]},
                             {"TAP_COLUMNS", knob[TAP_COLUMNS]},
                             {"COLUMNS", knob[COLUMNS]},
                             {"WIDE_ROWS", knob[WIDE_ROWS]},
                             {"STRIDE", knob[COLUMNS] > 1 ? (int)problem->conv.width.stride : 1},
                             {"DILATION", knob[TAP_COLUMNS] > 1 ? (int)problem->conv.width.dilation : 1},
                             {"BLOCKS", layout.blocks},
                         }};
    specs[1] = wk_partial_sums_spec(&result);
    return 2;
}

static gradient_axis axis_args(const wk_conv_axis *axis, int64_t strip, int64_t parts)
{
    return (gradient_axis){.out = wk_divisor(wk_divide_up(axis->out, strip)),
                           .parts = wk_divisor(parts),
                           .in = (int)axis->in,
                           .filter = (int)axis->filter,
                           .stride = (int)axis->stride,
                           .dilation = (int)axis->dilation,
                           .pad = (int)axis->pad_before};
}

static weight_gradient_direct_args arguments_of(const wk_problem *problem, const int32_t *knob,
                                                const gradient_layout *layout)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    return (weight_gradient_direct_args){
        .x_strides = wk_strides_of(x),
        .dy_strides = wk_strides_of(dy),
        .x_column_bytes = (int)(x->strides[WK_AXIS_WIDTH] * element_bytes(problem)),
        .dy_column_bytes = (int)(dy->strides[WK_AXIS_WIDTH] * element_bytes(problem)),
        .out_width = (int)conv->width.out,
        .depth = axis_args(&conv->depth, 1, conv->depth.filter),
        .height = axis_args(&conv->height, 1, layout->row_parts),
        .width = axis_args(&conv->width, knob[COLUMNS], layout->column_parts),
        .lanes = wk_divisor(layout->lanes),
        .channel_tiles = wk_divisor(layout->channel_tiles),
        .group_channels = wk_divisor(conv->c / conv->groups),
        .group_filters = wk_divisor(conv->k / conv->groups),
        .sharers = wk_divisor(layout->sharers),
        .filters = (int)conv->k,
        .workers = THREADS / layout->lanes,
        .mirrored = conv->mirrored,
        .strips = (int)layout->strips,
        .slice_strips = (int)wk_divide_up(layout->strips, knob[WK_SPLIT_K]),
    };
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    gradient_layout layout;
    if (!lay_out(problem, knob, &layout))
        return wk_fail(WK_ERR_UNSUPPORTED, "weight_gradient_direct has no such configuration");
    gradient_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (gradient_state){
        .args = arguments_of(problem, knob, &layout),
        .launch = {.blocks = layout.parts * knob[WK_SPLIT_K],
                   .threads = THREADS,
                   .shared_bytes = 4U * (THREADS + 1) * (unsigned)layout.sums,
                   .overlap = knob[OVERLAP] != 0},
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "fma.f32");
    const wk_problem result = wk_gradient_as_rows(problem);
    WK_TRY(wk_partial_sums_prepare(&result, device, knob[WK_SPLIT_K], state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const gradient_state *state = prepared;
    weight_gradient_direct_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.dy = buffers->operand[WK_W];
    args.partial_sums = buffers->workspace;
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return wk_partial_sums_add(&state->adder, buffers, stream);
}

const wk_family wk_weight_gradient_direct = {
    .name = "weight_gradient_direct",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CUDA,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
