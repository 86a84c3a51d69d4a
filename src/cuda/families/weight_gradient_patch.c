/* The weight gradient of few channels or small groups on Tensor Cores: kernels/weight_gradient_patch.cu as a
 * family. */
#include "weight_gradient_patch.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/divisor.h"
#include "cuda/families/mma_tier.h"
#include "cuda/families/patch_layout.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/target.h"

#include <stdio.h>
#include <stdlib.h>

static const wk_knob knobs[] = {{.name = "warp_m"},
                                {.name = "warp_n"},
                                {.name = "workers", .orders_sums = true},
                                {.name = "stages"},
                                {.name = "overlap", .at_run_time = true},
                                {0}};

enum { MOST_PACK_OCTETS = 8, MOST_SIDE = 1 << 27 };

typedef struct {
    weight_gradient_patch_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder;
} gradient_state;

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const char *reason = wk_mma_type_limit(problem);
    if (wk_dtype_bits(problem->operand[WK_X].dtype) != 16)
        return "needs f16 or bf16";
    if (reason)
        return reason;
    int64_t side = wk_max(wk_tensor_elements(&problem->operand[WK_Y]), problem->conv.c);
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        side = wk_max(side, along->in + along->pad_before + along->pad_after + 8 * along->dilation);
    }
    if (side > MOST_SIDE || wk_tensor_elements(&problem->operand[WK_W]) / problem->conv.k > INT32_MAX / 8)
        return "needs under 2^28 pixels in dy, and at most 2^27 weights and pixels along an axis";
    if (wk_patch_layer_of(problem).pack_octets > MOST_PACK_OCTETS)
        return "needs at most 64 input channels in a group, or in the fewest groups that fill octets of "
               "channels";
    return NULL;
}

static int64_t blocks_of(const int32_t *knob, const wk_patch_layout *layout)
{
    return layout->filter_tiles * layout->slot_tiles * knob[WK_SPLIT_K];
}

static wk_patch_layout layout_of(const wk_patch_layer *layer, const wk_device *device, const int32_t *knob)
{
    const wk_patch_tile tile = wk_patch_tile_of(layer, knob[WK_TILE_K]);
    wk_patch_layout layout;
    (void)wk_patch_lay_out(layer, &device->info, knob, &tile, &layout); /* legal: the search made it */
    /* Blocks that start early go wherever there is room, so room for more than a fair share is taken away. */
    const int64_t fair = wk_divide_up(blocks_of(knob, &layout), device->info.processors);
    const int64_t shared = wk_target_shared_bytes(layer->problem.compute_capability, &device->info);
    if (knob[WK_PATCH_OVERLAP])
        layout.shared_bytes = wk_max(layout.shared_bytes, shared / (wk_min(fair, layout.blocks) + 1));
    layout.blocks = (int)wk_min(fair, layout.blocks);
    return layout;
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    const int32_t *knob = config->knob;
    const wk_patch_layer layer = wk_patch_layer_of(problem);
    const wk_patch_layout layout = layout_of(&layer, device, knob);
    const wk_patch_box *x = &layout.box[WK_X], *dy = &layout.box[WK_W];
    const wk_problem result = wk_gradient_as_rows(problem); /* a gradient has no expression to point to */
    const wk_conv_geometry *conv = &problem->conv;
    specs[0] = (wk_kernel_spec){.name = "weight_gradient_patch",
                                .compute_capability = problem->compute_capability,
                                .defines = {
                                    {"IN_TYPE", (int)problem->operand[WK_X].dtype},
                                    {"TILE_M", knob[WK_TILE_M]},
                                    {"TILE_N", knob[WK_TILE_N]},
                                    {"WARP_M", knob[WK_PATCH_WARP_M]},
                                    {"WARP_N", knob[WK_PATCH_WARP_N]},
                                    {"WORKERS", knob[WK_PATCH_WORKERS]},
                                    {"STAGES", knob[WK_PATCH_STAGES]},
                                    {"BLOCKS", layout.blocks},
                                    {"PAIRED", conv->groups == 1 || conv->k / conv->groups % 2 == 0},
                                    {"CELL_CHANNELS", layer.cell_channels},
                                    {"X_ACCESS", x->access},
                                    {"X_PLACES", x->places},
                                    {"X_PLACES_FIRST", x->places_first},
                                    {"X_PASSES", x->passes},
                                    {"X_WHOLE_OCTETS", conv->c % 8 == 0},
                                    {"DY_ACCESS", dy->access},
                                    {"DY_PLACES", dy->places},
                                    {"DY_PLACES_FIRST", dy->places_first},
                                    {"DY_PASSES", dy->passes},
                                    {"DY_WHOLE_OCTETS", conv->k % 8 == 0},
                                }};
    specs[1] = wk_partial_sums_spec(&result);
    return 2;
}

