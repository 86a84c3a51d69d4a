/* Forward convolution without Tensor Cores, of any type and layout: kernels/conv_simt.cu as a family. */
#include "conv_simt.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/simt_tier.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/repacking.h"

#include <stdio.h>
#include <stdlib.h>

static const double copy_microseconds = 2, copied_bytes_per_microsecond = 1e6;

/* The workspace holds the partial sums, and then the copy of the filter. */
typedef struct {
    conv_simt_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_repack copy; /* these two have no kernel if they are not used */
    wk_partial_sums adder;
    int64_t copy_offset;
} conv_state;

/* ---- The problem as products of matrices ---- */

static int64_t group_channels(const wk_problem *problem)
{
    return problem->conv.c / problem->conv.groups;
}

static wk_tensor filter_of(const wk_problem *problem, const int32_t *knob)
{
    return knob[WK_SIMT_FILTER] == WK_FILTER_COPIED ? wk_plain_filter(problem) : wk_filter_as_given(problem);
}

/* `row_stride` leads from one row of the matrix to the next. */
static wk_simt_operand operand_of(const wk_problem *problem, const wk_tensor *tensor, int64_t row_stride,
                                  bool has_zero_point)
{
    const int64_t term_stride = tensor->strides[WK_AXIS_CHANNEL];
    const bool rows_adjoin = term_stride == 0 ? row_stride <= 1 : row_stride < term_stride;
    return (wk_simt_operand){
        .bits = wk_dtype_bits(tensor->dtype),
        .access = wk_channels_per_access(tensor, group_channels(problem)),
        .rows_adjoin = rows_adjoin,
        .scattered = (rows_adjoin ? row_stride : term_stride) > 1,
        .has_zero_point = has_zero_point,
    };
}

static bool is_far(const wk_problem *problem)
{
    return wk_conv_geometry_limit(problem) != NULL;
}

static int groups_together(const wk_problem *problem, const int32_t *knob)
{
    return knob[WK_SPLIT_K] == 1 && wk_needs_partial_sums(problem, 1) ? 2 : 1;
}

static wk_simt_product product_of(const wk_problem *problem, const int32_t *knob)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *y = &problem->operand[WK_Y], w = filter_of(problem, knob);
    const int64_t filters = conv->k / conv->groups, terms = wk_problem_terms(problem);
    const int64_t pixel_stride = x->strides[conv->width.in > 1    ? WK_AXIS_WIDTH
                                            : conv->height.in > 1 ? WK_AXIS_HEIGHT
                                                                  : WK_AXIS_BATCH];
    const int together = groups_together(problem, knob);
    const bool is_integer = wk_dtype_is_integer(x->dtype);
    return (wk_simt_product){
        .rows = wk_tensor_elements(y) / conv->k,
        .columns = filters * together,
        .products = wk_divide_up(conv->groups, together),
        .taps = terms / group_channels(problem),
        .channels = group_channels(problem),
        .passes = together,
        .x = operand_of(problem, x, pixel_stride, problem->x_zero_point != 0),
        .w = operand_of(problem, &w, conv->k > 1 ? w.strides[0] : INT64_MAX,
                        wk_problem_has(problem, WK_W_ZERO_POINT)),
        .is_integer = is_integer,
        .has_long_sums = is_integer && terms > SIMT_EXACT_TERMS,
        .stores_quads = wk_pairs_are_aligned_in_groups(problem) && wk_channels_per_access(y, filters) >= 4,
        .has_addend = wk_problem_has(problem, WK_ADDEND),
        .compute_capability = problem->compute_capability,
        .bytes = wk_tensor_element_bytes(x) + wk_tensor_element_bytes(&w) + wk_tensor_element_bytes(y) +
                 wk_tensor_element_bytes(&problem->operand[WK_ADDEND]),
    };
}

/* ---- Configurations ---- */

static wk_repack_job copy_job(const wk_problem *problem)
{
    return (wk_repack_job){.from = wk_filter_as_given(problem), .to = wk_plain_filter(problem)};
}

static int64_t partial_sums_bytes(const wk_problem *problem, const int32_t *knob)
{
    const int64_t bytes = knob[WK_SPLIT_K] > 1 ? wk_partial_sums_bytes(problem, knob[WK_SPLIT_K]) : 0;
    return bytes < 0 ? bytes : wk_round_up(bytes, WK_USEFUL_ALIGNMENT);
}

static bool price(const wk_problem *problem, const wk_device *device, const wk_simt_product *product,
                  wk_config *config)
{
    const int32_t *knob = config->knob;
    wk_simt_layout layout;
    if (!wk_simt_lay_out(product, knob, &layout))
        return false;
    config->workspace_bytes = partial_sums_bytes(problem, knob);
    if (config->workspace_bytes < 0 || (knob[WK_SPLIT_K] > 1 && is_far(problem)))
        return false;
    config->microseconds = wk_simt_microseconds(product, &device->info, knob, &layout);
    if (knob[WK_SPLIT_K] > 1)
        config->microseconds += wk_partial_sums_microseconds(problem, device, knob[WK_SPLIT_K]);
    if (knob[WK_SIMT_FILTER] == WK_FILTER_AS_GIVEN)
        return true;
    const wk_repack_job job = copy_job(problem);
    config->workspace_bytes += wk_tensor_bytes(&job.to);
    config->microseconds +=
        copy_microseconds + 2 * wk_tensor_element_bytes(&job.to) / copied_bytes_per_microsecond;
    return wk_repack_fits(&job) && problem->group_skew[WK_W] == 0;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    if (problem->compute_capability < 75)
        return "needs compute capability 7.5 or later";
    const wk_simt_product product = product_of(problem, (const int32_t[WK_MAX_KNOBS]){0});
    if (wk_max(problem->conv.c, problem->conv.k) > WK_SIMT_MAX_COUNT ||
        wk_simt_padded_channels(&product) * product.taps > WK_SIMT_MAX_COUNT)
        return "needs at most 2^31 - 2^17 channels, and as few terms in a sum";
    return NULL;
}

