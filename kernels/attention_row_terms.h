/* The arguments of attention_row_terms.cu. The host includes this file too. */
#pragma once

#include "parts/attention_args.h"

enum { ROW_TERMS_THREADS = 256, ROW_TERMS_LANES = 8, ROW_TERMS_ROWS = ROW_TERMS_THREADS / ROW_TERMS_LANES };

typedef struct {
    attention_args attention;
    attention_tensor y, dy, log_sum_exp;
    row_terms *terms;
    divisor head_blocks;
    int value_size;
} attention_row_terms_args;
