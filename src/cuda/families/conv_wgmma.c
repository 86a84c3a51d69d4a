/* Forward convolution on Hopper: what kernels/conv_wgmma.cu can take, and its tensor maps and arguments. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/context.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/wgmma_tier.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/packed_filter.h"
#include "cuda/repacking.h"
#include "cuda/tensor_map.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The copy engine's limits in 2D. */
enum { MAP_ALIGNMENT = 16, MAX_TRAVERSAL_STRIDE = 8, MAX_CORNER = 127, MAX_TAP_OFFSET = 255, MAX_BOX = 256 };
static const int64_t max_map_stride = INT64_C(1) << 40;

/* Indices are 32-bit, with room for the tiles that hang over an edge. */
static const int64_t max_index = INT32_MAX - 4096;

/* Widened s4 sums are 16 times too large, and up to here they cannot saturate. */
static const int64_t max_s4_terms = (INT64_C(1) << 21) - 1;

static const double widen_microseconds = 2;

typedef struct {
    conv_wgmma_args args; /* without addresses */
    wk_device *device;
    const wk_cuda_kernel *kernel;
    wk_repack widen;
    int64_t filter_offset;
    wk_launch_shape launch;
    int64_t packed_bytes;
    bool widens_each_run, stores_by_map;
} conv_state;

/* ---- The problem as a matrix product ---- */

static int64_t stride_bytes(const wk_tensor *tensor, int axis)
{
    return tensor->strides[axis] * wk_dtype_bits(tensor->dtype) / 8;
}

static int64_t channel_bytes(const wk_tensor *tensor)
{
    return wk_divide_up(tensor->shape[WK_AXIS_CHANNEL] * wk_dtype_bits(tensor->dtype), 8);
}

/* The bytes from each pixel to the next, over the whole batch, or -1 if they are not evenly spaced. */
static int64_t pixel_bytes(const wk_tensor *tensor)
{
    static const int axes[] = {WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_BATCH};
    int64_t spacing = -1, pixels = 1;
    for (int index = 0; index < WK_COUNT(axes); index++) {
        const int axis = axes[index];
        if (tensor->shape[axis] == 1)
            continue;
        if (pixels == 1)
            spacing = stride_bytes(tensor, axis);
        if (stride_bytes(tensor, axis) != spacing * pixels)
            return -1;
        pixels *= tensor->shape[axis];
    }
    return pixels == 1 ? wk_round_up(channel_bytes(tensor), MAP_ALIGNMENT) : spacing;
}

static bool fits_copy_engine(const wk_tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t bytes = stride_bytes(tensor, axis);
        if (axis != WK_AXIS_CHANNEL && tensor->shape[axis] > 1 &&
            (bytes == 0 || bytes % MAP_ALIGNMENT != 0 || bytes >= max_map_stride))
            return false;
    }
    return tensor->strides[WK_AXIS_CHANNEL] == 1 && tensor->alignment >= MAP_ALIGNMENT &&
           tensor->shape[WK_AXIS_CHANNEL] * wk_dtype_bits(tensor->dtype) % 128 == 0;
}

/* How far the filter's last position lies from the input's last pixel. */
static int64_t upper_corner(const wk_conv_axis *axis)
{
    return (axis->out - 1) * axis->stride - axis->pad_before - (axis->in - 1);
}

/* From the filter's first tap to its last, in input pixels. */
static int64_t reach(const wk_conv_axis *axis)
{
    return (axis->filter - 1) * axis->dilation;
}

static bool fits_patch(const wk_conv_axis *axis)
{
    return axis->stride == 1 && PATCH_SIDE + reach(axis) <= MAX_BOX;
}

static bool fits_im2col(const wk_conv_axis *axis)
{
    return axis->stride <= MAX_TRAVERSAL_STRIDE && axis->pad_before <= MAX_CORNER + 1 &&
           upper_corner(axis) <= MAX_CORNER && upper_corner(axis) >= -MAX_CORNER - 1 &&
           reach(axis) <= MAX_TAP_OFFSET;
}

