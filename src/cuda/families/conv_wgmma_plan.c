/* From a problem to the launches of kernels/conv_wgmma.cu, for every family that uses it. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/context.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"

#include "cuda/families/conv_wgmma_operands.h"
#include "cuda/partial_sums.h"

#include <stdio.h>
#include <stdlib.h>

/* x or w: where the kernel finds it. */
typedef struct {
    wk_operand source;
    wk_repack repack; /* without a kernel if the caller's memory will do */
    int64_t offset;
} operand_state;

typedef struct {
    conv_wgmma_args args; /* without addresses */
    wk_device *device;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    operand_state x, w;
    bool gathers, stores_by_map, addend_by_map;
    wk_partial_sums adder; /* without a kernel unless split sums meet in memory */
    int64_t slices_offset;
} conv_state;

static const int folds[WK_ARRANGEMENTS] = {[WK_AS_RUNS] = WK_FOLD_WIDTH,
                                           [WK_AS_WINDOWS] = WK_FOLD_WINDOW,
                                           [WK_AS_GATHERED_WINDOWS] = WK_FOLD_WINDOW};

static int64_t slices_offset(const wk_wgmma_operands *operands)
{
    return wk_round_up(operands->workspace_bytes, 256);
}

void wk_wgmma_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                         wk_config_list *list)
{
    for (wk_arrangement arrangement = 0; arrangement < WK_ARRANGEMENTS; arrangement++) {
        wk_wgmma_operands operands;
        if ((pins->knob[WK_FOLD] != WK_UNPINNED && pins->knob[WK_FOLD] != folds[arrangement]) ||
            !wk_wgmma_arrange(problem, arrangement, &operands))
            continue;
        const wk_wgmma_product product = wk_wgmma_product_of(&operands);
        const wk_config base = {
            .knob[WK_FOLD] = folds[arrangement],
            .workspace_bytes = operands.workspace_bytes,
            .microseconds =
                (operands.x.repacked ? wk_repack_microseconds(&device->info, &operands.x.job) : 0) +
                (operands.w.repacked ? wk_repack_microseconds(&device->info, &operands.w.job) : 0)};
        const int first = list->count;
        wk_wgmma_search(&product, &device->info, &base, pins, list);
        for (int index = first; index < list->count; index++) {
            wk_config *each = &list->items[index];
            if (!wk_wgmma_meets_in_memory(each->knob))
                continue;
            const int64_t bytes = wk_partial_sums_bytes(&operands.problem, each->knob[WK_SPLIT_K]);
            each->workspace_bytes = slices_offset(&operands) + bytes;
            each->microseconds += wk_adding_microseconds(device, bytes, product.is_like_gradient);
        }
    }
}

/* ---- From a configuration to a launch ---- */

/* All that follows from a configuration. */
typedef struct {
    const int32_t *knob;
    wk_wgmma_operands operands;
    wk_problem stored; /* the arranged problem; or, where sums meet in memory, that of one slice */
    wk_problem result; /* what the second kernel then makes of them */
    wk_wgmma_product product;
    wk_wgmma_layout layout;
} blueprint;

/* All of it is legal, since the search made the knobs. */
static void draw_up(const wk_problem *problem, const wk_device *device, const int32_t *knob, blueprint *plan)
{
    const wk_arrangement arrangement = knob[WK_LOADER] == LOADER_GATHER  ? WK_AS_GATHERED_WINDOWS
                                       : knob[WK_FOLD] == WK_FOLD_WIDTH  ? WK_AS_RUNS
                                       : knob[WK_FOLD] == WK_FOLD_WINDOW ? WK_AS_WINDOWS
                                       : knob[WK_LOADER] == LOADER_STRIP ? WK_AS_STRIPS
                                                                         : WK_AS_PIXELS;
    (void)wk_wgmma_arrange(problem, arrangement, &plan->operands);
    plan->knob = knob;
    plan->stored = plan->operands.problem;
    plan->product = wk_wgmma_product_of(&plan->operands);
    if (wk_wgmma_meets_in_memory(knob)) {
        plan->result = problem->op == WK_OP_WEIGHT_GRADIENT ? wk_gradient_as_output(&plan->operands.layer)
                                                            : plan->stored;
        wk_tensor *slice = &plan->stored.operand[WK_Y];
        wk_drop_epilogue(&plan->stored);
        *slice = wk_channels_last_like(slice, slice->dtype, 1);
        plan->product = wk_wgmma_slice_product(&plan->product);
    }
    (void)wk_wgmma_lay_out(&plan->product, &device->info, knob, &plan->layout);
}

