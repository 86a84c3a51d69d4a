/* kernels/overlap_add.cu as a family. It has one configuration. */
#include "overlap_add.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/streaming.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

#include <stdio.h>
#include <stdlib.h>

enum { SUM_BYTES = 4, MOST_TAPS = 16, MOST_LENGTH = 1 << 26 };

typedef struct {
    overlap_add_args args; /* without addresses */
    int64_t first_tap_bytes;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} overlap_state;

static int64_t taps_of(const wk_problem *problem)
{
    return wk_divide_up(problem->conv.width.filter, problem->conv.width.stride);
}

static int run_of(const wk_problem *problem)
{
    return (int)wk_min(problem->conv.k, taps_of(problem) > 4 ? 4 : 8);
}

static int64_t threads_of(const wk_problem *problem)
{
    const int64_t channels = problem->conv.k;
    return wk_tensor_elements(&problem->operand[WK_Y]) / channels * wk_divide_up(channels, run_of(problem));
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    int64_t length = problem->conv.k;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        length = wk_max(length, wk_max(along->out + along->pad_before, along->stride));
    }
    if (taps_of(problem) > MOST_TAPS)
        return "needs at most 16 taps to reach an output along the width";
    if (length > MOST_LENGTH || wk_tensor_bytes(&problem->operand[WK_X]) / SUM_BYTES > INT32_MAX ||
        threads_of(problem) > INT32_MAX - OVERLAP_THREADS)
        return "needs under 2^31 sums and outputs, and at most 2^26 along an axis";
    return NULL;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_streaming work = {
        .bytes = wk_tensor_element_bytes(&problem->operand[WK_X]) +
                 wk_tensor_element_bytes(&problem->operand[WK_ADDEND]) +
                 wk_tensor_element_bytes(&problem->operand[WK_Y]),
        .blocks = (double)wk_divide_up(threads_of(problem), OVERLAP_THREADS),
        .resident_blocks = 8,
        .threads = OVERLAP_THREADS,
        .instructions = 80 + run_of(problem) * (8 + 5 * (double)taps_of(problem)),
        .trips = 1,
    };
    const wk_config config = {.knob = {OVERLAP_THREADS, run_of(problem), 1, [WK_SPLIT_K] = 1},
                              .microseconds = wk_streaming_microseconds(device, &work)};
    wk_config_list_add(list, &config, pins);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device, (void)config;
    const wk_conv_axis *depth = &problem->conv.depth;
    specs[0] = wk_spec_with_epilogue("overlap_add", problem, wk_pairs_are_aligned(problem));
    wk_add_defines(&specs[0], (wk_define[]){{"TAPS", (int)taps_of(problem)},
                                            {"RUN", run_of(problem)},
                                            {"ONE_RUN", run_of(problem) == problem->conv.k},
                                            {"HAS_DEPTH", depth->out > 1 || depth->pad_before > 0},
                                            {0}});
    return 1;
}

static overlap_axis axis_args(const wk_problem *problem, const wk_tensor *taps, int axis)
{
    const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
    return (overlap_axis){.out = wk_divisor(along->out),
                          .stride = wk_divisor(along->stride),
                          .in = (int)along->in,
                          .filter = (int)along->filter,
                          .pad = (int)along->pad_before,
                          .input_stride = (int)problem->operand[WK_X].strides[axis],
                          .tap_stride = (int)taps->strides[axis]};
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    overlap_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (overlap_state){
        .args = {.image_stride = (int)problem->operand[WK_X].strides[WK_AXIS_BATCH],
                 .channel_stride = (int)problem->operand[WK_W].strides[0],
                 .sum_bytes = SUM_BYTES,
                 .channels = (int)problem->conv.k,
                 .threads = (int)threads_of(problem),
                 .channel_runs = wk_divisor(wk_divide_up(problem->conv.k, run_of(problem))),
                 .epilogue = wk_epilogue_args(problem)},
        .launch = {.blocks = wk_divide_up(threads_of(problem), OVERLAP_THREADS),
                   .threads = OVERLAP_THREADS,
                   .overlap = problem->compute_capability >= 90},
    };
    wk_tensor taps = problem->operand[WK_W];
    state->first_tap_bytes = wk_follow_window(problem, &taps) * SUM_BYTES;
    state->args.depth = axis_args(problem, &taps, WK_AXIS_DEPTH);
    state->args.height = axis_args(problem, &taps, WK_AXIS_HEIGHT);
    state->args.width = axis_args(problem, &taps, WK_AXIS_WIDTH);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const overlap_state *state = prepared;
    overlap_add_args args = state->args;
    args.sums = (const char *)buffers->operand[WK_X] + state->first_tap_bytes;
    wk_epilogue_point(&args.epilogue, buffers);
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}

const wk_family wk_overlap_add = {
    .name = "overlap_add",
    .op = WK_OP_OVERLAP_ADD,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{0}},
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