static bool is_pointwise(const wk_conv_axis *axis)
{
    return axis->filter == 1 && axis->stride == 1 && axis->pad_before == 0 && axis->out == axis->in;
}

static const char *check_tensors(const wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X], *w = &problem->operand[WK_W];
    const wk_tensor dense_w = wk_tensor_channels_last(w->dtype, w->rank, w->shape);
    if (problem->conv.c * wk_dtype_bits(x->dtype) % 128 != 0)
        return "needs C to be a multiple of 8 for f16 and bf16, 16 for s8 and 32 for s4";

    if (!fits_copy_engine(x))
        return "needs x to be channels-last, with its address and strides multiples of 16 bytes";
    if (!wk_tensor_same_layout(w, &dense_w) || w->alignment < MAP_ALIGNMENT)
        return "needs w to be channels-last without gaps, and aligned to 16 bytes";
    if (problem->x_zero_point || wk_problem_has(problem, WK_W_ZERO_POINT))
        return "takes no zero points";
    return NULL;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    if (problem->compute_capability != 90)
        return "needs compute capability 9.0";
    if (dtype == WK_F32 || dtype > WK_S4 || problem->operand[WK_W].dtype != dtype)
        return "needs f16, bf16, s8 or s4 inputs";
    if (conv->groups != 1)
        return "needs a single group";
    if (conv->depth.in != 1 || !is_pointwise(&conv->depth))
        return "needs one or two spatial axes";
    if (!fits_im2col(&conv->height) || !fits_im2col(&conv->width))
        return "needs strides of at most 8, and the padding and the dilated filter to reach at most 128 "
               "pixels";
    if (conv->n * conv->height.out * conv->width.out > max_index ||
        wk_max(conv->height.in, conv->width.in) > max_index ||
        wk_max(conv->k * 4, wk_problem_terms(problem) * 2) > max_index)
        return "needs fewer than 2^31 output pixels, 2^30 terms in a sum and 2^29 output channels";
    if (dtype == WK_S4 && wk_problem_terms(problem) > max_s4_terms)
        return "needs fewer than 2^21 terms in a sum of s4";
    return check_tensors(problem);
}

static wk_wgmma_product product_of(const wk_problem *problem)
{
    const wk_conv_axis *height = &problem->conv.height, *width = &problem->conv.width;
    const wk_tensor *x = &problem->operand[WK_X], *y = &problem->operand[WK_Y];
    const int bits = wk_dtype_bits(x->dtype);
    const bool is_matrix = is_pointwise(height) && is_pointwise(width) && pixel_bytes(x) > 0;
    const int64_t patches =
        problem->conv.n * wk_divide_up(height->out, PATCH_SIDE) * wk_divide_up(width->out, PATCH_SIDE);
    const bool has_patches = height->filter * width->filter > 1 && fits_patch(height) && fits_patch(width) &&
                             patches * SLAB_ROWS <= max_index;
    const double pixels_read = (double)problem->conv.n *
                               (double)wk_min(height->in, height->out * height->filter) *
                               (double)wk_min(width->in, width->out * width->filter);
    return (wk_wgmma_product){
        .rows = (int)(problem->conv.n * height->out * width->out),
        .columns = (int)problem->conv.k,
        .channels = (int)problem->conv.c,
        .taps = (int)(height->filter * width->filter),
        .x_bits = bits,
        .w_bits = (int)wk_max(bits, 8),
        .y_bits = wk_dtype_bits(y->dtype),
        .loaders = (unsigned)is_matrix << LOADER_MATRIX | 1U << LOADER_IM2COL |
                   (unsigned)has_patches << LOADER_PATCH,
        .patches = (int)patches,
        .patch_width = (int)(PATCH_SIDE + reach(width)),
        .patch_height = (int)(PATCH_SIDE + reach(height)),
        .y_fits_copy_engine = fits_copy_engine(y) && pixel_bytes(y) > 0,
        .has_bias = wk_problem_has(problem, WK_BIAS),
        .has_addend = wk_problem_has(problem, WK_ADDEND),
        .input_bytes = pixels_read * (double)channel_bytes(x),
    };
}

