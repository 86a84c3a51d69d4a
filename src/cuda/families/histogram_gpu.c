/* The histogram: kernels/histogram.cu as a family. The tile is SLICES x THREADS x TURNS, and split_k the
 * number of shares of x. */
#include "histogram.h"

#include "core/status.h"
#include "core/tensor.h"
#include "cuda/families/streaming.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/nest.h"
#include "cuda/target.h"

#include <stdio.h>
#include <stdlib.h>

enum { SLICES = WK_TILE_M, THREADS = WK_TILE_N, TURNS = WK_TILE_K };
enum { COPIES = WK_FIRST_OWN_KNOB }; /* with none, the bins are cached */
enum { CLEARING_THREADS = 256, MOST_COPIES = 32, MOST_SLICES = 12 };
static const double clearing_microseconds = 1, additions_per_microsecond = 50e3;

typedef struct {
    histogram_args args; /* without addresses */
    const wk_cuda_kernel *kernels[2];
    wk_launch_shape launches[2];
} histogram_state;

typedef struct {
    wk_nest nest; /* without the tail */
    int access, tail;
    int64_t steps;
} reading;

static reading reading_of(const wk_problem *problem)
{
    reading read = {.nest = wk_nest_of(problem, ~0U, WK_X)};
    wk_nest unending = read.nest;
    if (unending.count == 1)
        unending.loop[0].length = 0; /* which every access divides */
    read.access = wk_nest_access(problem, WK_X, &unending, NULL);
    read.tail = (int)(read.nest.loop[0].length % read.access);
    read.nest.loop[0].length -= read.tail;
    read.steps = wk_nest_steps(&read.nest) / read.access;
    return read;
}

static int64_t slice_bins(const wk_problem *problem, const int32_t *knob)
{
    return wk_divide_up(problem->operand[WK_Y].shape[0], knob[SLICES]);
}

static int64_t shared_bytes_of(const wk_problem *problem, const int32_t *knob)
{
    return knob[COPIES] > 0 ? 4 * (slice_bins(problem, knob) + 1) * knob[COPIES]
                            : INT64_C(8) * HISTOGRAM_CACHED_BINS;
}

static bool is_legal(const wk_problem *problem, const wk_device *device, const int32_t *knob)
{
    return knob[SLICES] >= 1 && knob[SLICES] <= (knob[COPIES] > 0 ? MOST_SLICES : 1) &&
           knob[THREADS] >= 128 &&
           knob[THREADS] == wk_power_of_two_over(knob[THREADS], HISTOGRAM_RESIDENT_THREADS) &&
           knob[TURNS] >= 1 && knob[TURNS] <= 8 &&
           (knob[COPIES] == 0 || knob[COPIES] == wk_power_of_two_over(knob[COPIES], MOST_COPIES)) &&
           shared_bytes_of(problem, knob) <=
               wk_target_shared_bytes(problem->compute_capability, &device->info);
}

static int64_t resident_blocks(const wk_problem *problem, const wk_device *device, const int32_t *knob)
{
    const int64_t fitting = device->info.shared_bytes_per_processor / (shared_bytes_of(problem, knob) + 1024);
    return wk_max(wk_min(HISTOGRAM_RESIDENT_THREADS / knob[THREADS], fitting), 1);
}

/* With few copies the lanes of a warp meet in banks, and without any most elements go to the counts. */
static double microseconds_of(const wk_problem *problem, const wk_device *device, const reading *read,
                              const int32_t *knob)
{
    const double elements = (double)wk_tensor_elements(&problem->operand[WK_X]), shares = knob[WK_SPLIT_K];
    const double batches =
        (double)wk_divide_up(read->steps, (int64_t)knob[WK_SPLIT_K] * knob[THREADS] * knob[TURNS]);
    const double for_element = knob[COPIES] > 0 ? 13 + 6.0 / knob[COPIES] : 30;
    const double additions =
        knob[COPIES] > 0 ? fmin(elements, shares * (double)problem->operand[WK_Y].shape[0]) : elements;
    const wk_streaming work = {
        .bytes = wk_tensor_element_bytes(&problem->operand[WK_X]),
        .blocks = shares * knob[SLICES],
        .resident_blocks = (double)resident_blocks(problem, device, knob),
        .threads = knob[THREADS],
        .instructions = batches * knob[TURNS] * (8 + read->access * for_element) +
                        2.0 * (double)shared_bytes_of(problem, knob) / knob[THREADS],
        .trips = batches,
    };
    const double waves = ceil(work.blocks / work.resident_blocks / device->info.processors);
    return (1 + waves) * clearing_microseconds + wk_streaming_microseconds(device, &work) +
           additions / additions_per_microsecond;
}

static void propose_shares(const wk_problem *problem, const wk_device *device, wk_config config,
                           const wk_config *pins, wk_config_list *list)
{
    const reading read = reading_of(problem);
    int32_t *knob = config.knob;
    const int64_t least = (wk_tensor_elements(&problem->operand[WK_X]) >> 31) + 1;
    const int64_t batches = wk_divide_up(read.steps, (int64_t)knob[THREADS] * knob[TURNS]),
                  most = INT32_MAX / knob[SLICES];
    for (int waves = 1, before = 0; waves <= 2; waves++) {
        const int64_t filling =
            waves * resident_blocks(problem, device, knob) * device->info.processors / knob[SLICES];
        knob[WK_SPLIT_K] =
            wk_pinned_or(pins, WK_SPLIT_K, wk_min(wk_max(wk_min(filling, batches), least), most));
        if (knob[WK_SPLIT_K] == before || knob[WK_SPLIT_K] < least || knob[WK_SPLIT_K] > most)
            return;
        config.microseconds = microseconds_of(problem, device, &read, knob);
        wk_config_list_add(list, &config, pins);
        before = knob[WK_SPLIT_K];
    }
}

