/* The order is that of the model's choice for a nominal batch on a nominal device. Every plan for such
 * samples is then pinned to it, and one that cannot follow it is refused. */
#include "plan/invariance.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "plan/families.h"

#include <stdlib.h>

enum { NOMINAL_BATCH = 32, NOMINAL_PIXELS = 1 << 20, NOMINAL_PROCESSORS = 128 };

/* Shared memory goes with the architecture; the rest differs between its chips. */
static wk_device nominal_device(const wk_device *device)
{
    wk_device nominal = {.backend = device->backend, .info = device->info};
    nominal.info.processors = NOMINAL_PROCESSORS;
    nominal.info.cache_bytes = INT64_C(32) << 20;
    nominal.info.memory_bytes = INT64_C(32) << 30;
    return nominal;
}

/* Samples follow one another, whatever lies between the real ones. In a transposed matrix they are what lies
 * between the channels, so that stride goes too. */
static void set_batch(wk_tensor *tensor, int64_t n)
{
    int64_t stride = 1;
    if (tensor->shape[WK_AXIS_DEPTH] * tensor->shape[WK_AXIS_HEIGHT] * tensor->shape[WK_AXIS_WIDTH] == 1)
        wk_tensor_set_axis(tensor, WK_AXIS_CHANNEL, tensor->shape[WK_AXIS_CHANNEL], 1);
    for (int axis = WK_AXIS_CHANNEL; axis < tensor->rank; axis++)
        stride = wk_max(stride, tensor->shape[axis] * tensor->strides[axis]);
    tensor->shape[WK_AXIS_BATCH] = n;
    tensor->strides[WK_AXIS_BATCH] = n == 1 ? 0 : wk_round_up(stride, tensor->dtype == WK_S4 ? 2 : 1);
}

static wk_problem nominal_problem(const wk_problem *problem, int64_t n)
{
    wk_problem nominal = *problem;
    nominal.conv.n = n;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (!wk_problem_has(problem, operand))
            continue;
        nominal.operand[operand].alignment = WK_USEFUL_ALIGNMENT;
        if (operand == WK_X || operand == WK_ADDEND || operand == WK_Y)
            set_batch(&nominal.operand[operand], n);
    }
    return nominal;
}

/* Large samples come in small batches. */
static int64_t nominal_batch(const wk_conv_geometry *conv)
{
    const int64_t pixels = conv->depth.out * conv->height.out * conv->width.out;
    return wk_min(wk_divide_up(NOMINAL_PIXELS, pixels), NOMINAL_BATCH);
}

static bool serves_one_sample(wk_device *device, const wk_problem *problem, const wk_config *order)
{
    const wk_problem sample = nominal_problem(problem, 1);
    const wk_request request = {device, &sample, "", INT64_MAX, order};
    wk_config_list list = {0};
    const bool serves = wk_list_candidates(&request, &list, NULL) == WK_OK;
    free(list.items);
    return serves;
}

static wk_status take_best(wk_device *device, const wk_problem *problem, wk_config_list *list,
                           wk_config *order)
{
    for (int rank = 0; rank < list->count; rank++) {
        wk_config_list_rank_after(list, rank, 1);
        *order = wk_config_order(&list->items[rank]);
        if (serves_one_sample(device, problem, order))
            return WK_OK;
    }
    return wk_fail(WK_ERR_UNSUPPORTED, "%s has no kernel that sums in one order at every batch size",
                   device->info.name);
}

wk_status wk_choose_invariant_order(const wk_device *device, const wk_problem *problem, wk_config *order)
{
    wk_device nominal = nominal_device(device);
    const wk_problem batch = nominal_problem(problem, nominal_batch(&problem->conv));
    const wk_request request = {&nominal, &batch, "split_k=1", INT64_MAX, NULL};
    wk_config_list list = {0};
    wk_status status = wk_list_candidates(&request, &list, NULL);
    if (status == WK_OK)
        status = take_best(&nominal, problem, &list, order);
    free(list.items);
    return status;
}
