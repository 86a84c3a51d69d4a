/* The weight gradient on the mma tier: kernels/weight_gradient_mma.cu as a family. Tile M is taps with their
 * channels, tile N filters, and tile K pixels. */
#include "weight_gradient_mma.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/fitted.h"
#include "cuda/families/mma_tier.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/repacking.h"

#include <stdio.h>
#include <stdlib.h>

/* The factors are x and dy, which are operands 0 and 1. */
enum { FACTORS = 2, REPACK = WK_MMA_FIRST_FREE_KNOB };
static const wk_knob knobs[] = {WK_MMA_KNOBS, {.name = "repack_x"}, {.name = "repack_dy"}, {0}};

enum { MOST_PIXELS = INT32_MAX - (1 << 17), MOST_ROWS = 1 << 28 };

typedef struct {
    weight_gradient_mma_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder; /* these have a kernel only where they are in use */
    wk_repack repack[FACTORS];
    int64_t offset[FACTORS]; /* in the workspace */
} gradient_state;

static int64_t taps_of(const wk_conv_geometry *conv)
{
    return conv->depth.filter * conv->height.filter * conv->width.filter;
}

static int64_t pixels_of(const wk_problem *problem)
{
    return wk_tensor_elements(&problem->operand[WK_W]) / problem->conv.k;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const char *reason = wk_mma_type_limit(problem);
    if (reason || wk_dtype_is_fp8(problem->operand[WK_X].dtype))
        return reason ? reason : "needs f16, bf16 or tf32";
    if (pixels_of(problem) > MOST_PIXELS ||
        taps_of(conv) > MOST_ROWS / wk_round_up(conv->c / conv->groups, 8))
        return "needs at most 2^31 - 2^17 pixels in all of dy, and 2^28 weights in a filter";
    return wk_conv_geometry_limit(problem);
}

/* ---- The operands ---- */

/* One group's channels are padded to 16 bytes, or to the power of two that holds them. */
static wk_repack_job repack_job(const wk_problem *problem, int factor)
{
    const wk_tensor *given = &problem->operand[factor];
    int64_t multiple = problem->conv.groups > 1 ? 1 : 128 / wk_dtype_bits(given->dtype);
    while (multiple / 2 >= given->shape[WK_AXIS_CHANNEL])
        multiple /= 2;
    return (wk_repack_job){.from = *given, .to = wk_channels_last_like(given, given->dtype, multiple)};
}

/* With its factors as the main kernel finds them. */
static wk_problem as_read(const wk_problem *problem, const int32_t *knob)
{
    wk_problem read = *problem;
    for (int factor = 0; factor < FACTORS; factor++)
        if (knob[REPACK + factor])
            read.operand[factor] = repack_job(problem, factor).to;
    return read;
}

static bool is_matrix(const wk_problem *read, int factor)
{
    for (int axis = WK_AXIS_DEPTH; factor == WK_X && axis < WK_CONV_RANK; axis++)
        if (!wk_axis_is_pointwise(WK_CONV_AXIS(&read->conv, axis)))
            return false;
    return wk_pixel_stride(&read->operand[factor]) >= 0;
}

static wk_mma_share share_of(const wk_problem *read, int factor)
{
    const wk_tensor *tensor = &read->operand[factor];
    const int bits = wk_dtype_bits(tensor->dtype);
    const int access = wk_channels_per_access(tensor, tensor->shape[WK_AXIS_CHANNEL] / read->conv.groups);
    const int piece = (int)wk_max(access, 32 / bits);
    return (wk_mma_share){
        .piece = piece,
        .run = piece,
        .access = access,
        .has_taps = !is_matrix(read, factor),
        .skipped = (int)wk_min(wk_max(tensor->strides[WK_AXIS_CHANNEL], 1), 256 / bits) - 1,
    };
}

static int64_t padded_channels(const wk_problem *read)
{
    return wk_round_up(read->conv.c / read->conv.groups, share_of(read, WK_X).piece);
}

