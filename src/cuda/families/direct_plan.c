/* The direct convolutions, from a problem to a launch. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/direct_tier.h"
#include "cuda/kernel.h"
#include "parts/direct_args.h"

#include <stdio.h>
#include <stdlib.h>

/* With these, a tile that hangs over the end of the longest axis stays below 2^31. */
enum { MOST_LENGTH = 1 << 30, MOST_STRIDE = 64, MOST_DILATION = 4096, MOST_TAPS = 1 << 15 };

/* Launch bounds ask for no more than every target holds, nor for more than the shared memory of any does. */
enum { PORTABLE_WARPS = 32, PORTABLE_BLOCKS = 16, LARGEST_SHARED_BYTES = 228 << 10 };

typedef struct {
    direct_args args; /* without addresses */
    int64_t first_tap_bytes;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} direct_state;

static bool axis_fits(const wk_conv_axis *axis)
{
    return axis->in + axis->pad_before + axis->pad_after <= MOST_LENGTH && axis->stride <= MOST_STRIDE &&
           axis->dilation <= MOST_DILATION;
}

const char *wk_direct_limit(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor w = wk_filter_as_given(problem);
    if (!axis_fits(&conv->depth) || !axis_fits(&conv->height) || !axis_fits(&conv->width))
        return "needs strides of at most 64, dilations of at most 4096 and padded axes of at most 2^30";
    if (wk_problem_terms(problem) > MOST_TAPS) /* which also keeps integer sums from overflowing */
        return "needs at most 32768 taps";
    if (conv->k > MOST_LENGTH || wk_tensor_bytes(&w) > INT32_MAX)
        return "needs at most 2^30 channels, and a filter of under 2 GiB";
    return NULL;
}

const char *wk_direct_supports_depthwise(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    if (problem->conv.c != problem->conv.groups)
        return "needs one input channel in each group";
    if (problem->operand[WK_X].dtype == WK_S4)
        return "needs inputs of at least 8 bits";
    if (problem->operand[WK_Y].dtype == WK_S4 && problem->conv.k % 2 != 0)
        return "needs K to be even for an output of s4";
    return wk_direct_limit(problem);
}

/* ---- The view ---- */

static wk_direct_axis split_axis(const wk_conv_axis *axis, bool in_phases)
{
    const int64_t dilation = in_phases ? axis->dilation : 1;
    int64_t stride = 1, spacing = 1; /* the least for which spacing * axis->stride is stride * dilation */
    while (spacing * axis->stride != stride * dilation)
        if (spacing * axis->stride < stride * dilation)
            spacing++;
        else
            stride++;
    return (wk_direct_axis){*axis, (int)spacing, (int)wk_min(spacing, axis->out), (int)stride,
                            (int)wk_divide_up(axis->out, spacing)};
}

static wk_tensor turned(const wk_tensor *tensor, bool turns)
{
    wk_tensor result = *tensor;
    for (int axis = WK_AXIS_HEIGHT; turns && axis <= WK_AXIS_WIDTH; axis++) {
        result.shape[axis] = tensor->shape[WK_AXIS_HEIGHT + WK_AXIS_WIDTH - axis];
        result.strides[axis] = tensor->strides[WK_AXIS_HEIGHT + WK_AXIS_WIDTH - axis];
    }
    return result;
}

wk_direct_view wk_direct_view_of(const wk_direct_family *family, const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_conv_axis *long_axis = family->long_axis == WK_AXIS_HEIGHT ? &conv->height : &conv->width;
    const bool turns = long_axis->out == 1 && long_axis->filter == 1;
    const bool has_addend = wk_problem_has(problem, WK_ADDEND);
    const wk_tensor w = wk_filter_as_given(problem);
    return (wk_direct_view){
        .problem = problem,
        .depth = split_axis(&conv->depth, false),
        .height = split_axis(turns ? &conv->width : &conv->height, true),
        .width = split_axis(turns ? &conv->height : &conv->width, family->phases_width),
        .x = turned(&problem->operand[WK_X], turns),
        .w = turned(&w, turns),
        .y = turned(&problem->operand[WK_Y], turns),
        .addend = turned(&problem->operand[has_addend ? WK_ADDEND : WK_Y], turns),
        .multiplier = (int)(conv->k / conv->c),
        .taps = (int)wk_problem_terms(problem),
        .x_bits = wk_dtype_bits(problem->operand[WK_X].dtype),
        .y_bits = wk_dtype_bits(problem->operand[WK_Y].dtype),
        .epilogue_registers = wk_problem_has(problem, WK_BIAS) + wk_problem_has(problem, WK_SCALE) +
                              wk_problem_has(problem, WK_OUT_SCALE),
        .has_addend = has_addend,
        .is_integer = wk_dtype_is_integer(w.dtype),
    };
}

int wk_vector_along(const wk_tensor *tensor, int axis, int most)
{
    if (tensor->strides[axis] != 1)
        return 1;
    int64_t multiples = most | tensor->shape[axis] | tensor->alignment * 8 / wk_dtype_bits(tensor->dtype);
    for (int other = 0; other < tensor->rank; other++)
        if (other != axis)
            multiples |= tensor->strides[other];
    return (int)(multiples & -multiples);
}

static int64_t tiles_along(const wk_direct_axis *axis, int tile_length)
{
    return axis->phases * wk_divide_up(axis->outputs, tile_length);
}