/* The filter as the Tensor Cores read it: dense KRSC, and widened if it is s4. */
static int64_t packed_bytes(const wk_problem *problem)
{
    return problem->conv.k * wk_problem_terms(problem) *
           wk_divide_up(wk_dtype_bits(problem->operand[WK_W].dtype), 8);
}

static bool widens_each_run(const wk_problem *problem)
{
    return problem->operand[WK_W].dtype == WK_S4 && !problem->filter_is_packed;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_wgmma_product product = product_of(problem);
    wk_config base = {0};
    if (widens_each_run(problem)) {
        base.workspace_bytes = packed_bytes(problem);
        base.microseconds = widen_microseconds;
    }
    wk_wgmma_search(&product, &device->info, &base, pins, list);
}

/* ---- From a configuration to a launch ---- */

static wk_wgmma_layout layout_of(const wk_problem *problem, const wk_device *device, const wk_config *config)
{
    const wk_wgmma_product product = product_of(problem);
    wk_wgmma_layout layout;
    (void)wk_wgmma_lay_out(&product, &device->info, config->knob, &layout); /* legal: the search made it */
    return layout;
}

static wk_repack_job filter_job(const wk_problem *problem)
{
    return (wk_repack_job){.from = problem->operand[WK_W], .to = wk_wgmma_filter(problem)};
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    const int32_t *knob = config->knob;
    const wk_wgmma_layout layout = layout_of(problem, device, config);
    specs[0] = wk_spec_with_epilogue("conv_wgmma", problem, wk_pairs_are_aligned(problem));
    wk_add_defines(&specs[0], (wk_define[]){
                                  {"LOADER", knob[WK_LOADER]},
                                  {"TILE_M", knob[WK_TILE_M]},
                                  {"WGMMA_N", knob[WK_TILE_N]},
                                  {"TILE_K", knob[WK_TILE_K]},
                                  {"GROUPS", knob[WK_GROUPS]},
                                  {"TEAMS", knob[WK_TEAMS]},
                                  {"BLOCKS", knob[WK_BLOCKS]},
                                  {"SHARE", knob[WK_SHARE]},
                                  {"SPLIT_K", knob[WK_SPLIT_K]},
                                  {"STORE_BYTES", layout.store_bytes},
                                  {"STORE_BUFFERS", layout.store_buffers},
                                  {"MATH_REGISTERS", layout.math_registers},
                                  {NULL, 0},
                              });
    if (!widens_each_run(problem))
        return 1;
    const wk_repack_job job = filter_job(problem);
    specs[1] = wk_repack_spec(&job);
    return 2;
}

/* All the maps count channels in bytes, so that one description serves every type. Axes beyond the second
 * have length 1. */
static wk_map_tensor as_matrix(const wk_tensor *tensor, int rank)
{
    const int64_t rows = wk_tensor_elements(tensor) / tensor->shape[WK_AXIS_CHANNEL],
                  row_bytes = pixel_bytes(tensor);
    return (wk_map_tensor){
        1, rank, {channel_bytes(tensor), rows, 1, 1}, {1, row_bytes, row_bytes, row_bytes}};
}

static wk_map_tensor as_images(const wk_tensor *tensor)
{
    static const int axes[] = {WK_AXIS_CHANNEL, WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_BATCH};
    wk_map_tensor images = {1, WK_COUNT(axes), {channel_bytes(tensor)}, {1}};
    for (int index = 1; index < images.rank; index++) {
        images.shape[index] = tensor->shape[axes[index]];
        images.stride_bytes[index] =
            images.shape[index] > 1 ? stride_bytes(tensor, axes[index]) : images.shape[0];
    }
    return images;
}