static wk_mma_product product_of(const wk_problem *read)
{
    const wk_tensor *operand = read->operand;
    return (wk_mma_product){
        .target = read->compute_capability,
        .rows = taps_of(&read->conv) * padded_channels(read),
        .columns = (int)(read->conv.k / read->conv.groups),
        .terms = (int)pixels_of(read),
        .count = (int)read->conv.groups,
        .bits = wk_dtype_bits(operand[WK_X].dtype),
        .y_bits = wk_dtype_bits(operand[WK_Y].dtype),
        .widening = 1,
        .a = share_of(read, WK_X),
        .b = share_of(read, WK_W),
        .is_transposed = true,
        .y_access = 1,
        .has_addend = wk_problem_has(read, WK_ADDEND),
        .memory_bytes = wk_tensor_element_bytes(&operand[WK_X]) + wk_tensor_element_bytes(&operand[WK_W]) +
                        wk_tensor_element_bytes(&operand[WK_Y]),
    };
}

/* Only elements that exist are read, so an offset may wrap on the way. */
static bool has_small_offsets(const wk_problem *read)
{
    return wk_max(wk_tensor_bytes(&read->operand[WK_X]), wk_tensor_bytes(&read->operand[WK_W])) < INT32_MAX;
}

/* dw as the adder's output: its filters are the images, and its taps the pixels. */
static wk_problem adder_problem(const wk_problem *problem)
{
    wk_problem result = *problem;
    result.conv.n = problem->conv.k;
    result.conv.c = result.conv.k = problem->conv.c / problem->conv.groups;
    result.conv.groups = 1;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++)
        WK_CONV_AXIS(&result.conv, axis)->out = WK_CONV_AXIS(&problem->conv, axis)->filter;
    return result;
}

/* The partial sums come first. Gives the size of it all, or -1 if dw is too large to split. */
static int64_t lay_out_workspace(const wk_problem *problem, const int32_t *knob, int64_t offset[FACTORS])
{
    const wk_problem result = adder_problem(problem);
    int64_t bytes = knob[WK_SPLIT_K] > 1 ? wk_partial_sums_bytes(&result, knob[WK_SPLIT_K]) : 0;
    for (int factor = 0; factor < FACTORS && bytes >= 0; factor++)
        if (knob[REPACK + factor]) {
            const wk_repack_job job = repack_job(problem, factor);
            offset[factor] = wk_round_up(bytes, 128);
            bytes = offset[factor] + wk_tensor_bytes(&job.to);
        }
    return bytes;
}

/* ---- Configurations ---- */

typedef struct {
    const wk_problem *problem;
    const wk_config *pins;
    wk_config_list *list;
} collector;

static void collect(void *context, wk_config *config)
{
    const collector *c = context;
    int64_t offset[FACTORS];
    config->workspace_bytes = lay_out_workspace(c->problem, config->knob, offset);
    if (config->workspace_bytes >= 0 && config->workspace_bytes <= wk_gradient_workspace_bound(c->problem))
        wk_config_list_add(c->list, config, c->pins);
}

/* Many tiles read each pixel, so a factor that is slow to read is worth a copy. */
static bool may_repack(const wk_problem *problem, const wk_config *pins, int factor)
{
    const wk_repack_job job = repack_job(problem, factor);
    wk_problem read = *problem;
    read.operand[factor] = job.to;
    const wk_mma_share given = share_of(problem, factor);
    const bool helps = share_of(&read, factor).access > given.access || given.skipped > 0;
    return wk_repack_fits(&job) && (helps || pins->knob[REPACK + factor] == 1);
}

/* An estimate, for one multiprocessor in one microsecond. */
FITTED struct {
    double writes;
} wk_scattering_model = {
    .writes = 1.2e+03,
};

/* Unless dw's channels are adjacent, each weight is a write of its own to the L2 cache. */
static double scattering_microseconds(const wk_problem *problem, const wk_device *device)
{
    const wk_tensor *dw = &problem->operand[WK_Y];
    return (dw->strides[WK_AXIS_CHANNEL] > 1) * (double)wk_tensor_elements(dw) / wk_scattering_model.writes /
           device->info.processors;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    collector c = {problem, pins, list};
    for (int copies = 0; copies < 1 << FACTORS; copies++) {
        wk_config base = {.microseconds = scattering_microseconds(problem, device)};
        bool is_wanted = true;
        for (int factor = 0; factor < FACTORS; factor++)
            if (copies >> factor & 1) {
                const wk_repack_job job = repack_job(problem, factor);
                base.knob[REPACK + factor] = 1;
                base.microseconds += wk_repack_microseconds(&device->info, &job);
                is_wanted &= may_repack(problem, pins, factor);
            }
        const wk_problem read = as_read(problem, base.knob);
        const wk_mma_product product = product_of(&read);
        if (is_wanted)
            wk_mma_search(&product, &device->info, &base, pins, collect, &c);
    }
}