/* The most copies that leave half the shared memory to the cache of loads; one copy; and none if the bins
 * are many. */
static void propose_copies(const wk_problem *problem, const wk_device *device, wk_config config,
                           const wk_config *pins, wk_config_list *list)
{
    const int64_t room = wk_target_shared_bytes(problem->compute_capability, &device->info) / 2;
    bool has_several = false;
    for (int copies = MOST_COPIES; copies >= 0; copies = copies > 0 ? copies / 2 : -1) {
        config.knob[COPIES] = copies;
        if (!is_legal(problem, device, config.knob))
            continue;
        const bool is_roomy =
            shared_bytes_of(problem, config.knob) * (HISTOGRAM_RESIDENT_THREADS / config.knob[THREADS]) <=
            room;
        if (pins->knob[COPIES] == copies || copies == 1 || (!has_several && (is_roomy || copies == 0)))
            propose_shares(problem, device, config, pins, list);
        has_several |= is_roomy;
    }
}

/* With the fewest slices that fit, and with one, which may have to cache. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    static const int tiles[][2] = {{1024, 4}, {1024, 8}, {1024, 2}, {512, 4}, {512, 8}};
    const int64_t fitting = wk_target_shared_bytes(problem->compute_capability, &device->info) / 4 - 1;
    const int slices = (int)wk_divide_up(problem->operand[WK_Y].shape[0], fitting);
    if (pins->knob[THREADS] != WK_UNPINNED) {
        propose_copies(problem, device,
                       (wk_config){.knob = {pins->knob[SLICES], pins->knob[THREADS], pins->knob[TURNS]}},
                       pins, list);
        return;
    }
    for (int index = 0; index < WK_COUNT(tiles); index++) {
        propose_copies(problem, device, (wk_config){.knob = {1, tiles[index][0], tiles[index][1]}}, pins,
                       list);
        if (slices > 1)
            propose_copies(problem, device, (wk_config){.knob = {slices, tiles[index][0], tiles[index][1]}},
                           pins, list);
    }
}

static wk_kernel_spec spec_of(const wk_problem *problem, int method, const int32_t *tile, wk_dtype dtype,
                              const reading *read)
{
    return (wk_kernel_spec){.name = "histogram",
                            .defines = {{"METHOD", method},
                                        {"SLICES", tile[SLICES]},
                                        {"THREADS", tile[THREADS]},
                                        {"TURNS", tile[TURNS]},
                                        {"IN_TYPE", (int)dtype},
                                        {"ACCESS", read->access},
                                        {"LOOPS", wk_compiled_loops(read->nest.count)},
                                        {"IS_LONG", wk_nest_is_long(&(nest_args){.steps = read->steps})}},
                            .compute_capability = problem->compute_capability};
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const reading read = reading_of(problem), nothing = {.nest = {.count = 1}, .access = 1};
    const int32_t *knob = config->knob;
    specs[0] = spec_of(problem, HISTOGRAM_CLEAR, (const int32_t[]){1, CLEARING_THREADS, 1}, WK_F32, &nothing);
    specs[1] = spec_of(problem, knob[COPIES] > 0 ? HISTOGRAM_IN_SHARED : HISTOGRAM_CACHED, knob,
                       problem->operand[WK_X].dtype, &read);
    return 2;
}

/* A power of two changes no bin, and keeps the kernel's reciprocal and remainder clear of underflow. */
static histogram_args args_of(const wk_problem *problem, const int32_t *knob)
{
    const reading read = reading_of(problem);
    const wk_tensor *y = &problem->operand[WK_Y];
    const float width = problem->parameter[1] - problem->parameter[0];
    const int scale = -(int)wk_max(wk_min(ilogbf(width), 64), -64);
    return (histogram_args){.count_stride = y->strides[0],
                            .elements = wk_nest_args(&read.nest, read.access),
                            .tail = read.tail,
                            .bins = (unsigned)y->shape[0],
                            .slice_bins = (unsigned)slice_bins(problem, knob),
                            .copy_bits = knob[COPIES] > 0 ? __builtin_ctz((unsigned)knob[COPIES]) : 0,
                            .lowest = problem->parameter[0],
                            .highest = problem->parameter[1],
                            .factor = ldexpf((float)y->shape[0], scale),
                            .width = ldexpf(width, scale),
                            .reciprocal = 1 / ldexpf(width, scale)};
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const int32_t *knob = config->knob;
    const bool overlap = problem->compute_capability >= 90;
    histogram_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state =
        (histogram_state){.args = args_of(problem, knob),
                          .launches = {{wk_divide_up(problem->operand[WK_Y].shape[0], CLEARING_THREADS),
                                        CLEARING_THREADS, .overlap = overlap},
                                       {(int64_t)knob[WK_SPLIT_K] * knob[SLICES], (unsigned)knob[THREADS],
                                        (unsigned)shared_bytes_of(problem, knob), .overlap = overlap}}};
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    WK_TRY(wk_cuda_kernel_get(device, &specs[0], &state->kernels[0]));
    return wk_cuda_kernel_get(device, &specs[1], &state->kernels[1]);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const histogram_state *state = prepared;
    histogram_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.counts = buffers->operand[WK_Y];
    WK_TRY(wk_cuda_launch(state->kernels[0], &state->launches[0], &args, stream));
    return wk_cuda_launch(state->kernels[1], &state->launches[1], &args, stream);
}

const wk_family wk_histogram_gpu = {
    .name = "histogram_gpu",
    .op = WK_OP_HISTOGRAM,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{.name = "copies"}, {0}},
    .supports = wk_streaming_supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
