/* The weight gradient of a depthwise layer on Tensor Cores: kernels/weight_gradient_banded.cu as a family.
 * Tile M is a block's rows of taps, tile N its channels, and tile K the columns of a strip. */
#include "weight_gradient_banded.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/direct_bricks.h"
#include "cuda/families/fitted.h"
#include "cuda/families/mma_tier.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/target.h"
#include "parts/brick_access.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TAP_ROWS = WK_TILE_M,
    CHANNELS = WK_TILE_N,
    COLUMNS = WK_TILE_K,
    TAP_COLUMNS = WK_FIRST_OWN_KNOB,
    OVERLAP
};
static const wk_knob knobs[] = {{.name = "tap_columns"}, {.name = "overlap", .at_run_time = true}, {0}};

enum {
    MOST_TAP_ROWS = 32,
    MOST_TAP_COLUMNS = 16,
    MOST_COLUMNS = 64,
    MOST_STEPS = 1 << 28,
    OTHER_REGISTERS = 36,
};

/* Fitted on an H200. Times are in microseconds, and the rest counts for one warp in one step. */
FITTED struct {
    double launch, trip;        /* the second is the least that a step takes */
    double step, access, share; /* instructions; `share` is what a product's operands take */
    double product, line;       /* cycles of the Tensor Cores and of the L1 cache */
} wk_banded_gradient_model = {
    .launch = 5.32,
    .trip = 0.599,
    .step = 176,
    .access = 2.73,
    .share = 8.13,
    .product = 2.34,
    .line = 1.01,
};
#define MODEL wk_banded_gradient_model

typedef struct {
    weight_gradient_banded_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder;
} gradient_state;

/* How a band of x or of dy is loaded. */
typedef struct {
    int access, columns, passes;
} band_load;

typedef struct {
    band_load x, dy;
    int width, bands, row_pitch, plane_pitch, octet_pitch, shared_bytes;
    int blocks; /* on a multiprocessor */
    int64_t channel_tiles, row_parts, column_parts, parts, strip_steps, strips, steps;
} gradient_layout;

static bool is_dense(const wk_conv_axis *axis)
{
    return axis->stride == 1 && axis->dilation == 1;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    if (conv->c != conv->groups || conv->k != conv->groups || !is_dense(&conv->height) ||
        !is_dense(&conv->width))
        return "needs one input and one output channel in each group, and no stride or dilation within a "
               "plane";
    if (!wk_bricks_strides_fit(&problem->operand[WK_X], 1, 1, 1) ||
        !wk_bricks_strides_fit(&problem->operand[WK_W], 1, 1, 1) ||
        wk_tensor_elements(&problem->operand[WK_Y]) > MOST_STEPS)
        return "needs strides of under 2^30 elements, and at most 2^28 weights";
    wk_problem layer = *problem;
    layer.operand[WK_W] = problem->operand[WK_Y]; /* the limit on a filter's size is none on dy's */
    return wk_bricks_limit(&layer);
}

static int skew_of(const wk_problem *problem)
{
    return wk_bricks_access(&problem->operand[WK_X], 1) == BY_PAIRS &&
           problem->conv.width.pad_before % 2 != 0;
}

/* As the kernel's brick_passes. */
static band_load load_of(const wk_tensor *tensor, int columns)
{
    const int pass_lines = (int)wk_min(512 / columns, BAND_ROWS);
    return (band_load){wk_bricks_access(tensor, 1), columns, (int)wk_divide_up(BAND_ROWS, pass_lines)};
}

static int registers_of(band_load load)
{
    return load.passes * (load.access == BY_ELEMENTS ? 16 : 8);
}

static void lay_out_planes(const int32_t *knob, gradient_layout *layout)
{
    /* The lanes of an access have a few rows, which an odd number of these puts into different banks. */
    const int unit = layout->width == 64 ? 16 : 2 * layout->width;
    layout->row_pitch =
        (int)(wk_divide_up(2 * (int64_t)(layout->width + knob[TAP_COLUMNS]), unit) | 1) * unit;
    /* A plane has the bands, and in the end the products. */
    layout->plane_pitch = BAND_ROWS * (int)wk_max((layout->bands + 3) * (int64_t)layout->row_pitch,
                                                  (int64_t)layout->bands * knob[TAP_COLUMNS] * BAND_ROWS * 4);
    layout->octet_pitch = 8 * layout->plane_pitch + 64;
    layout->shared_bytes = knob[CHANNELS] / 8 * layout->octet_pitch;
}

