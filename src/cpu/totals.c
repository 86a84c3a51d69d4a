#include "cpu/totals.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"

#include <stdio.h>
#include <stdlib.h>

enum { ELEMENTS_FOR_A_THREAD = 1 << 17 };
static const double element_microseconds = 0.002;

const char *wk_totals_supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}

int wk_totals_threads(const wk_problem *problem, const wk_device *device)
{
    return (int)wk_min(1 + wk_tensor_elements(&problem->operand[WK_X]) / ELEMENTS_FOR_A_THREAD,
                       device->info.processors);
}

wk_config wk_totals_config(const wk_problem *problem, const wk_device *device, int64_t splits)
{
    const double elements = (double)wk_tensor_elements(&problem->operand[WK_X]);
    return (wk_config){.knob = {1, 1, WK_TOTALS_RUN, (int32_t)splits},
                       .microseconds =
                           1 + elements * element_microseconds / wk_totals_threads(problem, device)};
}

wk_status wk_totals_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                            wk_prepared *prepared)
{
    wk_totals_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (wk_totals_state){*problem, wk_best_microkernels(), wk_totals_threads(problem, device),
                               config->knob[WK_SPLIT_K]};
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    return WK_OK;
}

void wk_totals_read(const wk_totals_state *state, const wk_buffers *buffers, int64_t first, int64_t stride,
                    int64_t count, float *values)
{
    const wk_dtype dtype = state->problem.operand[WK_X].dtype;
    state->microkernels->widen(
        &(wk_row){dtype == WK_BOOL ? WK_U8 : dtype, buffers->operand[WK_X], first, stride}, count, values);
    for (int64_t i = 0; dtype == WK_BOOL && i < count; i++)
        values[i] = values[i] != 0 ? 1 : 0;
}

void wk_totals_store(const wk_problem *problem, const wk_buffers *buffers, const int64_t offset[WK_OPERANDS],
                     const wk_total *total, int64_t count)
{
    for (wk_operand output = WK_Y; output <= WK_SECOND_OUTPUT && wk_problem_has(problem, output); output++) {
        const wk_dtype dtype = problem->operand[output].dtype;
        void *data = buffers->operand[output];
        if (dtype == WK_S64)
            ((int64_t *)data)[offset[output]] = total->index;
        else if (dtype == WK_S32)
            ((int32_t *)data)[offset[output]] = (int32_t)total->index;
        else
            wk_store_float(dtype, data, offset[output],
                           (float)wk_total_result(problem, output, total, count));
    }
}
