/* Forward convolution on Hopper: what kernels/conv_wgmma.cu can take, its arguments and its launch. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/context.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/conv_wgmma_maps.h"
#include "cuda/families/conv_wgmma_operands.h"
#include "cuda/gpu.h"
#include "cuda/runs.h"
#include "cuda/tensor_map.h"

#include <stdio.h>
#include <stdlib.h>

/* Indices are 32-bit, with room for the tiles that hang over an edge. */
static const int64_t max_index = INT32_MAX - 4096;

/* Widened s4 sums are 16 times too large, and up to here they cannot saturate. */
static const int64_t max_s4_terms = (INT64_C(1) << 21) - 1;

/* x or w: where the kernel finds it. */
typedef struct {
    wk_repack repack; /* without a kernel if the caller's memory will do */
    int64_t offset;
} operand_state;

typedef struct {
    conv_wgmma_args args; /* without addresses */
    wk_device *device;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    operand_state x, w;
    bool stores_by_map, addend_by_map;
} conv_state;

/* ---- The problem as a matrix product ---- */

static int64_t pixel_count(const wk_conv_geometry *conv)
{
    return conv->n * conv->depth.out * conv->height.out * conv->width.out;
}

static const char *check_kind(const wk_problem *problem, const wk_device *device)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    if (problem->compute_capability != 90 || device->info.compute_capability != 90)
        return "needs compute capability 9.0";
    if (dtype == WK_F32 && problem->math != WK_MATH_TF32)
        return "takes f32 only as tf32";

    if (wk_problem_has_zero_points(problem))
        return "takes no zero points";
    if (conv->groups > 1 && (conv->k / conv->groups % 32 != 0 ||
                             conv->c / conv->groups * wk_max(wk_dtype_bits(dtype), 8) % 256 != 0))
        return "needs each of several groups to have a multiple of 32 output channels, and of 32 bytes of "
               "filter";
    if (dtype == WK_S4 && wk_problem_terms(problem) > max_s4_terms)
        return "needs fewer than 2^21 terms in a sum of s4";
    /* Before anything is padded, which makes at most 32 of an element. */
    if (wk_max(pixel_count(conv), conv->n * conv->depth.in) > max_index ||
        wk_max(conv->height.in, conv->width.in) > max_index / 2 ||
        wk_max(wk_max(conv->k, conv->c), wk_problem_terms(problem)) > max_index / 32 ||
        wk_tensor_elements(&problem->operand[WK_X]) >> 48 ||
        wk_max(conv->width.stride * conv->width.out, conv->width.pad_before) > max_index / 2)
        return "needs fewer than 2^31 output pixels, 2^30 pixels along an axis, and 2^26 channels and terms";
    return NULL;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    const char *reason = check_kind(problem, device);
    if (reason)
        return reason;
    wk_wgmma_operands operands;
    for (wk_arrangement arrangement = 0; arrangement < WK_ARRANGEMENTS; arrangement++)
        if (wk_wgmma_arrange(problem, arrangement, &operands))
            return NULL;
    return "needs strides of at most 8, and the padding and the dilated filter to reach at most 128 pixels "
           "(16 in 3D)";
}

/* The part of an axis that the filter touches. */
static double inputs_read(const wk_conv_axis *axis)
{
    return (double)wk_min(axis->in, axis->out * axis->filter);
}

static void find_pixel_runs(const wk_problem *problem, wk_wgmma_product *product)
{
    wk_tensor y = problem->operand[WK_Y], addend = problem->operand[product->has_addend ? WK_ADDEND : WK_Y];
    wk_tensor line = y;
    if (y.dtype == WK_S4 || (wk_join_pixels(&line) ? line : y).strides[WK_AXIS_WIDTH] != 1)
        return;
    product->image_run = product->line_run = wk_output_run(problem, WK_AXIS_WIDTH, y.shape[WK_AXIS_WIDTH]);
    if (wk_join_pixels(&y) && wk_join_pixels(&addend))
        product->image_run = (int)wk_min(wk_run_along(&y, WK_AXIS_WIDTH, y.shape[WK_AXIS_WIDTH]),
                                         wk_run_along(&addend, WK_AXIS_WIDTH, y.shape[WK_AXIS_WIDTH]));
}