static cell_box box_args(const wk_patch_layer *layer, const wk_patch_layout *layout, wk_operand factor)
{
    const wk_conv_geometry *conv = &layer->problem.conv;
    const wk_tensor *tensor = &layer->problem.operand[factor];
    const wk_patch_box *box = &layout->box[factor];
    const bool is_x = factor == WK_X;
    cell_box args = {
        .image_stride = tensor->strides[WK_AXIS_BATCH],
        .channel_stride = tensor->strides[WK_AXIS_CHANNEL],
        .octet_bricks = wk_divisor(box->bricks / box->octets),
        .octets = wk_divisor(box->octets),
        .bricks = (int)box->bricks,
        .channels = (int)tensor->shape[WK_AXIS_CHANNEL],
        .dilation = (int)conv->width.dilation,
        .start = is_x ? 0 : (unsigned)layout->box[WK_X].bytes,
        .pitch = (unsigned)box->pitch,
    };
    unsigned unit = 1;
    for (int axis = 0; axis < 3; unit <<= box->index_bits[axis++] + 1) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, WK_AXIS_DEPTH + axis);
        const int places = axis == 2 ? box->places : 1;
        args.axes[axis] = (cell_axis){.bricks = wk_divisor(box->lengths[axis] / places),
                                      .step = wk_divisor((is_x ? layer->axes[axis].step : 1) * places),
                                      .stride = is_x ? (int)along->stride : 1,
                                      .first = is_x ? (int)-along->pad_before : 0,
                                      .end = (int)(is_x ? along->in : along->out),
                                      .unit = unit,
                                      .guard = unit << box->index_bits[axis],
                                      .memory_stride = tensor->strides[WK_AXIS_DEPTH + axis]};
    }
    args.axes[2].first -= box->skew;
    return args;
}

static weight_gradient_patch_args arguments_of(const wk_patch_layer *layer, const int32_t *knob,
                                               const wk_patch_layout *layout)
{
    const wk_conv_geometry *conv = &layer->problem.conv;
    const wk_patch_box *x = &layout->box[WK_X];
    weight_gradient_patch_args args = {
        .x = box_args(layer, layout, WK_X),
        .dy = box_args(layer, layout, WK_W),
        .filter_tiles = wk_divisor(layout->filter_tiles),
        .slot_tiles = wk_divisor(layout->slot_tiles),
        .pack_filters =
            wk_divisor(layer->packs > 1 ? layer->pack_filters : layout->filter_tiles * knob[WK_TILE_N]),
        .pack_octets = wk_divisor(layer->pack_octets),
        .group_filters = wk_divisor(conv->k / conv->groups),
        .group_channels = (int)(conv->c / conv->groups),
        .slots = (int)layer->slots,
        .tiles = (int)layout->tile.tiles,
        .splits = knob[WK_SPLIT_K],
        .mirrored = conv->mirrored,
        .first_cell = (unsigned)(x->skew * x->pitch),
        .stage_bytes = (unsigned)(x->bytes + layout->box[WK_W].bytes),
    };
    int64_t pitch = x->pitch;
    for (int axis = 2; axis >= 0; pitch *= x->lengths[axis--]) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, WK_AXIS_DEPTH + axis);
        args.axes[axis] =
            (patch_axis){.tiles = wk_divisor(wk_divide_up(along->out, layout->tile.lengths[axis])),
                         .tile = wk_divisor(layout->tile.lengths[axis]),
                         .slots = wk_divisor(layer->axes[axis].slots),
                         .out = (int)along->out,
                         .filter = (int)along->filter,
                         .pixel_pitch = (unsigned)(pitch * layer->axes[axis].pixel_step),
                         .slot_pitch = (unsigned)(pitch * layer->axes[axis].slot_step)};
    }
    return args;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const wk_patch_layer layer = wk_patch_layer_of(problem);
    const wk_patch_layout layout = layout_of(&layer, device, knob);
    const wk_problem result = wk_gradient_as_rows(problem);
    gradient_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (gradient_state){
        .args = arguments_of(&layer, knob, &layout),
        .launch = {blocks_of(knob, &layout), (unsigned)layout.threads, (unsigned)layout.shared_bytes,
                   .overlap = knob[WK_PATCH_OVERLAP] != 0},
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m16n8k%d.%s",
                   problem->compute_capability >= 80 ? 16 : 8, wk_dtype_name(problem->operand[WK_X].dtype));
    WK_TRY(wk_partial_sums_prepare(&result, device, knob[WK_SPLIT_K], state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const gradient_state *state = prepared;
    weight_gradient_patch_args args = state->args;
    args.x.data = buffers->operand[WK_X];
    args.dy.data = buffers->operand[WK_W];
    args.partial_sums = buffers->workspace;
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return wk_partial_sums_add(&state->adder, buffers, stream);
}

const wk_family wk_weight_gradient_patch = {
    .name = "weight_gradient_patch",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = wk_patch_candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
