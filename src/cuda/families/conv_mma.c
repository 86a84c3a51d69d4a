/* Forward convolution on the mma tier: how kernels/conv_mma.cu is to read and write a problem's tensors. */
#include "conv_mma.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/context.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/mma_tier.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/repacking.h"

#include <stdio.h>
#include <stdlib.h>

enum { REPACK_W = WK_MMA_FIRST_FREE_KNOB };
static const wk_knob knobs[] = {WK_MMA_KNOBS, {.name = "repack_w"}, {0}};

enum { MASK_BITS = 31, WIDEST_STORE = 8 };
static const double repack_microseconds = 2, repack_bytes_per_processor_microsecond = 1e4;

typedef struct {
    conv_mma_args args; /* without addresses */
    wk_device *device;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_repack repack; /* these two have a kernel only where they are in use */
    wk_partial_sums partial_sums;
    int64_t filter_offset; /* in the workspace, after the partial sums */
} conv_state;

/* ---- The instruction ---- */

/* Hopper and its successors have no 4-bit instruction. mma.sync takes fp8 natively on Ada and from 12.0, but
 * Ada's sums keep only about 14 bits, so that needs the caller's leave. */
static wk_dtype instruction_type(const wk_problem *problem, wk_operand operand)
{
    const wk_dtype dtype = problem->operand[operand].dtype;
    const int target = problem->compute_capability;
    if (wk_dtype_is_fp8(dtype))
        return problem->math == WK_MATH_FAST_ACCUMULATE && (target == 89 || target >= 120) ? dtype : WK_F16;
    return dtype == WK_S4 && target >= 90 ? WK_S8 : dtype;
}

static void name_instruction(const wk_problem *problem, const wk_mma_layout *layout, wk_prepared *prepared)
{
    const wk_dtype a = instruction_type(problem, WK_X), b = instruction_type(problem, WK_W);
    const bool widened = a != problem->operand[WK_X].dtype;
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m%dn8k%d.%s%s%s%s",
                   layout->slice_bytes == 16 && wk_dtype_is_integer(a) ? 8 : 16,
                   8 * layout->slice_bytes / wk_dtype_bits(a), a == WK_F32 ? "tf32" : wk_dtype_name(a),
                   a != b ? "." : "", a != b ? wk_dtype_name(b) : "",
                   !widened     ? ""
                   : a == WK_S8 ? " (s4 widened)"
                                : " (fp8 widened)");
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    if (problem->compute_capability < 75)
        return "needs compute capability 7.5 or later";
    if (dtype == WK_F32 && problem->math != WK_MATH_TF32)
        return "takes f32 only with WK_MATH_TF32";
    if ((dtype == WK_F32 || dtype == WK_BF16) && problem->compute_capability < 80)
        return "needs compute capability 8.0 or later for bf16 and tf32";
    return wk_conv_geometry_limit(problem);
}

/* ---- How the tensors are read and written ---- */

static int64_t group_channels(const wk_problem *problem)
{
    return problem->conv.c / problem->conv.groups;
}

/* Whether the elements along the axes from the width up to the depth follow one another every `spacing`. */
static bool is_dense_in_space(const wk_tensor *tensor, int64_t spacing)
{
    for (int axis = WK_AXIS_WIDTH; axis >= WK_AXIS_DEPTH; spacing *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != spacing)
            return false;
    return true;
}

static bool is_matrix(const wk_tensor *w)
{
    const int64_t channels = w->shape[WK_AXIS_CHANNEL];
    return (channels == 1 || w->strides[WK_AXIS_CHANNEL] == 1) && is_dense_in_space(w, channels);
}

/* Elements in one access, if a tensor is made of rows of `length` adjacent ones that start at multiples of
 * two strides. */
static int access_along_rows(const wk_tensor *tensor, int64_t length, int64_t stride, int64_t other_stride)
{
    const wk_tensor rows = {tensor->dtype, 3, {0}, {stride, 1, other_stride}, tensor->alignment};
    return wk_channels_per_access(&rows, length);
}