/* Dividing the factor instead of the sum saves an instruction for each output. It is exact unless the factor
 * underflows, and an integer output with nothing to magnify it cannot show that. */
static bool keeps_sixteenfold_sums(const wk_problem *problem)
{
    return problem->operand[WK_X].dtype == WK_S4 && wk_dtype_is_integer(problem->operand[WK_Y].dtype) &&
           problem->operand[WK_BIAS].dtype != WK_S32 && !wk_problem_stores_exact_sums(problem) &&
           !wk_problem_has(problem, WK_OUT_SCALE) && problem->activation <= WK_CLAMP &&
           !problem->expression[0];
}

static bool has_windows(const blueprint *plan)
{
    return plan->operands.filter.form == FILTER_WINDOWS;
}

static wk_kernel_spec main_spec(const blueprint *plan)
{
    const wk_problem *problem = &plan->stored;
    const wk_wgmma_layout *layout = &plan->layout;
    const int32_t *knob = plan->knob;
    const int transposed = (knob[WK_LOADER] == LOADER_STRIP) | (plan->product.w_block_columns > 0) << 1;
    const wk_define defines[] = {
        {"LOADER", knob[WK_LOADER]},
        {"GATHER_BYTES", plan->operands.gather_bytes},
        {"FILTER_FORM", plan->operands.filter.form},
        {"FILTER_PER_IMAGE", plan->operands.has_filter_per_image},
        {"HAS_DEPTH", wk_conv_has_depth(has_windows(plan) ? &plan->operands.layer.conv : &problem->conv)},
        {"HAS_GROUPS", problem->conv.groups > 1},
        {"TILE_M", knob[WK_TILE_M]},
        {"WGMMA_N", knob[WK_TILE_N]},
        {"TILE_K", knob[WK_TILE_K]},
        {"GROUPS", knob[WK_GROUPS]},
        {"TEAMS", knob[WK_TEAMS]},
        {"BLOCKS", knob[WK_BLOCKS]},
        {"SHARE", knob[WK_SHARE]},
        {"SPLIT_K", knob[WK_SPLIT_K] / layout->slices_in_memory},
        {"SLICES_IN_MEMORY", wk_wgmma_meets_in_memory(knob)},
        {"STORE_BYTES", layout->store_bytes},
        {"STORE_BUFFERS", layout->store_buffers},
        {"STORE_RUN", layout->store_run},
        {"ADDEND_BY_COPY", layout->addend_by_copy},
        {"PIXEL_RUN", layout->pixel_run},
        {"PROMOTES", plan->product.promotes},
        {"SIXTEENFOLD_SUMS", keeps_sixteenfold_sums(problem)},
        {"WGMMA_TRANSPOSES", plan->product.turns_windows ? 0 : transposed},
        {"TURNS_WINDOWS", plan->product.turns_windows},
        {"W_BLOCK_COLUMNS", (int)wk_max(wk_wgmma_block_columns(&plan->product, knob), 32)},
        {"MATH_REGISTERS", layout->math_registers},
        {"LOADER_REGISTERS", layout->loader_registers},
        {NULL, 0},
    };
    wk_kernel_spec spec = wk_spec_with_epilogue("conv_wgmma", problem, wk_pairs_are_aligned(problem));
    wk_add_defines(&spec, defines);
    return spec;
}

int wk_wgmma_specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                        wk_kernel_spec specs[WK_MAX_KERNELS])
{
    blueprint plan;
    draw_up(problem, device, config->knob, &plan);
    int count = 0;
    specs[count++] = main_spec(&plan);
    if (wk_wgmma_meets_in_memory(config->knob))
        specs[count++] = wk_partial_sums_spec(&plan.result);
    if (specs[count - 1].expression) /* it points into the blueprint, which ends here */
        specs[count - 1].expression = problem->expression;
    if (plan.operands.x.repacked)
        specs[count++] = wk_repack_spec(&plan.operands.x.job);
    if (plan.operands.w.repacked)
        specs[count++] = wk_repack_spec(&plan.operands.w.job);
    return count;
}

static conv_axis_args axis_args(const wk_conv_axis *axis, int64_t side)
{
    return (conv_axis_args){
        .positions = wk_divisor(wk_divide_up(axis->out, side)),
        .filter = wk_divisor(axis->filter),
        .out = (int)axis->out,
        .stride = (int)axis->stride,
        .dilation = (int)axis->dilation,
        .pad = (int)axis->pad_before,
    };
}