/* A loader that pads the image covers so many pixels of an axis at a time. */
static int64_t block_side(int loader, int axis)
{
    return loader == LOADER_PATCH                            ? PATCH_SIDE
           : loader == LOADER_STRIP && axis == WK_AXIS_WIDTH ? SLAB_ROWS
                                                             : 1;
}

static bool promotes(const wk_problem *problem)
{
    return wk_dtype_is_fp8(problem->operand[WK_X].dtype) && problem->math != WK_MATH_FAST_ACCUMULATE;
}

static wk_wgmma_product product_of(const wk_wgmma_operands *operands)
{
    const wk_problem *problem = &operands->problem;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *y = &problem->operand[WK_Y];
    const int bits = wk_dtype_bits(x->dtype);
    const int padding_loader = operands->loaders >> LOADER_STRIP & 1 ? LOADER_STRIP : LOADER_PATCH;
    const int64_t slabs = conv->n * conv->depth.out *
                          wk_divide_up(conv->height.out, block_side(padding_loader, WK_AXIS_HEIGHT)) *
                          wk_divide_up(conv->width.out, block_side(padding_loader, WK_AXIS_WIDTH));
    /* Folded pixels overlap. */
    const int64_t new_channels = conv->width.in > 1 && padding_loader != LOADER_STRIP
                                     ? wk_min(conv->c, x->strides[WK_AXIS_WIDTH])
                                     : conv->c;
    wk_wgmma_product product = {
        .rows = (int)pixel_count(conv),
        .columns = (int)conv->k,
        .channels = (int)(conv->c / conv->groups),
        .taps = (int)(conv->depth.filter * conv->height.filter * conv->width.filter),
        .groups = (int)conv->groups,
        .x_bits = bits,
        .w_bits = (int)wk_max(bits, 8),
        .y_bits = wk_dtype_bits(y->dtype),
        .loaders = operands->loaders & ~((unsigned)(slabs * SLAB_ROWS > max_index) << padding_loader),
        .patch_taps = (int)(conv->height.filter * conv->width.filter),
        .slabs = (int)slabs,
        .patch_width = (int)wk_patch_side(&conv->width),
        .patch_height = (int)wk_patch_side(&conv->height),
        .promotes = promotes(problem),
        .y_fits_copy_engine = wk_is_matrix(y),
        .has_addend = wk_problem_has(problem, WK_ADDEND),
        .addend_fits_copy_engine =
            wk_problem_has(problem, WK_ADDEND) && wk_is_matrix(&problem->operand[WK_ADDEND]),
        .channel_vectors = wk_problem_has(problem, WK_BIAS) + wk_problem_has(problem, WK_SCALE) +
                           wk_problem_has(problem, WK_OUT_SCALE),
        .input_bytes = (double)(conv->n * new_channels) * inputs_read(&conv->depth) *
                       inputs_read(&conv->height) * inputs_read(&conv->width) * bits / 8,
    };
    find_pixel_runs(problem, &product);
    return product;
}

static const int folds[WK_ARRANGEMENTS] = {[WK_AS_RUNS] = WK_FOLD_WIDTH, [WK_AS_WINDOWS] = WK_FOLD_WINDOW};

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    for (wk_arrangement arrangement = 0; arrangement < WK_ARRANGEMENTS; arrangement++) {
        wk_wgmma_operands operands;
        if ((pins->knob[WK_FOLD] != WK_UNPINNED && pins->knob[WK_FOLD] != folds[arrangement]) ||
            !wk_wgmma_arrange(problem, arrangement, &operands))
            continue;
        const wk_wgmma_product product = product_of(&operands);
        const wk_config base = {
            .knob[WK_FOLD] = folds[arrangement],
            .workspace_bytes = operands.workspace_bytes,
            .microseconds =
                (operands.x.repacked ? wk_repack_microseconds(&device->info, &operands.x.job) : 0) +
                (operands.w.repacked ? wk_repack_microseconds(&device->info, &operands.w.job) : 0)};
        wk_wgmma_search(&product, &device->info, &base, pins, list);
    }
}

/* ---- From a configuration to a launch ---- */