/* Whether a pixel's neighbour is nearer in memory than a channel's. */
static bool pixels_come_first(const wk_tensor *tensor)
{
    for (int axis = WK_AXIS_WIDTH; axis >= WK_AXIS_DEPTH; axis--)
        if (tensor->shape[axis] > 1)
            return tensor->strides[axis] < tensor->strides[WK_AXIS_CHANNEL];
    return false;
}

/* A piece is `wanted` elements, but at least a word and at most 16 bytes. Taps change every `channels`. */
static wk_mma_share share_of(int bits, int access, int64_t wanted, int64_t channels)
{
    const int piece = (int)wk_max(32 / bits, wk_min(wanted, 128 / bits));
    return (wk_mma_share){.piece = piece, .run = (int)wk_min(piece, channels & -channels), .access = access};
}

static bool has_tap_masks(const wk_conv_geometry *conv)
{
    return conv->depth.filter + conv->height.filter + conv->width.filter <= MASK_BITS;
}

static wk_mma_share x_share(const wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X];
    const int64_t channels = group_channels(problem);
    const int access = wk_channels_per_access(x, channels);
    wk_mma_share share = share_of(wk_dtype_bits(x->dtype), access,
                                  pixels_come_first(x) ? channels & -channels : access, channels);
    share.row_registers = has_tap_masks(&problem->conv) ? 3 : 5;
    return share;
}

static wk_mma_share w_share(const wk_problem *problem, const wk_tensor *w)
{
    const int64_t adjacent = is_matrix(w) ? wk_problem_terms(problem) : group_channels(problem);
    const int access =
        is_matrix(w) ? access_along_rows(w, adjacent, w->strides[0], 0) : wk_channels_per_access(w, adjacent);
    wk_mma_share share = share_of(wk_dtype_bits(w->dtype), access, access, adjacent);
    share.row_registers =
        access * wk_dtype_bits(w->dtype) < 128; /* many rows, whose tests the compiler keeps */
    share.is_scattered = !is_matrix(w) && w->strides[WK_AXIS_CHANNEL] > 1;
    return share;
}

static int output_access(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    const wk_conv_geometry *conv = &problem->conv;
    if (!wk_problem_has(problem, operand))
        return WIDEST_STORE;
    if (!pixels_come_first(&problem->operand[WK_Y]))
        return (int)wk_max(wk_channels_per_access(tensor, conv->k / conv->groups),
                           tensor->dtype == WK_S4 ? 2 : 1);
    if (!is_dense_in_space(tensor, 1))
        return 1;
    return access_along_rows(tensor, conv->depth.out * conv->height.out * conv->width.out,
                             tensor->strides[WK_AXIS_BATCH], tensor->strides[WK_AXIS_CHANNEL]);
}

static wk_repack_job repack_job(const wk_problem *problem)
{
    const wk_tensor given = wk_filter_as_given(problem);
    return (wk_repack_job){.from = given, .to = wk_plain_filter(problem)};
}

/* As the main kernel finds it. */
static wk_tensor filter_of(const wk_problem *problem, const int32_t *knob)
{
    return knob[REPACK_W] ? repack_job(problem).to : wk_filter_as_given(problem);
}

static double element_bytes(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    return wk_problem_has(problem, operand)
               ? (double)wk_tensor_elements(tensor) * wk_dtype_bits(tensor->dtype) / 8
               : 0;
}

static double share_read(const wk_conv_axis *axis)
{
    return (double)wk_min(axis->in, axis->out * axis->filter) / (double)axis->in;
}

static wk_mma_product product_of(const wk_problem *problem, const int32_t *knob)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *y = &problem->operand[WK_Y], w = filter_of(problem, knob);
    const double x_read = share_read(&conv->depth) * share_read(&conv->height) * share_read(&conv->width);
    return (wk_mma_product){
        .target = problem->compute_capability,
        .rows = wk_tensor_elements(y) / conv->k,
        .columns = (int)(conv->k / conv->groups),
        .terms = (int)wk_problem_terms(problem),
        .count = (int)conv->groups,
        .bits = wk_dtype_bits(x->dtype),
        .y_bits = wk_dtype_bits(y->dtype),
        .widening = instruction_type(problem, WK_X) == x->dtype ? 1 : 2,
        .a = x_share(problem),
        .b = w_share(problem, &w),
        .y_by_columns = pixels_come_first(y),
        .has_zero_points = wk_problem_has_zero_points(problem),
        .memory_bytes = x_read * element_bytes(problem, WK_X) + element_bytes(problem, WK_W) +
                        element_bytes(problem, WK_Y) + element_bytes(problem, WK_ADDEND),
    };
}

