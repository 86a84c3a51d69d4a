/* Attention on the mma and simt tiers, which share their kernels but for the products. A plan is one sweep
 * forward, or two for the gradient. kernels/parts/attention_sweep.h says what a sweep is. */
#pragma once

#include "core/attention.h"
#include "core/family.h"

/* The tile is a block's own rows, the rows of a step and the padded head size. In a gradient it, split_k and
 * the first two knobs here are those of the sweep that owns keys. */
enum {
    WK_KNOB_WARP_ROWS = WK_FIRST_OWN_KNOB,
    WK_KNOB_STAGES,
    WK_KNOB_DQUERY_ROWS,
    WK_KNOB_DQUERY_STEP,
    WK_KNOB_DQUERY_WARP_ROWS,
    WK_KNOB_DQUERY_STAGES,
};

typedef struct {
    wk_problem problem; /* where it can be, with the heads of a group joined to the queries */
    wk_attention_sizes sizes;
    const wk_device *device;
    bool tensor_cores;
    int head_columns, value_columns, element_bytes;
    int access; /* in elements, to every input */
} wk_attention_job;

typedef enum { WK_SWEEP_FOR_Y, WK_SWEEP_FOR_DQUERY, WK_SWEEP_FOR_DKEY_AND_DVALUE } wk_attention_role;

typedef struct {
    wk_attention_role role;
    int tile_rows, step_rows, warp_rows, stages, splits;
} wk_attention_sweep;

/* What follows from those. */
typedef struct {
    int64_t heads, rows; /* that are owned */
    int64_t tiles, head_steps, steps, blocks;
    bool apart; /* dkey and dvalue have blocks of their own */
    int threads, shared_bytes;
    int held_registers; /* for sums and scores */
    int resident_blocks;
    int64_t part_bytes[2]; /* in the workspace, for each result of a split sweep */
} wk_attention_extent;

wk_attention_job wk_attention_job_of(const wk_problem *problem, const wk_device *device, bool tensor_cores);

/* Gives their number. The first is the one that may be split. */
int wk_attention_sweeps_of(const wk_attention_job *job, const wk_config *config,
                           wk_attention_sweep sweeps[2]);

wk_attention_extent wk_attention_extent_of(const wk_attention_job *job, const wk_attention_sweep *sweep);

/* Of a row of a split sweep's result in the workspace. */
int wk_attention_part_columns(const wk_attention_job *job, wk_attention_role role, int result);

double wk_attention_sweep_microseconds(const wk_attention_job *job, const wk_attention_sweep *sweep);

void wk_attention_list_sweeps(const wk_attention_job *job, const wk_config *pins, wk_config_list *list);