static bool knobs_are_legal(const wk_problem *problem, const int32_t *knob)
{
    return knob[TAP_ROWS] >= 1 && knob[TAP_ROWS] <= MOST_TAP_ROWS &&
           (knob[CHANNELS] == 8 || knob[CHANNELS] == 16) && knob[COLUMNS] >= 2 &&
           knob[COLUMNS] <= MOST_COLUMNS && knob[COLUMNS] % 2 == 0 && knob[TAP_COLUMNS] >= 2 &&
           knob[TAP_COLUMNS] <= MOST_TAP_COLUMNS && knob[TAP_COLUMNS] % 2 == 0 &&
           knob[OVERLAP] <= (problem->compute_capability >= 90);
}

/* False if the knobs, which may hold any pinned value, are illegal. It leaves split_k aside. */
static bool lay_out(const wk_problem *problem, const wk_device_info *device, const int32_t *knob,
                    gradient_layout *layout)
{
    const wk_conv_geometry *conv = &problem->conv;
    if (!knobs_are_legal(problem, knob))
        return false;
    *layout = (gradient_layout){
        .x = load_of(&problem->operand[WK_X], knob[COLUMNS] + knob[TAP_COLUMNS]),
        .dy = load_of(&problem->operand[WK_W], knob[COLUMNS]),
        .width = knob[COLUMNS] <= 16   ? 16
                 : knob[COLUMNS] <= 32 ? 32
                                       : 64,
        .bands = BANDS_MET(knob[TAP_ROWS]),
        .channel_tiles = wk_divide_up(conv->k, knob[CHANNELS]),
        .row_parts = wk_divide_up(conv->height.filter, knob[TAP_ROWS]),
        .column_parts = wk_divide_up(conv->width.filter + skew_of(problem), knob[TAP_COLUMNS]),
        .strip_steps = wk_divide_up(conv->height.out + knob[TAP_ROWS] - 1, BAND_ROWS),
        .strips = wk_divide_up(conv->width.out, knob[COLUMNS]),
    };
    lay_out_planes(knob, layout);
    layout->parts = layout->channel_tiles * conv->depth.filter * layout->row_parts * layout->column_parts;
    const double steps = (double)(conv->n * conv->depth.out * layout->strips) * (double)layout->strip_steps;
    layout->steps = (int64_t)fmin(steps, MOST_STEPS);

    const int registers = OTHER_REGISTERS + 2 * knob[TAP_COLUMNS] * layout->bands + layout->width / 4 +
                          registers_of(layout->x) + registers_of(layout->dy);
    const int64_t room = wk_target_shared_bytes(problem->compute_capability, device);
    layout->blocks = (int)wk_min(2048 / knob[CHANNELS] / registers, room / (layout->shared_bytes + 1024));
    return layout->blocks > 0 && steps < MOST_STEPS;
}

/* The accesses of a warp, and the lines of the L1 cache that they touch. */
static double accesses_of(band_load load)
{
    return load.passes * (load.access == BY_OCTETS ? 2 : load.access == BY_PAIRS ? 8 : 16);
}

static double lines_of(const wk_tensor *tensor, band_load load, int channels)
{
    const double across = (double)wk_min(load.columns, tensor->shape[WK_AXIS_WIDTH]);
    return tensor->strides[WK_AXIS_WIDTH] == 1
               ? BAND_ROWS * (load.access == BY_PAIRS ? 1 : 2) * (1 + across / 64)
               : BAND_ROWS * across / (load.access == BY_OCTETS ? channels : 1);
}

