/* The tuner's buffers: enough sets of operands that going round them leaves the cache cold.
 *
 * For checking they hold small random whole numbers, so every sum is exact in whatever order it is added.
 * The numbers repeat with a long prime period, so the host knows each one without a copy of the tensors.
 * For timing they hold numbers with every bit in use: those draw more power, which slows a GPU's clock. */
#pragma once

#include "core/family.h"

typedef struct {
    wk_device *device;
    const wk_problem *problem;
    wk_stream stream;
    int sets;
    char *memory[WK_OPERANDS];
    int64_t set_bytes[WK_OPERANDS];
    char *packed_filters; /* if set, they stand in for w */
    int64_t packed_set_bytes;
    void *workspace;
} wk_scratch;

/* `scratch` starts zeroed, and is destroyed after a failure too. */
wk_status wk_scratch_create(wk_scratch *scratch, wk_device *device, const wk_problem *problem,
                            int64_t workspace_bytes);
void wk_scratch_destroy(wk_scratch *scratch);

wk_status wk_scratch_fill(const wk_scratch *scratch, bool whole_numbers);

/* After each filling, if the problem's filter is packed. */
wk_status wk_scratch_pack_filters(wk_scratch *scratch);

/* Overwrites set 0's outputs, so that one candidate's result cannot stand in for the next one's. */
wk_status wk_scratch_poison_outputs(const wk_scratch *scratch);

wk_buffers wk_scratch_set(const wk_scratch *scratch, int index);

/* The median time of a call, over at most WK_MOST_ROUNDS rounds of `calls`. */
enum { WK_MOST_ROUNDS = 9 };
wk_status wk_scratch_time(const wk_scratch *scratch, wk_timed_call *call, void *context, int calls,
                          int rounds, double *microseconds);

/* What an input of set 0 holds at an offset in elements. */
int wk_scratch_value(const wk_problem *problem, wk_operand operand, int64_t offset);