static conv_geometry_args geometry_args(const blueprint *plan)
{
    const wk_conv_geometry *conv = &plan->stored.conv;
    const int loader = plan->knob[WK_LOADER], bits = plan->product.x_bits;
    const int64_t line_bytes = wk_patch_side(&conv->width) * plan->knob[WK_TILE_K] * bits / 8;
    conv_geometry_args args = {
        .depth = axis_args(&conv->depth, 1),
        .height = axis_args(&conv->height, wk_wgmma_block_side(loader, WK_AXIS_HEIGHT)),
        .width = axis_args(&conv->width, wk_wgmma_block_side(loader, WK_AXIS_WIDTH)),
        .images = (int)conv->n,
        .input_depth = (int)conv->depth.in,
        .plane_taps = plan->product.patch_taps,
        .group_filters = wk_divisor(conv->k / conv->groups),
        .group_bytes = (int)(conv->c / conv->groups * bits / 8),
        .first_line = conv->mirrored ? (int)(conv->depth.filter * conv->height.filter) - 1 : 0,
        .first_across = conv->mirrored ? (int)conv->width.filter - 1 : 0,
        .tap_step = conv->mirrored ? -1 : 1,
        .patch_line_bytes = (unsigned)line_bytes,
        .patch_row_bytes = (unsigned)(line_bytes * conv->height.stride),
        .patch_bytes = (unsigned)plan->layout.x_slab_bytes,
    };
    if (plan->operands.has_filter_per_image)
        args.width.positions = wk_divisor(wk_wgmma_rows(&plan->product, plan->knob) / conv->n / SLAB_ROWS);
    return args;
}

static conv_geometry_args window_args(const wk_wgmma_operands *operands)
{
    const wk_conv_geometry *layer = &operands->layer.conv;
    return (conv_geometry_args){
        .depth = axis_args(&layer->depth, 1),
        .height = axis_args(&layer->height, 1),
        .width = axis_args(&layer->width, 1),
        .plane_taps = (int)(layer->height.filter * layer->width.filter),
        .group_filters = wk_divisor(operands->tap_columns),
        .tap_step = layer->mirrored ? -1 : 1,
    };
}

static wk_status make_maps(const blueprint *plan, conv_state *state)
{
    const wk_problem *problem = &plan->stored;
    const bool by_images = wk_wgmma_pads_images(&plan->product, plan->knob[WK_LOADER]);
    const int box_bytes = plan->layout.store_bytes;
    conv_wgmma_args *args = &state->args;
    if (state->gathers)
        args->gather = wk_gather_args(&plan->operands);
    else
        WK_TRY(
            wk_map_input(state->device, problem, plan->knob, by_images, plan->layout.x_box_rows, &args->x));
    if (has_windows(plan))
        WK_TRY(wk_map_windows(state->device, &plan->operands.layer.conv, &plan->operands.images,
                              plan->product.w_bits / 8 * wk_wgmma_block_columns(&plan->product, plan->knob),
                              plan->knob[WK_TILE_K] / (plan->knob[WK_SHARE] == SHARE_W ? 2 : 1), &args->w));
    else
        WK_TRY(wk_map_filter(state->device, &plan->operands.filter, plan->product.w_bits / 8, plan->knob,
                             &args->w));
    if (state->stores_by_map)
        WK_TRY(wk_map_output(state->device, &problem->operand[WK_Y], plan->knob, by_images, box_bytes,
                             &args->y));
    if (state->addend_by_map)
        WK_TRY(wk_map_output(state->device, &problem->operand[WK_ADDEND], plan->knob, by_images, box_bytes,
                             &args->addend));
    return WK_OK;
}

static wk_status load_kernels(const blueprint *plan, conv_state *state)
{
    const wk_wgmma_operands *operands = &plan->operands;
    const wk_kernel_spec spec = main_spec(plan);
    const bool overlap = state->launch.overlap;
    WK_TRY(wk_cuda_kernel_get(state->device, &spec, &state->kernel));
    /* Warps that wait for registers which the block never had would wait for ever. */
    if (wk_cuda_kernel_registers(state->kernel) < plan->layout.launch_registers)
        return wk_fail(WK_ERR_COMPILE, "NVRTC gave conv_wgmma %d registers, but its warps share out %d",
                       wk_cuda_kernel_registers(state->kernel), plan->layout.launch_registers);
    if (operands->x.repacked)
        WK_TRY(wk_repack_prepare(state->device, &operands->x.job, overlap, &state->x.repack));
    if (operands->w.repacked)
        WK_TRY(wk_repack_prepare(state->device, &operands->w.job, overlap, &state->w.repack));
    if (!wk_wgmma_meets_in_memory(plan->knob))
        return WK_OK;
    WK_TRY(wk_partial_sums_prepare(&plan->result, state->device, plan->layout.slices_in_memory, overlap,
                                   &state->adder));
    if (has_windows(plan))
        wk_partial_sums_widen_rows(&state->adder, operands->tap_columns);
    return WK_OK;
}