/* ---- From a configuration to launches ---- */

static wk_mma_layout layout_of(const wk_problem *read, const wk_device *device, const int32_t *knob)
{
    const wk_mma_product product = product_of(read);
    wk_mma_layout layout;
    (void)wk_mma_lay_out(&product, &device->info, knob, &layout); /* legal: the search made it */
    return layout;
}

/* A gradient has no expression for a spec to point to. */
static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    const int32_t *knob = config->knob;
    const wk_problem read = as_read(problem, knob), result = adder_problem(problem);
    const wk_mma_layout layout = layout_of(&read, device, knob);
    specs[0] = wk_spec_with_epilogue("weight_gradient_mma", problem, false);
    wk_mma_add_defines(knob, &layout, &specs[0]);
    wk_add_defines(&specs[0], (wk_define[]){{"SMALL_OFFSETS", has_small_offsets(&read)},
                                            {"PARTIAL_SUMS", knob[WK_SPLIT_K] > 1},
                                            {0}});
    int count = 1;
    if (knob[WK_SPLIT_K] > 1)
        specs[count++] = wk_partial_sums_spec(&result);
    for (int factor = 0; factor < FACTORS; factor++) {
        const wk_repack_job job = repack_job(problem, factor);
        if (knob[REPACK + factor])
            specs[count++] = wk_repack_spec(&job);
    }
    return count;
}

static weight_gradient_mma_args arguments_of(const wk_problem *read, const int32_t *knob,
                                             const wk_mma_layout *layout)
{
    const wk_mma_product product = product_of(read);
    const wk_problem by_taps = wk_gradient_by_taps(read);
    return (weight_gradient_mma_args){
        .tiles_across = wk_divisor(wk_divide_up(product.columns, knob[WK_TILE_N])),
        .tiles_down = wk_divisor(wk_divide_up(product.rows, knob[WK_TILE_M])),
        .groups = wk_divisor(product.count),
        .split_steps = layout->steps / knob[WK_SPLIT_K],
        .longer_splits = layout->steps % knob[WK_SPLIT_K],
        .jobs = (unsigned)layout->jobs,
        .padded_channels = wk_divisor(padded_channels(read)),
        .taps = (int)taps_of(&read->conv),
        .x_spacing = wk_pixel_stride(&read->operand[WK_X]),
        .dy_spacing = wk_pixel_stride(&read->operand[WK_W]),
        .conv = wk_conv_geometry_args(read, &read->operand[WK_W]),
        .epilogue = wk_epilogue_args(&by_taps),
    };
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const bool overlap = knob[WK_MMA_OVERLAP] != 0;
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    const wk_problem read = as_read(problem, knob), result = adder_problem(problem);
    const wk_mma_layout layout = layout_of(&read, device, knob);
    gradient_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (gradient_state){
        .args = arguments_of(&read, knob, &layout),
        .launch = {layout.blocks, (unsigned)layout.threads, layout.shared_bytes, .overlap = overlap},
    };
    (void)lay_out_workspace(problem, knob, state->offset);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m16n8k%d.%s",
                   8 * layout.slice_bytes / wk_dtype_bits(dtype),
                   dtype == WK_F32 ? "tf32" : wk_dtype_name(dtype));

    for (int factor = 0; factor < FACTORS; factor++) {
        const wk_repack_job job = repack_job(problem, factor);
        if (knob[REPACK + factor])
            WK_TRY(wk_repack_prepare(device, &job, overlap, &state->repack[factor]));
    }
    if (knob[WK_SPLIT_K] > 1)
        WK_TRY(wk_partial_sums_prepare(&result, device, knob[WK_SPLIT_K], overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const gradient_state *state = prepared;
    void *factors[FACTORS] = {buffers->operand[WK_X], buffers->operand[WK_W]};
    for (int factor = 0; factor < FACTORS; factor++)
        if (state->repack[factor].kernel) {
            factors[factor] = (char *)buffers->workspace + state->offset[factor];
            WK_TRY(wk_repack_run(&state->repack[factor], buffers->operand[factor], factors[factor], stream));
        }
    weight_gradient_mma_args args = state->args;
    args.x = factors[WK_X];
    args.dy = factors[WK_W];
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return state->adder.kernel ? wk_partial_sums_add(&state->adder, buffers, stream) : WK_OK;
}

const wk_family wk_weight_gradient_mma = {
    .name = "weight_gradient_mma",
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
