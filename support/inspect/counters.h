/* What is asked of ncu about each launch. */
#pragma once

#include "inspect/matrix.h"

typedef enum {
    /* Amounts, which add up over launches. */
    NANOSECONDS,
    TENSOR_PIPE_INSTRUCTIONS, /* HFMA2.MMA among them */
    TENSOR_PIPE_HFMA2,
    WARPGROUP_INSTRUCTIONS,
    BLACKWELL_INSTRUCTIONS,
    MEMORY_BYTES,
    GLOBAL_SECTORS,
    GLOBAL_SECTORS_NEEDED,
    LOCAL_SECTORS,
    SHARED_PASSES,
    SHARED_PASSES_NEEDED,

    /* Levels, which are averaged over time. The first are percentages. */
    FIRST_LEVEL,
    TENSOR_BUSY = FIRST_LEVEL,
    MEMORY_BUSY,
    L2_BUSY,
    L1_BUSY,
    SHARED_BUSY,
    PROCESSOR_BUSY,
    ISSUE_BUSY,
    OCCUPANCY,
    POSSIBLE_OCCUPANCY,
    THREADS_AN_INSTRUCTION,
    PROCESSORS,
    BLOCKS,
    REGISTERS,
    BLOCKS_BY_SLOTS, /* how many a multiprocessor could hold, if only this limited them */
    BLOCKS_BY_REGISTERS,
    BLOCKS_BY_SHARED,
    BLOCKS_BY_WARPS,
    COUNTER_COUNT
} counter;

/* One launch, or the sum of several. */
typedef struct {
    double values[COUNTER_COUNT]; /* NAN where the chip has no such counter, or ncu could not read it */
    bool has_instructions;        /* ncu counted them by name, which the next two come from */
    tally matrix;                 /* executed, each by a warp */
    int64_t lookalikes;
} readings;

#define METRIC_MODEL "device__attribute_display_name"
#define METRIC_WARP_INSTRUCTIONS "sass__inst_executed_per_opcode_with_modifier_all"
#define METRIC_THREAD_INSTRUCTIONS "sass__thread_inst_executed_true_per_opcode_with_modifier_all"

typedef struct {
    char text[2048];
} metric_list;

/* The value of ncu's --metrics. It suits every chip. */
metric_list counters_request(void);

/* The counter that a metric of ncu gives, or -1. */
int counter_of(const char *name);
