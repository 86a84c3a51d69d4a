/* The weight gradient without Tensor Cores, in any layout: kernels/weight_gradient_simt.cu as a family. */
#include "weight_gradient_simt.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/simt_tier.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"

#include <stdio.h>
#include <stdlib.h>

enum { QUAD = 4 };

typedef struct {
    weight_gradient_simt_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder; /* without a kernel if it is not used */
} gradient_state;

static int64_t padded_channels(const wk_problem *problem)
{
    return wk_round_up(problem->conv.c / problem->conv.groups, QUAD);
}

static int64_t taps_of(const wk_problem *problem)
{
    return problem->conv.depth.filter * problem->conv.height.filter * problem->conv.width.filter;
}

static int64_t pixels_of(const wk_problem *problem)
{
    return wk_tensor_elements(&problem->operand[WK_W]) / problem->conv.k;
}

static wk_simt_operand operand_of(const wk_tensor *tensor, int64_t channels)
{
    return (wk_simt_operand){.bits = wk_dtype_bits(tensor->dtype),
                             .access = wk_channels_per_access(tensor, channels),
                             .rows_adjoin = tensor->strides[WK_AXIS_CHANNEL] == 1};
}

static wk_simt_product product_of(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *dy = &problem->operand[WK_W];
    return (wk_simt_product){
        .rows = taps_of(problem) * padded_channels(problem),
        .columns = conv->k / conv->groups,
        .products = conv->groups,
        .taps = 1,
        .channels = wk_round_up(pixels_of(problem), QUAD),
        .passes = 1,
        .x = operand_of(x, conv->c / conv->groups),
        .w = operand_of(dy, conv->k / conv->groups),
        .is_over_pixels = true,
        .has_addend = wk_problem_has(problem, WK_ADDEND),
        .compute_capability = problem->compute_capability,
        .bytes = wk_tensor_element_bytes(x) + wk_tensor_element_bytes(dy) +
                 wk_tensor_element_bytes(&problem->operand[WK_Y]),
    };
}

static bool price(const wk_problem *problem, const wk_device *device, const wk_simt_product *product,
                  wk_config *config)
{
    const int32_t *knob = config->knob;
    wk_simt_layout layout;
    if (knob[WK_SIMT_FILTER] != WK_FILTER_AS_GIVEN || !wk_simt_lay_out(product, knob, &layout))
        return false;
    config->microseconds = wk_simt_microseconds(product, &device->info, knob, &layout);
    if (knob[WK_SPLIT_K] == 1)
        return true;
    /* These two ask only for the sizes of y, which wk_gradient_by_taps() keeps. */
    config->workspace_bytes = wk_partial_sums_bytes(problem, knob[WK_SPLIT_K]);
    config->microseconds += wk_partial_sums_microseconds(problem, device, knob[WK_SPLIT_K]);
    return config->workspace_bytes >= 0;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    if (problem->compute_capability < 75)
        return "needs compute capability 7.5 or later";
    if (pixels_of(problem) > WK_SIMT_MAX_COUNT ||
        taps_of(problem) * padded_channels(problem) > WK_SIMT_MAX_COUNT)
        return "needs at most 2^31 - 2^17 pixels in all of dy, and as few weights in a filter";
    return wk_conv_geometry_limit(problem);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_simt_product product = product_of(problem);
    wk_simt_search(&(wk_simt_request){problem, device, price, WK_FILTER_AS_GIVEN, product, product, pins},
                   list);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const wk_simt_product product = product_of(problem);
    const wk_simt_layout layout = wk_simt_layout_of(&product, config->knob);
    const wk_problem result =
        wk_gradient_by_taps(problem); /* a gradient has no expression for a spec to point to */
    specs[0] = wk_spec_with_epilogue("weight_gradient_simt", problem, false);
    wk_simt_add_defines(&product, config->knob, &layout, &specs[0]);
    wk_add_defines(&specs[0], (wk_define[]){{"GROUPS_TOGETHER", 1}, {0}});
    specs[1] = wk_partial_sums_spec(&result);
    return 1 + (config->knob[WK_SPLIT_K] > 1);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const wk_simt_product product = product_of(problem);
    const wk_simt_layout layout = wk_simt_layout_of(&product, knob);
    const wk_problem result = wk_gradient_by_taps(problem);
    gradient_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (gradient_state){
        .args =
            {
                .conv = wk_conv_geometry_args(problem, &problem->operand[WK_W]),
                .result = wk_conv_geometry_args(&result, &problem->operand[WK_W]),
                .padded_channels = wk_divisor(padded_channels(problem)),
                .taps = (int)taps_of(problem),
                .schedule = wk_simt_schedule(&product, knob, &layout),
                .epilogue = wk_epilogue_args(&result),
            },
        .launch = wk_simt_launch(knob, &layout),
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "%s",
                   wk_simt_instruction(problem->operand[WK_X].dtype));
    if (knob[WK_SPLIT_K] > 1)
        WK_TRY(
            wk_partial_sums_prepare(&result, device, knob[WK_SPLIT_K], state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const gradient_state *state = prepared;
    weight_gradient_simt_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.dy = buffers->operand[WK_W];
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return state->adder.kernel ? wk_partial_sums_add(&state->adder, buffers, stream) : WK_OK;
}

const wk_family wk_weight_gradient_simt = {
    .name = "weight_gradient_simt",
    .op = WK_OP_WEIGHT_GRADIENT,
    .device_kind = WK_CUDA,
    .knobs = wk_simt_knobs,
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