static double microseconds(const wk_problem *problem, const wk_device *device, const int32_t *knob,
                           const gradient_layout *layout)
{
    static const double cycle = 0.00057;
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    const wk_chip_rates rates = wk_chip_rates_of(&device->info);
    const double share_inside =
        ceil((double)problem->conv.height.out / BAND_ROWS) / (double)layout->strip_steps;
    const int at_once = BANDS_TAKEN_AT_ONCE(layout->bands);
    const double bands = layout->bands * (at_once > 1 ? 1 : share_inside);
    const double products = bands * layout->width / 16 * knob[TAP_COLUMNS] / 2;
    const double issuing = (MODEL.step + (accesses_of(layout->x) + accesses_of(layout->dy)) * MODEL.access +
                            products * MODEL.share / at_once) /
                           4;
    const double multiplying = products * MODEL.product * 1365 / rates.f16_products;
    const double caching =
        (bands + 3) * layout->width / 8 +
        MODEL.line * (lines_of(x, layout->x, knob[CHANNELS]) + lines_of(dy, layout->dy, knob[CHANNELS]));
    const double step =
        knob[CHANNELS] * sqrt(issuing * issuing + multiplying * multiplying + caching * caching) * cycle;

    const double steps = ceil((double)layout->steps / knob[WK_SPLIT_K]) + (layout->bands - 1) / 2.0;
    const double blocks = ceil((double)layout->parts * knob[WK_SPLIT_K] / device->info.processors);
    const double waiting = ceil(blocks / layout->blocks) * steps * MODEL.trip;
    const double moving = (wk_tensor_element_bytes(x) + wk_tensor_element_bytes(dy)) * cycle /
                          (rates.memory_bytes * device->info.processors);
    return MODEL.launch + cbrt(pow(blocks * steps * step, 3) + pow(waiting, 3) + pow(moving, 3));
}

/* With as many slices as fill the GPU once. */
static void add_if_new(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config config, wk_config_list *list, int first)
{
    gradient_layout layout;
    if (!lay_out(problem, &device->info, config.knob, &layout))
        return;
    const int64_t room = (int64_t)device->info.processors * layout.blocks / layout.parts;
    const int64_t slice_steps = wk_max(wk_divide_up(layout.steps, wk_max(room, 1)), layout.bands);
    const int splits = config.knob[WK_SPLIT_K] =
        wk_pinned_or(pins, WK_SPLIT_K, wk_divide_up(layout.steps, slice_steps));
    for (int index = first; index < list->count; index++)
        if (wk_config_meets(&list->items[index], &config))
            return;
    if (splits < 1 || splits > layout.steps || splits > INT32_MAX / layout.parts)
        return;
    const wk_problem result = wk_gradient_as_rows(problem);
    config.workspace_bytes = wk_partial_sums_bytes(&result, splits);
    config.microseconds = microseconds(problem, device, config.knob, &layout) +
                          wk_partial_sums_microseconds(&result, device, splits);
    wk_config_list_add(list, &config, pins);
}

static int64_t even_pairs(int64_t length, int64_t most)
{
    return 2 * wk_even_part(wk_divide_up(length, 2), most / 2);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int first = list->count;
    for (int choice = 0; choice < 2 * 2 * 3 * 3; choice++) {
        wk_config config = {.knob[OVERLAP] = wk_pinned_or(pins, OVERLAP, problem->compute_capability >= 90)};
        int32_t *knob = config.knob;
        knob[CHANNELS] = wk_pinned_or(pins, CHANNELS, 16 >> choice % 2);
        knob[TAP_ROWS] = wk_pinned_or(pins, TAP_ROWS,
                                      wk_even_part(conv->height.filter, choice / 2 % 2 ? 17 : MOST_TAP_ROWS));
        knob[TAP_COLUMNS] = wk_pinned_or(
            pins, TAP_COLUMNS,
            even_pairs(conv->width.filter + skew_of(problem), MOST_TAP_COLUMNS - choice / 4 % 3 * 4));
        /* The middle one leaves x's band within one pass of the block. */
        const int widest[] = {MOST_COLUMNS, MOST_COLUMNS - (int)wk_min(knob[TAP_COLUMNS], MOST_TAP_COLUMNS),
                              32};
        knob[COLUMNS] = wk_pinned_or(pins, COLUMNS, even_pairs(conv->width.out, widest[choice / 12]));
        add_if_new(problem, device, pins, config, list, first);
    }
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    const int32_t *knob = config->knob;
    const wk_problem result = wk_gradient_as_rows(problem); /* a gradient has no expression to point to */
    gradient_layout layout = {0};
    (void)lay_out(problem, &device->info, knob, &layout); /* legal: the search made it */
    specs[0] = (wk_kernel_spec){.name = "weight_gradient_banded",
                                .compute_capability = problem->compute_capability,
                                .defines = {
                                    {"IN_TYPE", (int)problem->operand[WK_X].dtype},
                                    {"TILE_N", knob[CHANNELS]},
                                    {"TAP_ROWS", knob[TAP_ROWS]},
                                    {"TAP_COLUMNS", knob[TAP_COLUMNS]},
                                    {"SKEW", skew_of(problem)},
                                    {"COLUMNS", knob[COLUMNS]},
                                    {"WIDTH", layout.width},
                                    {"X_ACCESS", layout.x.access},
                                    {"DY_ACCESS", layout.dy.access},
                                    {"WHOLE_OCTETS", problem->conv.k % 8 == 0},
                                    {"ROW_PITCH", layout.row_pitch},
                                    {"PLANE_PITCH", layout.plane_pitch},
                                    {"OCTET_PITCH", layout.octet_pitch},
                                    {"BLOCKS", layout.blocks},
                                }};
    specs[1] = wk_partial_sums_spec(&result);
    return 2;
}