/* ---- Configurations ---- */

typedef struct {
    const wk_problem *problem;
    const wk_device *device;
    const wk_config *pins;
    wk_config_list *list;
} collector;

static int64_t partial_sums_bytes(const wk_problem *problem, int splits)
{
    if (!wk_needs_partial_sums(problem, splits))
        return 0;
    const int64_t bytes = wk_partial_sums_bytes(problem, splits);
    return bytes < 0 ? bytes : wk_round_up(bytes, WK_USEFUL_ALIGNMENT);
}

static void collect(void *context, wk_config *config)
{
    const collector *c = context;
    const int64_t bytes = partial_sums_bytes(c->problem, config->knob[WK_SPLIT_K]);
    if (bytes > 0)
        config->microseconds += wk_partial_sums_microseconds(c->problem, c->device, config->knob[WK_SPLIT_K]);
    config->workspace_bytes += bytes;
    if (bytes >= 0)
        wk_config_list_add(c->list, config, c->pins);
}

/* Every tile of rows reads the whole filter, so one in a layout that is slow to read is worth a copy. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    collector c = {problem, device, pins, list};
    wk_config base = {0};
    const wk_mma_product as_given = product_of(problem, base.knob);
    wk_mma_search(&as_given, &device->info, &base, pins, collect, &c);

    base.knob[REPACK_W] = 1;
    const wk_repack_job job = repack_job(problem);
    const wk_mma_product repacked = product_of(problem, base.knob);
    const bool helps = repacked.b.access > as_given.b.access || as_given.b.is_scattered;
    if (!wk_repack_fits(&job) || !(helps || pins->knob[REPACK_W] == 1))
        return;
    base.workspace_bytes = wk_tensor_bytes(&job.to);
    base.microseconds =
        repack_microseconds +
        2 * (double)base.workspace_bytes / (repack_bytes_per_processor_microsecond * device->info.processors);
    wk_mma_search(&repacked, &device->info, &base, pins, collect, &c);
}

/* ---- From a configuration to launches ---- */

static wk_mma_layout layout_of(const wk_problem *problem, const wk_device *device, const int32_t *knob)
{
    const wk_mma_product product = product_of(problem, knob);
    wk_mma_layout layout;
    (void)wk_mma_lay_out(&product, &device->info, knob, &layout); /* legal: the search made it */
    return layout;
}

static wk_kernel_spec main_spec(const wk_problem *problem, const wk_device *device, const int32_t *knob)
{
    const wk_mma_product product = product_of(problem, knob);
    const wk_mma_layout layout = layout_of(problem, device, knob);
    const wk_tensor w = filter_of(problem, knob);
    const int y_access =
        (int)wk_min(WIDEST_STORE, wk_min(output_access(problem, WK_Y), output_access(problem, WK_ADDEND)));
    wk_kernel_spec spec = wk_spec_with_epilogue("conv_mma", problem, !product.y_by_columns && y_access > 1);
    wk_add_defines(&spec, (wk_define[]){
                              {"TILE_M", knob[WK_TILE_M]},
                              {"TILE_N", knob[WK_TILE_N]},
                              {"TILE_K", knob[WK_TILE_K]},
                              {"WARP_M", knob[WK_WARP_M]},
                              {"WARP_N", knob[WK_WARP_N]},
                              {"STAGES", knob[WK_MMA_STAGES]},
                              {"BLOCKS", layout.blocks_per_processor},
                              {"SLICE_BYTES", layout.slice_bytes},
                              {"HAS_ASYNC_COPY", wk_mma_has_async_copy(&product)},
                              {"MMA_A_TYPE", (int)instruction_type(problem, WK_X)},
                              {"MMA_B_TYPE", (int)instruction_type(problem, WK_W)},
                              {"SUMS_ROWS_OF_A", wk_problem_has(problem, WK_W_ZERO_POINT)},
                              {"SUMS_ROWS_OF_B", problem->x_zero_point != 0},
                              {"X_PIECE", layout.a.piece},
                              {"X_RUN", layout.a.run},
                              {"X_ACCESS", layout.a.access},
                              {"X_BY_PIXELS", pixels_come_first(&problem->operand[WK_X])},
                              {"TAP_MASKS", has_tap_masks(&problem->conv)},
                              {"W_PIECE", layout.b.piece},
                              {"W_RUN", layout.b.run},
                              {"W_ACCESS", layout.b.access},
                              {"W_IS_MATRIX", is_matrix(&w)},
                              {"Y_ACCESS", y_access},
                              {"Y_BY_PIXELS", product.y_by_columns},
                              {"PARTIAL_SUMS", wk_needs_partial_sums(problem, knob[WK_SPLIT_K])},
                              {0},
                          });
    return spec;
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    const wk_repack_job job = repack_job(problem);
    int count = 0;
    specs[count++] = main_spec(problem, device, config->knob);
    if (wk_needs_partial_sums(problem, config->knob[WK_SPLIT_K]))
        specs[count++] = wk_partial_sums_spec(problem);
    if (config->knob[REPACK_W])
        specs[count++] = wk_repack_spec(&job);
    return count;
}

