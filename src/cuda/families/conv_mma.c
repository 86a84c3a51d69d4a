/* Forward convolution on the mma tier: from a problem to launches of kernels/conv_mma.cu. */
#include "conv_mma.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/context.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/conv_mma_operands.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/repacking.h"

#include <stdio.h>
#include <stdlib.h>

enum { REPACK_W = WK_MMA_FIRST_FREE_KNOB };
static const wk_knob knobs[] = {WK_MMA_KNOBS, {.name = "repack_w"}, {0}};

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

static void name_instruction(const wk_problem *problem, const wk_mma_layout *layout, wk_prepared *prepared)
{
    const wk_dtype a = wk_conv_mma_instruction_type(problem, WK_X),
                   b = wk_conv_mma_instruction_type(problem, WK_W);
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
    const char *reason = wk_mma_type_limit(problem);
    if (reason)
        return reason;
    const wk_tensor plain = wk_plain_filter(problem);
    wk_repack_job job;
    if (!wk_filter_repacking(problem, &plain, &job))
        return "cannot copy this view of a 3D filter with groups";
    return wk_conv_geometry_limit(problem);
}

/* ---- Configurations ---- */

static wk_repack_job repack_job(const wk_problem *problem)
{
    const wk_tensor plain = wk_plain_filter(problem);
    wk_repack_job job;
    (void)wk_filter_repacking(problem, &plain, &job); /* see supports */
    return job;
}

/* As the main kernel finds it. */
static wk_tensor filter_of(const wk_problem *problem, const int32_t *knob)
{
    return knob[REPACK_W] ? wk_plain_filter(problem) : wk_filter_as_given(problem);
}

static wk_mma_product product_of(const wk_problem *problem, const int32_t *knob)
{
    const wk_tensor w = filter_of(problem, knob);
    return wk_conv_mma_product(problem, &w);
}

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
    config->workspace_bytes += bytes;
    if (bytes >= 0)
        wk_config_list_add(c->list, config, c->pins);
}

/* Every tile of rows reads the whole filter, so one in a layout that is slow to read is worth a copy. One
 * with a group skew needs it. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    collector c = {problem, device, pins, list};
    wk_config base = {0};
    const wk_mma_product as_given = product_of(problem, base.knob);
    const bool has_skew = problem->group_skew[WK_W] != 0;
    if (!has_skew)
        wk_mma_search(&as_given, &device->info, &base, pins, collect, &c);

    base.knob[REPACK_W] = 1;
    const wk_repack_job job = repack_job(problem);
    const wk_mma_product repacked = product_of(problem, base.knob);
    const bool helps = has_skew || repacked.b.access > as_given.b.access || as_given.b.skipped > 0;
    if (!wk_repack_fits(&job) || !(helps || pins->knob[REPACK_W] == 1))
        return;
    base.workspace_bytes = wk_tensor_bytes(&job.to);
    base.microseconds = wk_repack_microseconds(&device->info, &job);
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
    wk_kernel_spec spec =
        wk_spec_with_epilogue("conv_mma", problem, !product.y_by_columns && layout.y_access > 1);
    wk_mma_add_defines(knob, &layout, &spec);
    wk_add_defines(&spec, (wk_define[]){
                              {"STAGED_STORE", knob[WK_MMA_STORE] == WK_MMA_STAGED},
                              {"MMA_A_TYPE", (int)wk_conv_mma_instruction_type(problem, WK_X)},
                              {"MMA_B_TYPE", (int)wk_conv_mma_instruction_type(problem, WK_W)},
                              {"SUMS_ROWS_OF_A", wk_problem_has(problem, WK_W_ZERO_POINT)},
                              {"SUMS_ROWS_OF_B", problem->x_zero_point != 0},
                              {"X_RUN", layout.a.run},
                              {"X_BY_PIXELS", layout.a.by_rows},
                              {"SMALL_OFFSETS", wk_conv_mma_has_small_offsets(problem)},
                              {"TAP_MASKS", wk_conv_mma_has_tap_masks(&problem->conv)},
                              {"W_RUN", layout.b.run},
                              {"Y_ACCESS", layout.y_access},
                              {"Y_BY_PIXELS", product.y_by_columns},
                              {"GROUP_SKEWS", !wk_only_filter_has_group_skew(problem)},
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
    return (conv_mma_args){
        .tiles_across = wk_divisor(wk_divide_up(conv.filters, knob[WK_TILE_N])),
        .groups = wk_divisor(conv.groups),
        .splits = wk_divisor(knob[WK_SPLIT_K]),
        .split_steps = layout->steps / knob[WK_SPLIT_K],
        .longer_splits = layout->steps % knob[WK_SPLIT_K],
        .whole_tiles_down = (int)(conv.rows / knob[WK_TILE_M]),
        .last_rows = (int)(conv.rows % knob[WK_TILE_M]),
        .jobs = (unsigned)layout->jobs,
        .x_spacing = wk_conv_mma_pixel_bytes(problem, WK_X),
        .w_spacing = w.strides[0] * wk_dtype_bits(w.dtype) / 8,
        .y_spacing = wk_conv_mma_pixel_bytes(problem, WK_Y),
        .addend_spacing = wk_conv_mma_pixel_bytes(problem, WK_ADDEND),
        .x_zero_point = problem->x_zero_point,
        .w_zero_points.stride = problem->operand[WK_W_ZERO_POINT].strides[0],
        .conv = conv,
        .epilogue = wk_epilogue_args(problem),
        .skews = wk_group_skew_args(problem),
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
        .launch = {layout.blocks, (unsigned)layout.threads, layout.shared_bytes, .overlap = overlap},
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
    .takes_group_skews = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