static void name_instruction(const wk_problem *problem, int n, wk_prepared *prepared)
{
    const wk_dtype x = problem->operand[WK_X].dtype, w = problem->operand[WK_W].dtype;
    const char *type = x == WK_S4 ? "s8 (s4 widened)" : x == WK_F32 ? "tf32" : wk_dtype_name(x);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "wgmma.m64n%dk%d.%s%s%s", n,
                   256 / (int)wk_max(wk_dtype_bits(x), 8), type, x != w ? "." : "",
                   x != w ? wk_dtype_name(w) : "");
}

wk_status wk_wgmma_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                           wk_prepared *prepared)
{
    blueprint plan;
    const wk_wgmma_layout *layout = &plan.layout;
    draw_up(problem, device, config->knob, &plan);
    conv_state *state = prepared->state = aligned_alloc(_Alignof(conv_state), sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (conv_state){
        .args.schedule = wk_wgmma_schedule(&plan.product, config->knob, layout),
        .args.pipeline = layout->pipeline,
        .args.conv = geometry_args(&plan),
        .args.epilogue = wk_epilogue_args(&plan.stored),
        .device = device,
        .launch.blocks = (int64_t)layout->clusters * layout->cluster_blocks * layout->slices_in_memory,
        .launch.threads = (unsigned)layout->threads,
        .launch.shared_bytes = layout->shared_bytes,
        .launch.cluster_blocks = (unsigned)layout->cluster_blocks,
        .launch.overlap = config->knob[WK_OVERLAP] != 0,
        .x.source = problem->op == WK_OP_WEIGHT_GRADIENT ? WK_W : WK_X,
        .w.source = problem->op == WK_OP_WEIGHT_GRADIENT ? WK_X : WK_W,
        .x.offset = plan.operands.x.offset,
        .w.offset = plan.operands.w.offset,
        .gathers = plan.operands.gather_bytes > 0,
        .stores_by_map = layout->store_bytes > 0 && layout->store_run == 0,
        .addend_by_map = layout->addend_by_copy,
        .slices_offset = slices_offset(&plan.operands),
    };
    if (has_windows(&plan))
        state->args.windows = window_args(&plan.operands);
    name_instruction(problem, config->knob[WK_TILE_N], prepared);
    WK_TRY(make_maps(&plan, state));
    return load_kernels(&plan, state);
}

/* ---- Runs ---- */

/* Repacks the operand if need be, and points its map at it. */
static wk_status supply(const conv_state *state, const operand_state *operand, const wk_buffers *buffers,
                        tensor_map *map, wk_stream stream)
{
    char *given = buffers->operand[operand->source];
    char *address = (operand->repack.kernel ? (char *)buffers->workspace : given) + operand->offset;
    if (operand->repack.kernel)
        WK_TRY(wk_repack_run(&operand->repack, given, address, stream));
    return wk_tensor_map_point(state->device, map, address);
}

static wk_status launch(const conv_state *state, const wk_buffers *buffers, wk_stream stream)
{
    conv_wgmma_args args = state->args;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(supply(state, &state->w, buffers, &args.w, stream));
    if (state->gathers)
        args.gather.x = buffers->operand[WK_X];
    else
        WK_TRY(supply(state, &state->x, buffers, &args.x, stream));
    if (state->stores_by_map)
        WK_TRY(wk_tensor_map_point(state->device, &args.y, buffers->operand[WK_Y]));
    if (state->addend_by_map)
        WK_TRY(wk_tensor_map_point(state->device, &args.addend, buffers->operand[WK_ADDEND]));
    if (!state->adder.kernel)
        return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
    wk_buffers slices = *buffers;
    slices.workspace = args.epilogue.y = (char *)buffers->workspace + state->slices_offset;
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return wk_partial_sums_add(&state->adder, &slices, stream);
}

/* Enters the context once, rather than for each map and launch. */
wk_status wk_wgmma_run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const conv_state *state = prepared;
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(state->device, &scope));
    return wk_gpu_leave(&scope, launch(state, buffers, stream));
}