/* Each element of a channels-first filter costs a whole sector, so a channels-last copy may pay. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const int pinned = pins->knob[WK_SIMT_FILTER];
    const int most =
        wk_filter_as_given(problem).strides[WK_AXIS_CHANNEL] > 1 ? WK_FILTER_COPIED : WK_FILTER_AS_GIVEN;
    for (int filter = WK_FILTER_AS_GIVEN; filter <= WK_FILTER_COPIED; filter++) {
        const int32_t whole[WK_MAX_KNOBS] = {[WK_SPLIT_K] = 1, [WK_SIMT_FILTER] = filter};
        const int32_t split[WK_MAX_KNOBS] = {[WK_SPLIT_K] = 2, [WK_SIMT_FILTER] = filter};
        if (pinned == WK_UNPINNED ? filter <= most : filter == pinned)
            wk_simt_search(&(wk_simt_request){problem, device, price, filter, product_of(problem, whole),
                                              product_of(problem, split), pins},
                           list);
    }
}

/* ---- From a configuration to its launches ---- */

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const int32_t *knob = config->knob;
    const wk_simt_product product = product_of(problem, knob);
    const wk_simt_layout layout = wk_simt_layout_of(&product, knob);
    const wk_repack_job job = copy_job(problem);
    int count = 1;
    specs[0] = wk_spec_with_epilogue("conv_simt", problem, wk_pairs_are_aligned_in_groups(problem));
    wk_simt_add_defines(&product, knob, &layout, &specs[0]);
    wk_add_defines(&specs[0], (wk_define[]){{"GROUPS_TOGETHER", product.passes},
                                            {"FAR", is_far(problem)},
                                            {"GROUP_SKEWS", wk_problem_has_group_skews(problem)},
                                            {0}});
    if (knob[WK_SPLIT_K] > 1)
        specs[count++] = wk_partial_sums_spec(problem);
    if (knob[WK_SIMT_FILTER] == WK_FILTER_COPIED)
        specs[count++] = wk_repack_spec(&job);
    return count;
}

static far_axis far_axis_of(const wk_conv_axis *axis, bool mirrored)
{
    return (far_axis){axis->in, axis->out,
                      (mirrored ? (axis->filter - 1) * axis->dilation : 0) - axis->pad_before};
}

static conv_state state_of(const wk_problem *problem, const int32_t *knob)
{
    const wk_simt_product product = product_of(problem, knob);
    const wk_simt_layout layout = wk_simt_layout_of(&product, knob);
    const wk_tensor w = filter_of(problem, knob);
    return (conv_state){
        .args =
            {
                .conv = wk_conv_geometry_args(problem, &w),
                .depth = far_axis_of(&problem->conv.depth, problem->conv.mirrored),
                .height = far_axis_of(&problem->conv.height, problem->conv.mirrored),
                .width = far_axis_of(&problem->conv.width, problem->conv.mirrored),
                .padded_channels = wk_divisor(layout.padded_channels),
                .taps = (int)product.taps,
                .x_zero_point = problem->x_zero_point,
                .w_zero_point.stride = problem->operand[WK_W_ZERO_POINT].strides[0],
                .skews = wk_group_skew_args(problem),
                .schedule = wk_simt_schedule(&product, knob, &layout),
                .epilogue = wk_epilogue_args(problem),
            },
        .launch = wk_simt_launch(knob, &layout),
        .copy_offset = partial_sums_bytes(problem, knob),
    };
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    conv_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = state_of(problem, knob);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "%s",
                   wk_simt_instruction(problem->operand[WK_X].dtype));

    const wk_repack_job job = copy_job(problem);
    if (knob[WK_SIMT_FILTER] == WK_FILTER_COPIED)
        WK_TRY(wk_repack_prepare(device, &job, state->launch.overlap, &state->copy));
    if (knob[WK_SPLIT_K] > 1)
        WK_TRY(
            wk_partial_sums_prepare(problem, device, knob[WK_SPLIT_K], state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const conv_state *state = prepared;
    conv_simt_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.w = buffers->operand[WK_W];
    args.w_zero_point.data = buffers->operand[WK_W_ZERO_POINT];
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    if (state->copy.kernel) {
        char *copy = (char *)buffers->workspace + state->copy_offset;
        WK_TRY(wk_repack_run(&state->copy, args.w, copy, stream));
        args.w = copy;
    }
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return state->adder.kernel ? wk_partial_sums_add(&state->adder, buffers, stream) : WK_OK;
}

const wk_family wk_conv_simt = {
    .name = "conv_simt",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .takes_group_skews = true,
    .knobs = wk_simt_knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
