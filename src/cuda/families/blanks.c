/* The outputs without terms: kernels/blanks.cu as a family. It has one configuration. */
#include "blanks.h"

#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/epilogue.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/sweep.h"

#include <stdio.h>
#include <stdlib.h>

static const double launch_microseconds = 1.5, bytes_per_processor_microsecond = 25e3;

typedef struct {
    blanks_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} blanks_state;

static int run_pairs(const wk_problem *problem)
{
    const wk_tensor *y = &problem->operand[WK_Y];
    const int bits = wk_dtype_bits(y->dtype);
    return bits >= 16 && wk_pairs_are_aligned(problem) &&
                   wk_channels_per_access(y, problem->conv.k) * bits == 128
               ? 64 / bits
               : 1;
}

static sweep sweep_of(const wk_problem *problem)
{
    const bool channels_adjoin = problem->operand[WK_Y].strides[WK_AXIS_CHANNEL] == 1;
    return wk_sweep(wk_divide_up(problem->conv.k, 2 * (int64_t)run_pairs(problem)), channels_adjoin ? 32 : 1);
}

static int64_t blocks_of(const wk_problem *problem)
{
    const sweep work = sweep_of(problem);
    return wk_divide_up(wk_tensor_elements(&problem->operand[WK_Y]) / problem->conv.k,
                        wk_sweep_pixels(&work)) *
           work.tiles_across.value;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const char *reason = wk_conv_geometry_limit(problem);
    return reason || blocks_of(problem) <= INT32_MAX ? reason : "needs y to fit 2^31 blocks";
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const sweep work = sweep_of(problem);
    const wk_config config = {
        .knob = {wk_sweep_pixels(&work), 2 * run_pairs(problem) * work.lanes.value, 1, [WK_SPLIT_K] = 1},
        .microseconds =
            launch_microseconds + wk_tensor_element_bytes(&problem->operand[WK_Y]) /
                                      (bytes_per_processor_microsecond * device->info.processors)};
    wk_config_list_add(list, &config, pins);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device, (void)config;
    specs[0] = wk_spec_with_epilogue("blanks", problem, wk_pairs_are_aligned(problem));
    wk_add_defines(&specs[0], (wk_define[]){{"RUN_PAIRS", run_pairs(problem)}, {0}});
    return 1;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    blanks_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (blanks_state){
        .args = {wk_conv_geometry_args(problem, &problem->operand[WK_W]), sweep_of(problem),
                 wk_epilogue_args(problem)},
        .launch = {.blocks = blocks_of(problem),
                   .threads = SWEEP_THREADS,
                   .overlap = problem->compute_capability >= 90},
    };
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const blanks_state *state = prepared;
    blanks_args args = state->args;
    wk_epilogue_point(&args.epilogue, buffers);
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}

const wk_family wk_blanks = {
    .name = "blanks",
    .op = WK_OP_BLANKS,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{0}},
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