static wk_status map_input(const wk_problem *problem, const int32_t *knob, conv_state *state)
{
    const wk_tensor *x = &problem->operand[WK_X];
    const wk_conv_axis *height = &problem->conv.height, *width = &problem->conv.width;
    const int row_bytes = knob[WK_TILE_K] * wk_dtype_bits(x->dtype) / 8;
    const int rows = knob[WK_TILE_M] / (knob[WK_SHARE] == SHARE_X ? 2 : 1);
    const wk_map_tensor tensor = knob[WK_LOADER] == LOADER_MATRIX ? as_matrix(x, 2) : as_images(x);
    if (knob[WK_LOADER] == LOADER_MATRIX)
        return wk_tensor_map_tiled(state->device, &tensor, (int[]){row_bytes, rows}, &state->args.x);
    if (knob[WK_LOADER] == LOADER_PATCH) {
        const int patch[] = {row_bytes, (int)(PATCH_SIDE + reach(width)), (int)(PATCH_SIDE + reach(height)),
                             1};
        return wk_tensor_map_tiled(state->device, &tensor, patch, &state->args.x);
    }
    const wk_im2col_walk walk = {
        .channels = row_bytes,
        .pixels = rows,
        .lower = {(int)-width->pad_before, (int)-height->pad_before},
        .upper = {(int)upper_corner(width), (int)upper_corner(height)},
        .step = {(int)width->stride, (int)height->stride},
    };
    return wk_tensor_map_im2col(state->device, &tensor, &walk, &state->args.x);
}

/* A box is a warp's 16 rows: a run of pixels, or two lines of a square. */
static wk_status map_output(const wk_problem *problem, const int32_t *knob, int box_bytes, conv_state *state)
{
    const bool squares = knob[WK_LOADER] == LOADER_PATCH;
    const wk_map_tensor tensor =
        squares ? as_images(&problem->operand[WK_Y]) : as_matrix(&problem->operand[WK_Y], 4);
    const int box[] = {box_bytes, squares ? PATCH_SIDE : 16, squares ? 16 / PATCH_SIDE : 1, 1};
    return wk_tensor_map_tiled(state->device, &tensor, box, &state->args.y);
}

/* Taps have an axis of their own, so that a step beyond C reads zeros and not the next tap. */
static wk_status map_filter(const wk_problem *problem, const int32_t *knob, conv_state *state)
{
    const int64_t taps = problem->conv.height.filter * problem->conv.width.filter;
    const int64_t tap_bytes = state->packed_bytes / problem->conv.k / taps;
    const wk_map_tensor filter = {1, 3, {tap_bytes, taps, problem->conv.k}, {0, tap_bytes, tap_bytes * taps}};
    const int box[] = {knob[WK_TILE_K] * (int)(tap_bytes / problem->conv.c), 1,
                       knob[WK_TILE_N] / (knob[WK_SHARE] == SHARE_W ? 2 : 1)};
    return wk_tensor_map_tiled(state->device, &filter, box, &state->args.w);
}

