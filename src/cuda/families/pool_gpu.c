/* Pooling, by one of two methods. Windows that stay within the image are three more axes of a view of x, over
 * which the reduction can run: that suits large ones. pool_windows.c takes any. */
#include "core/tensor.h"
#include "cuda/families/pool_windows.h"
#include "cuda/families/streaming.h"
#include "cuda/gpu.h"

#include <string.h>

enum { LEAST_INVARIANT_REDUCTION = 32 }; /* taps */

/* The reduction counts through a window, and indices through the image. */
static bool may_reduce(const wk_problem *problem)
{
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        if (along->pad_before > 0 || along->pad_after > 0 ||
            (wk_problem_has(problem, WK_SECOND_OUTPUT) && along->filter != along->in))
            return false;
    }
    return true;
}

static wk_problem as_reduction(const wk_problem *problem)
{
    wk_problem reduction = *problem;
    reduction.op = WK_OP_REDUCE;
    memset(&reduction.pool, 0, sizeof reduction.pool);
    reduction.reduce.op = problem->pool.kind == WK_POOL_MAX ? WK_REDUCE_MAX : WK_REDUCE_MEAN;
    wk_tensor *x = &reduction.operand[WK_X];
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        wk_tensor_set_axis(x, x->rank++, along->filter, x->strides[axis] * along->dilation);
        wk_tensor_set_axis(x, axis, along->out, x->strides[axis] * along->stride);
        for (wk_operand output = WK_Y; output < WK_OPERANDS && wk_problem_has(problem, output); output++)
            wk_tensor_set_axis(&reduction.operand[output], reduction.operand[output].rank++, 1, 0);
    }
    return reduction;
}

/* The methods sum in different orders, so under batch_invariant the window alone picks one. */
static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_conv_geometry *conv = &problem->conv;
    const bool is_fixed = problem->batch_invariant && problem->pool.kind == WK_POOL_AVERAGE;
    const bool reduces =
        may_reduce(problem) && (!is_fixed || conv->depth.filter * conv->height.filter * conv->width.filter >=
                                                 LEAST_INVARIANT_REDUCTION);
    if (reduces) {
        const wk_problem reduction = as_reduction(problem);
        wk_reduce_gpu.candidates(&reduction, device, pins, list);
    }
    if (!reduces || !is_fixed)
        wk_pool_windows.candidates(problem, device, pins, list);
}

/* Gives the problem as the method takes it. */
static const wk_family *method_of(const wk_problem *problem, const wk_config *config, wk_problem *its_problem)
{
    const bool reduces = config->knob[WK_POOL_METHOD] == WK_POOL_BY_REDUCTION;
    *its_problem = reduces ? as_reduction(problem) : *problem;
    return reduces ? &wk_reduce_gpu : &wk_pool_windows;
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    wk_problem its_problem;
    return method_of(problem, config, &its_problem)->specialise(&its_problem, device, config, specs);
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    wk_problem its_problem;
    return method_of(problem, config, &its_problem)->prepare(&its_problem, device, config, prepared);
}

/* The state of each method starts with the address of its family. */
static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const wk_family *const *method = prepared;
    return (*method)->run(prepared, buffers, stream);
}

const wk_family wk_pool_gpu = {
    .name = "pool_gpu",
    .op = WK_OP_POOL,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{.name = "method",
                                .words = (const char *const[]){"reduction", "windows", NULL},
                                .orders_sums = true},
                               {0}},
    .supports = wk_streaming_supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