static banded_axis axis_args(const wk_conv_axis *axis, int64_t steps, int64_t parts)
{
    return (banded_axis){wk_divisor(steps), wk_divisor(parts), (int)axis->in,
                         (int)axis->out,    (int)axis->filter, (int)axis->pad_before};
}

/* A jump along one axis also goes back to the start of the axes before it. */
static void list_jumps(const wk_problem *problem, wk_operand factor, const gradient_layout *layout,
                       long long jumps[4])
{
    const int64_t *strides = problem->operand[factor].strides;
    const wk_conv_axis *depth = &problem->conv.depth;
    const int64_t counts[] = {layout->strip_steps, layout->strips, depth->out, 1};
    const int64_t distances[] = {
        BAND_ROWS * strides[WK_AXIS_HEIGHT], layout->dy.columns * strides[WK_AXIS_WIDTH],
        (factor == WK_X ? depth->stride : 1) * strides[WK_AXIS_DEPTH], strides[WK_AXIS_BATCH]};
    int64_t gone = 0;
    for (int axis = 0; axis < 4; axis++) {
        jumps[axis] = 2 * (distances[axis] - gone);
        gone += (counts[axis] - 1) * distances[axis];
    }
}

static weight_gradient_banded_args arguments_of(const wk_problem *problem, const gradient_layout *layout,
                                                int splits)
{
    const wk_conv_geometry *conv = &problem->conv;
    return (weight_gradient_banded_args){
        .x_strides = wk_strides_of(&problem->operand[WK_X]),
        .dy_strides = wk_strides_of(&problem->operand[WK_W]),
        .depth = axis_args(&conv->depth, conv->depth.out, conv->depth.filter),
        .height = axis_args(&conv->height, layout->strip_steps, layout->row_parts),
        .width = axis_args(&conv->width, layout->strips, layout->column_parts),
        .depth_stride = (int)conv->depth.stride,
        .depth_dilation = (int)conv->depth.dilation,
        .channel_tiles = wk_divisor(layout->channel_tiles),
        .channels = (int)conv->k,
        .mirrored = conv->mirrored,
        .steps = (int)layout->steps,
        .slice_steps = (int)wk_divide_up(layout->steps, splits),
    };
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    gradient_layout layout;
    if (!lay_out(problem, &device->info, knob, &layout))
        return wk_fail(WK_ERR_UNSUPPORTED, "weight_gradient_banded has no such configuration");
    gradient_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (gradient_state){
        .args = arguments_of(problem, &layout, knob[WK_SPLIT_K]),
        .launch = {.blocks = layout.parts * knob[WK_SPLIT_K],
                   .threads = 32 * (unsigned)knob[CHANNELS],
                   .shared_bytes = (unsigned)layout.shared_bytes,
                   .overlap = knob[OVERLAP] != 0},
    };
    list_jumps(problem, WK_X, &layout, state->args.x_jumps);
    list_jumps(problem, WK_W, &layout, state->args.dy_jumps);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m16n8k16.%s",
                   wk_dtype_name(problem->operand[WK_X].dtype));
    const wk_problem result = wk_gradient_as_rows(problem);
    WK_TRY(wk_partial_sums_prepare(&result, device, knob[WK_SPLIT_K], state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const gradient_state *state = prepared;
    weight_gradient_banded_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.dy = buffers->operand[WK_W];
    args.partial_sums = buffers->workspace;
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return wk_partial_sums_add(&state->adder, buffers, stream);
}

const wk_family wk_weight_gradient_banded = {
    .name = "weight_gradient_banded",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