int64_t wk_direct_tiles(const wk_direct_view *view, const wk_direct_layout *layout)
{
    return view->problem->conv.n * view->depth.outputs * tiles_along(&view->height, layout->tile_height) *
           tiles_along(&view->width, layout->tile_width);
}

static int64_t channel_tiles(const wk_direct_view *view, const int32_t *knob)
{
    return wk_divide_up(view->problem->conv.k, knob[WK_TILE_N]);
}

int64_t wk_direct_blocks(const wk_direct_view *view, const int32_t *knob, const wk_direct_layout *layout)
{
    return wk_divide_up(wk_direct_tiles(view, layout), layout->block_tiles) * channel_tiles(view, knob);
}

/* ---- From a configuration to a launch ---- */

int wk_direct_specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                         wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const wk_direct_family *family = wk_direct_family_of(config);
    const wk_direct_view view = wk_direct_view_of(family, problem);
    wk_direct_layout layout;
    (void)family->lay_out(&view, config->knob, &layout); /* legal: the search made it */
    /* A depthwise kernel makes its own wide accesses, and may hold one channel twice in a pair. */
    specs[0] = wk_spec_with_epilogue(config->family->name, problem,
                                     problem->conv.c > problem->conv.groups && wk_pairs_are_aligned(problem));
    const int64_t blocks = wk_min(wk_direct_blocks_by_registers(&layout, PORTABLE_WARPS),
                                  LARGEST_SHARED_BYTES / layout.shared_bytes);
    wk_add_defines(specs, (wk_define[]){
                              {"THREADS", layout.threads},
                              {"BLOCKS", (int)wk_min(blocks, PORTABLE_BLOCKS)},
                              {"TILE_N", config->knob[WK_TILE_N]},
                              {"FILTER_D", (int)view.depth.conv.filter},
                              {"FILTER_H", (int)view.height.conv.filter},
                              {"FILTER_W", (int)view.width.conv.filter},
                              {"STRIDE_H", view.height.stride},
                              {"STRIDE_W", view.width.stride},
                              {"HAS_X_ZERO_POINT", problem->x_zero_point != 0},
                              {"HAS_W_ZERO_POINT", wk_problem_has(problem, WK_W_ZERO_POINT)},
                              {0},
                          });
    family->define(&view, config->knob, specs);
    return 1;
}

static direct_axis axis_args(const wk_direct_axis *axis, int tile_length)
{
    return (direct_axis){
        .tiles = wk_divisor(tiles_along(axis, tile_length)),
        .phases = wk_divisor(axis->phases),
        .spacing = wk_divisor(axis->spacing),
        .tile_length = tile_length,
        .in = (int)axis->conv.in,
        .out = (int)axis->conv.out,
        .stride = (int)axis->conv.stride,
        .dilation = (int)axis->conv.dilation,
        .pad = (int)axis->conv.pad_before,
    };
}

static void place_filter(const wk_direct_view *view, direct_state *state)
{
    wk_tensor w = view->w;
    state->first_tap_bytes = wk_follow_window(view->problem, &w) * wk_dtype_bits(w.dtype) / 8;
    state->args.w_strides = wk_strides_of(&w);
}

static direct_args arguments(const wk_direct_view *view, const int32_t *knob, const wk_direct_layout *layout)
{
    const wk_problem *problem = view->problem;
    direct_args args = {
        .w_zero_point.stride = problem->operand[WK_W_ZERO_POINT].strides[0],
        .x_strides = wk_strides_of(&view->x),
        .depth = axis_args(&view->depth, 1),
        .height = axis_args(&view->height, layout->tile_height),
        .width = axis_args(&view->width, layout->tile_width),
        .multiplier = wk_divisor(view->multiplier),
        .channel_tiles = wk_divisor(channel_tiles(view, knob)),
        .channels = (int)problem->conv.k,
        .tiles = (int)wk_direct_tiles(view, layout),
        .block_tiles = layout->block_tiles,
        .x_zero_point = problem->x_zero_point,
        .epilogue = wk_epilogue_args(problem),
        .w_skew = problem->group_skew[WK_W],
    };
    args.epilogue.y_strides = wk_strides_of(&view->y);
    args.epilogue.addend_strides = wk_strides_of(&view->addend);
    return args;
}

wk_status wk_direct_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                            wk_prepared *prepared)
{
    const wk_direct_family *family = wk_direct_family_of(config);
    const wk_direct_view view = wk_direct_view_of(family, problem);
    wk_direct_layout layout;
    (void)family->lay_out(&view, config->knob, &layout);
    direct_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (direct_state){
        .args = arguments(&view, config->knob, &layout),
        .launch = {.blocks = wk_direct_blocks(&view, config->knob, &layout),
                   .threads = (unsigned)layout.threads,
                   .shared_bytes = (unsigned)layout.shared_bytes,
                   .overlap = config->knob[WK_DIRECT_OVERLAP] != 0},
    };
    place_filter(&view, state);
    if (config->family->tensor_cores)
        (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m16n8k16.%s",
                       wk_dtype_name(view.x.dtype));
    else
        (void)snprintf(prepared->instruction, sizeof prepared->instruction,
                       view.is_integer ? "IMAD" : "fma.f32");

    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)wk_direct_specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, specs, &state->kernel);
}

wk_status wk_direct_run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const direct_state *state = prepared;
    direct_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.w = (const char *)buffers->operand[WK_W] + state->first_tap_bytes;
    args.w_zero_point.data = buffers->operand[WK_W_ZERO_POINT];
    wk_epilogue_point(&args.epilogue, buffers);
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}
