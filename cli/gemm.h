/* warpknit gemm. Its flags are in gemm_flags.c; gemm.c describes each product and runs it. */
#pragma once

#include "sum.h"

/* The columns of a shape table. Each has a flag. */
enum { GEMM_M, GEMM_N, GEMM_K, GEMM_BATCH, GEMM_TRANS_A, GEMM_TRANS_B, GEMM_SIZES };

typedef struct {
    sum_flags sum;
    flag_value size[GEMM_SIZES];
    flag_value column_major;
} gemm_flags;

exit_status gemm_run(const void *given);