static conv_axis_args axis_args(const wk_conv_axis *axis, int loader)
{
    return (conv_axis_args){
        .positions = wk_divisor(loader == LOADER_PATCH ? wk_divide_up(axis->out, PATCH_SIDE) : axis->out),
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
    args->schedule = (schedule_args){
        .rows = (int)(conv->n * conv->height.out * conv->width.out),
        .columns = (int)conv->k,
        .jobs = layout->jobs,
        .clusters = layout->clusters,
        .jobs_across = wk_divisor(layout->jobs_across),
        .slice_loads = layout->loads / knob[WK_SPLIT_K],
        .longer_slices = layout->loads % knob[WK_SPLIT_K],
    };
    args->pipeline = layout->pipeline;
    const int taps = (int)(conv->height.filter * conv->width.filter);
    args->conv = (conv_geometry_args){
        .height = axis_args(&conv->height, knob[WK_LOADER]),
        .width = axis_args(&conv->width, knob[WK_LOADER]),
        .images = (int)conv->n,
        .taps = taps,
        .first_tap = conv->mirrored ? taps - 1 : 0,
        .tap_step = conv->mirrored ? -1 : 1,
        .patch_line_bytes = (unsigned)((PATCH_SIDE + reach(&conv->width)) * knob[WK_TILE_K] *
                                       wk_dtype_bits(problem->operand[WK_X].dtype) / 8),
        .patch_bytes = (unsigned)layout->x_slab_bytes,
    };
    args->epilogue = wk_epilogue_args(problem);
}

static wk_status load_kernels(const wk_problem *problem, const wk_config *config,
                              const wk_wgmma_layout *layout, conv_state *state)
{
    wk_kernel_spec specs[WK_MAX_KERNELS];
    const int count = specialise(problem, state->device, config, specs);
    WK_TRY(wk_cuda_kernel_get(state->device, &specs[0], &state->kernel));
    /* Warps that wait for registers which the block never had would wait for ever. */
    if (wk_cuda_kernel_registers(state->kernel) < layout->launch_registers)
        return wk_fail(WK_ERR_COMPILE, "NVRTC gave conv_wgmma %d registers, but its warps share out %d",
                       wk_cuda_kernel_registers(state->kernel), layout->launch_registers);
    const wk_repack_job job = filter_job(problem);
    return count > 1 ? wk_repack_prepare(state->device, &job, state->launch.overlap, &state->widen) : WK_OK;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const wk_wgmma_layout layout = layout_of(problem, device, config);
    conv_state *state = prepared->state = aligned_alloc(_Alignof(conv_state), sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (conv_state){
        .device = device,
        .launch =
            {
                .blocks = (unsigned)(layout.clusters * layout.cluster_blocks),
                .threads = (unsigned)layout.threads,
                .shared_bytes = layout.shared_bytes,
                .cluster_blocks = (unsigned)layout.cluster_blocks,
                .overlap = knob[WK_OVERLAP] != 0,
            },
        .packed_bytes = packed_bytes(problem),
        .filter_offset = problem->filter_is_packed ? wk_wgmma_filter_offset(problem) : 0,
        .widens_each_run = widens_each_run(problem),
        .stores_by_map = layout.store_buffers > 0,
    };
    fill_arguments(problem, knob, &layout, &state->args);
    WK_TRY(map_input(problem, knob, state));
    WK_TRY(map_filter(problem, knob, state));
    if (state->stores_by_map)
        WK_TRY(map_output(problem, knob, layout.store_bytes, state));

    const wk_dtype dtype = problem->operand[WK_X].dtype;
    const bool integer = wk_dtype_is_integer(dtype);

    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "wgmma.m64n%dk%d.%s%s",
                   knob[WK_TILE_N], integer ? 32 : 16, integer ? "s8" : wk_dtype_name(dtype),
                   dtype == WK_S4 ? " (s4 widened)" : "");
    return load_kernels(problem, config, &layout, state);
}

/* ---- Runs ---- */

static wk_status launch(const conv_state *state, const wk_buffers *buffers, wk_stream stream)
{
    conv_wgmma_args args = state->args;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(wk_tensor_map_point(state->device, &args.x, buffers->operand[WK_X]));
    WK_TRY(wk_tensor_map_point(
        state->device, &args.w,
        state->widens_each_run ? buffers->workspace : (char *)buffers->operand[WK_W] + state->filter_offset));
    if (state->stores_by_map)
        WK_TRY(wk_tensor_map_point(state->device, &args.y, buffers->operand[WK_Y]));
    if (state->widens_each_run)
        WK_TRY(wk_repack_run(&state->widen, buffers->operand[WK_W], buffers->workspace, stream));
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
