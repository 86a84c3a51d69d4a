/* A short depthwise filter along adjacent pixels: kernels/conv_line.cu as a family. Tile M is a warp's
 * outputs. */
#include "conv_line.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/fitted.h"
#include "cuda/families/streaming.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/runs.h"

#include <stdio.h>
#include <stdlib.h>

enum { OVERLAP = WK_FIRST_OWN_KNOB };
enum { WARP_RUN = 32 * LINE_RUN, MOST_TURNS = 4, MOST_REACH = 17, MOST_LENGTH = 1 << 29 };

/* Fitted on an H200. */
FITTED struct {
    double warp, run, end; /* instructions; the last for each element of a run at the end of a line */
    double memory_time;    /* against streaming.h's nominal one */
} wk_line_model = {
    .warp = 40,
    .run = 50,
    .end = 2,
    .memory_time = 0.71,
};
#define MODEL wk_line_model

typedef struct {
    conv_line_args args; /* without addresses */
    int64_t first_tap_bytes;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} line_state;

static bool has_wide_floats_in_lines(const wk_tensor *tensor)
{
    return !wk_dtype_is_integer(tensor->dtype) && wk_dtype_bits(tensor->dtype) >= 16 &&
           tensor->strides[WK_AXIS_WIDTH] == 1;
}

/* A line that is not aligned may reach into one more. */
static int64_t stretches_of(const wk_problem *problem, int64_t stretch)
{
    const wk_tensor *y = &problem->operand[WK_Y];
    const bool is_aligned =
        wk_dtype_bits(y->dtype) == 16 && wk_run_along(y, WK_AXIS_WIDTH, LINE_RUN) == LINE_RUN;
    return wk_divide_up(problem->conv.width.out + (is_aligned ? 0 : LINE_RUN - 1), stretch);
}

static int64_t warps_of(const wk_problem *problem, int64_t stretch)
{
    return wk_tensor_elements(&problem->operand[WK_Y]) / problem->conv.width.out *
           stretches_of(problem, stretch);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_conv_axis *width = &conv->width;
    if (conv->c != conv->groups || conv->k != conv->groups)
        return "needs one input and one output channel in each group";
    if (!wk_axis_is_pointwise(&conv->depth) || !wk_axis_is_pointwise(&conv->height) || width->stride != 1 ||
        wk_axis_reach(width) > MOST_REACH)
        return "needs a filter along the width alone, at stride 1, that reaches at most 17 pixels";
    if (!has_wide_floats_in_lines(&problem->operand[WK_X]) ||
        !has_wide_floats_in_lines(&problem->operand[WK_Y]) ||
        (wk_problem_has(problem, WK_ADDEND) && !has_wide_floats_in_lines(&problem->operand[WK_ADDEND])))
        return "needs f16, bf16 or f32 tensors whose pixels are adjacent";
    if (width->in + width->pad_before + width->pad_after > MOST_LENGTH ||
        warps_of(problem, WARP_RUN) > MOST_LENGTH)
        return "needs at most 2^29 pixels in a line, and as few stretches of 256 in all";
    return NULL;
}

static double microseconds_of(const wk_problem *problem, const wk_device *device, int turns)
{
    const wk_conv_axis *width = &problem->conv.width;
    const double span = (double)(LINE_RUN + wk_axis_reach(width)),
                 bits = wk_dtype_bits(problem->operand[WK_X].dtype);
    const double stretches = (double)stretches_of(problem, (int64_t)turns * WARP_RUN);
    const double at_ends = fmin(2 / stretches, 2),
                 busy_turns = ceil((double)width->out / WARP_RUN) / stretches;
    const double registers =
        32 + span + turns * (span * bits / 32 + 6) * (1 + wk_problem_has(problem, WK_ADDEND));
    const wk_streaming work = {
        .bytes = MODEL.memory_time * (wk_tensor_element_bytes(&problem->operand[WK_X]) +
                                      wk_tensor_element_bytes(&problem->operand[WK_Y]) +
                                      wk_tensor_element_bytes(&problem->operand[WK_ADDEND])),
        .blocks = (double)wk_divide_up(warps_of(problem, (int64_t)turns * WARP_RUN), LINE_THREADS / 32),
        .resident_blocks = floor(65536.0 / LINE_THREADS / registers),
        .threads = LINE_THREADS,
        .instructions = MODEL.warp + busy_turns * (MODEL.run + 2 * span + LINE_RUN * (double)width->filter) +
                        at_ends * MODEL.end * (span + LINE_RUN),
        .trips = 1,
    };
    return wk_streaming_microseconds(device, &work);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const int overlaps = problem->compute_capability >= 90;
    for (int turns = 1; turns <= MOST_TURNS; turns *= 2) {
        const wk_config config = {
            .knob = {turns * WARP_RUN, 1, 1, 1, [OVERLAP] = overlaps && pins->knob[OVERLAP] != 0},
            .microseconds = microseconds_of(problem, device, turns)};
        wk_config_list_add(list, &config, pins);
    }
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    specs[0] = wk_spec_with_epilogue("conv_line", problem, false);
    wk_add_defines(&specs[0], (wk_define[]){{"FILTER_W", (int)problem->conv.width.filter},
                                            {"DILATION", (int)problem->conv.width.dilation},
                                            {"TURNS", config->knob[WK_TILE_M] / WARP_RUN},
                                            {0}});
    return 1;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const wk_conv_geometry *conv = &problem->conv;
    wk_tensor w = wk_filter_as_given(problem);
    const int64_t stretch = config->knob[WK_TILE_M], first_tap = wk_follow_window(problem, &w);
    line_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (line_state){
        .args = {.x_strides = wk_strides_of(&problem->operand[WK_X]),
                 .filter_stride = w.strides[0],
                 .tap_stride = w.strides[WK_AXIS_WIDTH],
                 .stretches = wk_divisor(stretches_of(problem, stretch)),
                 .height = wk_divisor(conv->height.out),
                 .depth = wk_divisor(conv->depth.out),
                 .channels = wk_divisor(conv->k),
                 .warps = (int)warps_of(problem, stretch),
                 .in = (int)conv->width.in,
                 .out = (int)conv->width.out,
                 .pad = (int)conv->width.pad_before,
                 .epilogue = wk_epilogue_args(problem)},
        .first_tap_bytes = first_tap * wk_dtype_bits(w.dtype) / 8,
        .launch = {.blocks = wk_divide_up(warps_of(problem, stretch), LINE_THREADS / 32),
                   .threads = LINE_THREADS,
                   .overlap = config->knob[OVERLAP] != 0},
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "fma.f32");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const line_state *state = prepared;
    conv_line_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.w = (const char *)buffers->operand[WK_W] + state->first_tap_bytes;
    wk_epilogue_point(&args.epilogue, buffers);
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}

const wk_family wk_conv_line = {
    .name = "conv_line",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{.name = "overlap", .at_run_time = true}, {0}},
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
