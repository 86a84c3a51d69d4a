/* The arguments of the attention kernels of the mma and simt tiers. The host includes this file too. */
#pragma once

#include "parts/attention_args.h"

/* A block owns a tile of rows, which are queries or keys, and sweeps the other side in steps.
 *
 * If a sweep is split among blocks, the results are f32 in the workspace, with a head for each split of each
 * head, and the statistic is each row's offset and total. */
typedef struct {
    attention_args attention;
    attention_tensor query, key, value, dy;
    attention_tensor result[2]; /* y and log_sum_exp; dquery; or dkey and dvalue */
    const row_terms *terms;
    int head_size, value_size;
    divisor tiles, splits;
    divisor head_steps;
    int split_steps;
} attention_sweep_args;
