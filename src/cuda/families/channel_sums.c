/* The bias gradient: kernels/channel_sums.cu as a family. It chooses split_k and, where channels lie apart,
 * how many of them share a block. */
#include "channel_sums.h"

#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/epilogue.h"
#include "cuda/gpu.h"
#include "cuda/partial_sums.h"
#include "cuda/sweep.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ACCESS = 8, MOST_LANES = 16, MOST_CHANNELS_APART = 4, MOST_SPLITS = 4096 };
enum { SHORTEST_RAGGED = 256, LONGEST_RAGGED = 1 << 30 };
/* From times on an H200. */
static const double launch_microseconds = 1, batch_microseconds = 0.8, round_microseconds = 0.55;
static const double end_microseconds = 1; /* in which a block adds the sums of its threads */
static const double bytes_per_processor_microsecond = 32e3;

typedef struct {
    channel_sums_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    wk_partial_sums adder; /* without a kernel if it is not used */
} sums_state;

/* How the kernel reads x. */
typedef struct {
    wk_problem pixels; /* x as a convolution's input and output */
    int access, run;
    int ragged_length; /* or 0 if all accesses lie within their lines */
    sweep work;
} reading;

/* Joins to the width the slower spatial axes that continue it. */
static void join_to_width(wk_tensor *x)
{
    for (int axis = WK_AXIS_HEIGHT; axis >= WK_AXIS_DEPTH; axis--) {
        const int64_t width = x->shape[WK_AXIS_WIDTH], stride = x->strides[width > 1 ? WK_AXIS_WIDTH : axis];
        if (x->strides[axis] != width * stride)
            continue;
        wk_tensor_set_axis(x, WK_AXIS_WIDTH, width * x->shape[axis], stride);
        wk_tensor_set_axis(x, axis, 1, 0);
    }
}

/* Narrow loads keep too few bytes in flight. Only an aligned x gives every run the same order of summing. */
static bool is_worth_ragged_lines(const wk_tensor *x, int access)
{
    return access * wk_dtype_bits(x->dtype) < 64 && x->alignment >= WK_USEFUL_ALIGNMENT &&
           x->shape[WK_AXIS_WIDTH] >= SHORTEST_RAGGED && x->shape[WK_AXIS_WIDTH] <= LONGEST_RAGGED;
}

/* `channels` bounds a block's, unless they adjoin. */
static reading reading_of(const wk_problem *problem, int channels)
{
    reading read = {.pixels = *problem};
    wk_tensor *x = &read.pixels.operand[WK_X];
    join_to_width(x);
    read.access = read.run = (int)wk_min(wk_channels_per_access(x, problem->conv.k), MOST_ACCESS);
    if (x->strides[WK_AXIS_WIDTH] == 1 && read.run == 1) {
        wk_tensor turned = *x;
        turned.strides[WK_AXIS_WIDTH] = x->strides[WK_AXIS_CHANNEL];
        turned.strides[WK_AXIS_CHANNEL] = 1;
        read.access = (int)wk_min(wk_channels_per_access(&turned, x->shape[WK_AXIS_WIDTH]), MOST_ACCESS);
        if (is_worth_ragged_lines(x, read.access)) {
            read.ragged_length = (int)x->shape[WK_AXIS_WIDTH];
            read.access = (int)wk_min(128 / wk_dtype_bits(x->dtype), MOST_ACCESS);
            wk_tensor_set_axis(x, WK_AXIS_WIDTH, wk_divide_up(read.ragged_length - 1, read.access) + 1, 0);
        } else
            wk_tensor_set_axis(x, WK_AXIS_WIDTH, x->shape[WK_AXIS_WIDTH] / read.access, read.access);
    }
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++)
        WK_CONV_AXIS(&read.pixels.conv, axis)->in = WK_CONV_AXIS(&read.pixels.conv, axis)->out =
            x->shape[axis];
    read.work = wk_sweep(wk_min(problem->conv.k, INT32_MAX) / read.run, /* more are refused */
                         x->strides[WK_AXIS_CHANNEL] == 1 ? MOST_LANES * MOST_ACCESS / read.run : channels);
    return read;
}

static wk_problem result_of(const wk_problem *problem)
{
    wk_problem result = *problem;
    result.conv.n = 1;
    return result;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const reading read = reading_of(problem, 1);
    return wk_conv_geometry_limit(&read.pixels);
}

static int64_t batches_of(const reading *read)
{
    return wk_divide_up(wk_tensor_elements(&read->pixels.operand[WK_X]) / read->pixels.conv.k,
                        wk_sweep_pixels(&read->work));
}

