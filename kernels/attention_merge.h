/* The arguments of attention_merge.cu. The host includes this file too. */
#pragma once

#include "parts/attention_args.h"

enum { MERGE_THREADS = 128, MERGE_COLUMNS = 16 /* of a warp */ };

typedef struct {
    attention_tensor parts, softmax; /* the results of split sweeps: see parts/attention_sweep.h */
    attention_tensor result, log_sum_exp;
    divisor row_warps, rows, heads;
    int warps, splits, size;
} attention_merge_args;