static conv_mma_args arguments_of(const wk_problem *problem, const int32_t *knob, const wk_mma_layout *layout)
{
    const wk_tensor w = filter_of(problem, knob);
    const conv_geometry conv = wk_conv_geometry_args(problem, &w);
    const int pass_rows = layout->threads * layout->b.piece / knob[WK_TILE_K];
    return (conv_mma_args){
        .tiles_across = wk_divisor(wk_divide_up(conv.filters, knob[WK_TILE_N])),
        .groups = wk_divisor(conv.groups),
        .splits = wk_divisor(knob[WK_SPLIT_K]),
        .split_steps = layout->steps / knob[WK_SPLIT_K],
        .longer_splits = layout->steps % knob[WK_SPLIT_K],
        .w_pass_bytes = w.strides[0] * pass_rows * wk_dtype_bits(w.dtype) / 8,
        .x_zero_point = problem->x_zero_point,
        .w_zero_points.stride = problem->operand[WK_W_ZERO_POINT].strides[0],
        .conv = conv,
        .epilogue = wk_epilogue_args(problem),
    };
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const bool overlap = knob[WK_MMA_OVERLAP] != 0;
    const wk_mma_layout layout = layout_of(problem, device, knob);
    conv_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (conv_state){
        .args = arguments_of(problem, knob, &layout),
        .device = device,
        .launch = {(unsigned)layout.blocks, (unsigned)layout.threads, layout.shared_bytes,
                   .overlap = overlap},
        .filter_offset = partial_sums_bytes(problem, knob[WK_SPLIT_K]),
    };
    name_instruction(problem, &layout, prepared);

    const wk_repack_job job = repack_job(problem);
    if (knob[REPACK_W])
        WK_TRY(wk_repack_prepare(device, &job, overlap, &state->repack));
    if (wk_needs_partial_sums(problem, knob[WK_SPLIT_K]))
        WK_TRY(wk_partial_sums_prepare(problem, device, knob[WK_SPLIT_K], overlap, &state->partial_sums));
    const wk_kernel_spec spec = main_spec(problem, device, knob);
    return wk_cuda_kernel_get(device, &spec, &state->kernel);
}

static wk_status launch(const conv_state *state, const wk_buffers *buffers, wk_stream stream)
{
    conv_mma_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.w = buffers->operand[WK_W];
    args.w_zero_points.data = buffers->operand[WK_W_ZERO_POINT];
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    if (state->repack.kernel) {
        char *repacked = (char *)buffers->workspace + state->filter_offset;
        WK_TRY(wk_repack_run(&state->repack, args.w, repacked, stream));
        args.w = repacked;
    }
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return state->partial_sums.kernel ? wk_partial_sums_add(&state->partial_sums, buffers, stream) : WK_OK;
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const conv_state *state = prepared;
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(state->device, &scope));
    return wk_gpu_leave(&scope, launch(state, buffers, stream));
}

const wk_family wk_conv_mma = {
    .name = "conv_mma",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