static wk_config configure(const wk_problem *problem, const wk_device *device, const reading *read,
                           int splits)
{
    const int processors = device->info.processors;
    const int64_t blocks = (int64_t)splits * read->work.tiles_across.value;
    const double waves = (double)wk_divide_up(blocks, (int64_t)CHANNEL_SUMS_BLOCKS * processors);
    const double waiting = (double)wk_divide_up(batches_of(read), splits) * batch_microseconds;
    const double busiest_share = (double)wk_divide_up(blocks, processors) / (double)blocks;
    const double streaming =
        busiest_share * wk_tensor_element_bytes(&problem->operand[WK_X]) / bytes_per_processor_microsecond;
    wk_config config = {
        .knob = {wk_sweep_pixels(&read->work), read->work.lanes.value * read->run, read->access, splits},
        .microseconds =
            launch_microseconds + hypot(streaming, waves * waiting + (waves - 1) * end_microseconds)};
    if (splits > 1) {
        config.workspace_bytes = wk_partial_sums_bytes(problem, splits);
        config.microseconds += wk_partial_sums_microseconds(problem, device, splits) +
                               wk_partial_sums_rounds(problem, splits) * round_microseconds;
    }
    return config;
}

/* No split, and those that give each multiprocessor a few blocks. */
static void add_splits(const wk_problem *problem, const wk_device *device, const reading *read,
                       const wk_config *pins, wk_config_list *list)
{
    const int64_t tiles = read->work.tiles_across.value, most = wk_min(MOST_SPLITS, INT32_MAX / tiles);
    int64_t before = 0;
    for (int64_t blocks = 0; blocks <= CHANNEL_SUMS_BLOCKS; blocks++) {
        const int64_t filling =
            wk_min(wk_min(blocks * device->info.processors / tiles, batches_of(read)), most);
        const int64_t splits =
            pins->knob[WK_SPLIT_K] == WK_UNPINNED ? wk_max(filling, 1) : pins->knob[WK_SPLIT_K];
        if (splits > before && splits <= most) {
            const wk_config config = configure(problem, device, read, (int)splits);
            wk_config_list_add(list, &config, pins);
        }
        before = splits;
    }
}

/* A block that has little of one channel to read spends much of its time on ending. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    int lanes = 0;
    for (int channels = 1; channels <= MOST_CHANNELS_APART; channels *= 2) {
        const reading read = reading_of(problem, channels);
        if (read.work.lanes.value > lanes)
            add_splits(problem, device, &read, pins, list);
        lanes = read.work.lanes.value;
    }
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const reading read = reading_of(problem, config->knob[WK_TILE_N]);
    const bool splits = config->knob[WK_SPLIT_K] > 1;
    specs[0] = wk_spec_with_epilogue("channel_sums", problem, false);
    wk_add_defines(&specs[0], (wk_define[]){{"ACCESS", read.access},
                                            {"RUN", read.run},
                                            {"RAGGED", read.ragged_length > 0},
                                            {"SPLIT", splits},
                                            {0}});
    specs[1] = wk_partial_sums_spec(problem);
    return 1 + splits;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const reading read = reading_of(problem, config->knob[WK_TILE_N]);
    const wk_problem result = result_of(problem);
    const int splits = config->knob[WK_SPLIT_K];
    sums_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (sums_state){
        .args =
            {
                .input = wk_conv_geometry_args(&read.pixels, &problem->operand[WK_W]),
                .result = wk_conv_geometry_args(&result, &problem->operand[WK_W]),
                .work = read.work,
                .splits = splits,
                .line_length = read.ragged_length,
                .epilogue = wk_epilogue_args(problem),
            },
        .launch =
            {
                .blocks = (int64_t)splits * read.work.tiles_across.value,
                .threads = SWEEP_THREADS,
                .shared_bytes = (unsigned)(4 * read.run * SWEEP_THREADS),
                .overlap = problem->compute_capability >= 90,
            },
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "add.f32");
    if (splits > 1)
        WK_TRY(wk_partial_sums_prepare(&result, device, splits, state->launch.overlap, &state->adder));
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const sums_state *state = prepared;
    channel_sums_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.partial_sums = buffers->workspace;
    wk_epilogue_point(&args.epilogue, buffers);
    WK_TRY(wk_cuda_launch(state->kernel, &state->launch, &args, stream));
    return state->adder.kernel ? wk_partial_sums_add(&state->adder, buffers, stream) : WK_OK;
}

const wk_family wk_channel_sums = {
    .name = "channel_sums",
    .op = WK_OP_CHANNEL_SUMS,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{0}},
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