/* All of it is legal, since the search made the knobs. */
static wk_wgmma_layout lay_out(const wk_problem *problem, const wk_device *device, const int32_t *knob,
                               wk_wgmma_operands *operands)
{
    wk_arrangement arrangement = knob[WK_LOADER] == LOADER_STRIP ? WK_AS_STRIPS : WK_AS_PIXELS;
    while (folds[arrangement] != knob[WK_FOLD])
        arrangement++;
    (void)wk_wgmma_arrange(problem, arrangement, operands);
    const wk_wgmma_product product = product_of(operands);
    wk_wgmma_layout layout;
    (void)wk_wgmma_lay_out(&product, &device->info, knob, &layout);
    return layout;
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

/* The spec points into `problem`, which is the caller's. */
static wk_kernel_spec main_spec(const wk_problem *problem, const wk_wgmma_operands *operands,
                                const int32_t *knob, const wk_wgmma_layout *layout)
{
    const wk_define defines[] = {
        {"LOADER", knob[WK_LOADER]},
        {"HAS_DEPTH", wk_conv_has_depth(&operands->problem.conv)},
        {"HAS_GROUPS", problem->conv.groups > 1},
        {"TILE_M", knob[WK_TILE_M]},
        {"WGMMA_N", knob[WK_TILE_N]},
        {"TILE_K", knob[WK_TILE_K]},
        {"GROUPS", knob[WK_GROUPS]},
        {"TEAMS", knob[WK_TEAMS]},
        {"BLOCKS", knob[WK_BLOCKS]},
        {"SHARE", knob[WK_SHARE]},
        {"SPLIT_K", knob[WK_SPLIT_K]},
        {"STORE_BYTES", layout->store_bytes},
        {"STORE_BUFFERS", layout->store_buffers},
        {"ADDEND_BY_COPY", layout->addend_by_copy},
        {"PIXEL_RUN", layout->pixel_run},
        {"PROMOTES", promotes(problem)},
        {"SIXTEENFOLD_SUMS", keeps_sixteenfold_sums(problem)},
        {"WGMMA_TRANSPOSES", knob[WK_LOADER] == LOADER_STRIP},
        {"MATH_REGISTERS", layout->math_registers},
        {"LOADER_REGISTERS", layout->loader_registers},
        {NULL, 0},
    };
    wk_kernel_spec spec = wk_spec_with_epilogue("conv_wgmma", problem, wk_pairs_are_aligned(problem));
    wk_add_defines(&spec, defines);
    return spec;
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    wk_wgmma_operands operands;
    const wk_wgmma_layout layout = lay_out(problem, device, config->knob, &operands);
    int count = 0;
    specs[count++] = main_spec(problem, &operands, config->knob, &layout);
    if (operands.x.repacked)
        specs[count++] = wk_repack_spec(&operands.x.job);
    if (operands.w.repacked)
        specs[count++] = wk_repack_spec(&operands.w.job);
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

static void fill_arguments(const wk_problem *problem, const int32_t *knob, const wk_wgmma_layout *layout,
                           conv_wgmma_args *args)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int bits = wk_dtype_bits(problem->operand[WK_X].dtype),
              plane_taps = (int)(conv->height.filter * conv->width.filter);
    const int64_t line_bytes = wk_patch_side(&conv->width) * knob[WK_TILE_K] * bits / 8;
    args->schedule = (schedule_args){
        .rows = (int)pixel_count(conv),
        .columns = (int)conv->k,
        .jobs = layout->jobs,
        .clusters = layout->clusters,
        .jobs_across = wk_divisor(layout->jobs_across),
        .slice_loads = layout->loads / knob[WK_SPLIT_K],
        .longer_slices = layout->loads % knob[WK_SPLIT_K],
    };
    args->pipeline = layout->pipeline;
    args->conv = (conv_geometry_args){
        .depth = axis_args(&conv->depth, 1),
        .height = axis_args(&conv->height, block_side(knob[WK_LOADER], WK_AXIS_HEIGHT)),
        .width = axis_args(&conv->width, block_side(knob[WK_LOADER], WK_AXIS_WIDTH)),
        .images = (int)conv->n,
        .input_depth = (int)conv->depth.in,
        .plane_taps = plane_taps,
        .group_filters = wk_divisor(conv->k / conv->groups),
        .group_bytes = (int)(conv->c / conv->groups * bits / 8),
        .first_tap = conv->mirrored ? (int)conv->depth.filter * plane_taps - 1 : 0,
        .tap_step = conv->mirrored ? -1 : 1,
        .patch_line_bytes = (unsigned)line_bytes,
        .patch_row_bytes = (unsigned)(line_bytes * conv->height.stride),
        .patch_bytes = (unsigned)layout->x_slab_bytes,
    };
    args->epilogue = wk_epilogue_args(problem);
}

static wk_status load_kernels(const wk_problem *problem, const int32_t *knob, const wk_wgmma_layout *layout,
                              const wk_wgmma_operands *operands, conv_state *state)
{
    const wk_kernel_spec spec = main_spec(problem, operands, knob, layout);
    WK_TRY(wk_cuda_kernel_get(state->device, &spec, &state->kernel));
    /* Warps that wait for registers which the block never had would wait for ever. */
    if (wk_cuda_kernel_registers(state->kernel) < layout->launch_registers)
        return wk_fail(WK_ERR_COMPILE, "NVRTC gave conv_wgmma %d registers, but its warps share out %d",
                       wk_cuda_kernel_registers(state->kernel), layout->launch_registers);
    if (operands->x.repacked)
        WK_TRY(wk_repack_prepare(state->device, &operands->x.job, state->launch.overlap, &state->x.repack));
    if (operands->w.repacked)
        WK_TRY(wk_repack_prepare(state->device, &operands->w.job, state->launch.overlap, &state->w.repack));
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

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    wk_wgmma_operands operands;
    const wk_wgmma_layout layout = lay_out(problem, device, knob, &operands);
    conv_state *state = prepared->state = aligned_alloc(_Alignof(conv_state), sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (conv_state){
        .device = device,
        .launch.blocks = (unsigned)(layout.clusters * layout.cluster_blocks),
        .launch.threads = (unsigned)layout.threads,
        .launch.shared_bytes = layout.shared_bytes,
        .launch.cluster_blocks = (unsigned)layout.cluster_blocks,
        .launch.overlap = knob[WK_OVERLAP] != 0,
        .x.offset = operands.x.offset,
        .w.offset = operands.w.offset,
        .stores_by_map = layout.store_bytes > 0,
        .addend_by_map = layout.addend_by_copy,
    };
    fill_arguments(&operands.problem, knob, &layout, &state->args);
    WK_TRY(wk_conv_make_maps(device, &operands.problem, knob, &layout, &state->args));
    name_instruction(problem, knob[WK_TILE_N], prepared);
    return load_kernels(problem, knob, &layout, &operands, state);
}

/* ---- Runs ---- */

/* Repacks the operand if need be, and points its map at it. */
static wk_status supply(const conv_state *state, const operand_state *operand, char *given, char *workspace,
                        tensor_map *map, wk_stream stream)
{
    char *address = (operand->repack.kernel ? workspace : given) + operand->offset;
    if (operand->repack.kernel)
        WK_TRY(wk_repack_run(&operand->repack, given, address, stream));
    return wk_tensor_map_point(state->device, map, address);
}

static wk_status launch(const conv_state *state, const wk_buffers *buffers, wk_stream stream)
{
    conv_wgmma_args args = state->args;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(supply(state, &state->w, buffers->operand[WK_W], buffers->workspace, &args.w, stream));
    WK_TRY(supply(state, &state->x, buffers->operand[WK_X], buffers->workspace, &args.x, stream));
    if (state->stores_by_map)
        WK_TRY(wk_tensor_map_point(state->device, &args.y, buffers->operand[WK_Y]));
    if (state->addend_by_map)
        WK_TRY(wk_tensor_map_point(state->device, &args.addend, buffers->operand[WK_ADDEND]));
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}

/* Enters the context once, rather than for each map and launch. */
static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const conv_state *state = prepared;
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(state->device, &scope));
    return wk_gpu_leave(&scope, launch(state, buffers, stream));
}

const wk_family wk_conv_wgmma = {
    .name = "conv_wgmma",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .knobs = wk_wgmma_knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
