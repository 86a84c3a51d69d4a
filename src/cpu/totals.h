/* What the CPU's reductions, pooling and histogram share: reading runs of x, and storing totals. */
#pragma once

#include "core/family.h"
#include "core/reduction.h"
#include "cpu/microkernels/microkernels.h"

enum { WK_TOTALS_RUN = 256 };

/* A plan's state. */
typedef struct {
    wk_problem problem;
    const wk_microkernels *microkernels;
    int threads, splits;
} wk_totals_state;

const char *wk_totals_supports(const wk_problem *problem, const wk_device *device);

/* Those that are worth starting. */
int wk_totals_threads(const wk_problem *problem, const wk_device *device);

wk_config wk_totals_config(const wk_problem *problem, const wk_device *device, int64_t splits);

wk_status wk_totals_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                            wk_prepared *prepared);

/* At most WK_TOTALS_RUN elements of x. */
void wk_totals_read(const wk_totals_state *state, const wk_buffers *buffers, int64_t first, int64_t stride,
                    int64_t count, float *values);

/* To each output, at its offset. `count` is as for wk_total_result. */
void wk_totals_store(const wk_problem *problem, const wk_buffers *buffers, const int64_t offset[WK_OPERANDS],
                     const wk_total *total, int64_t count);
