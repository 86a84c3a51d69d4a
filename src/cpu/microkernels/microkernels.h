/* The innermost loops, once for each instruction set. They know nothing of convolution, blocking or threads.
 * Pointers need only the alignment of their elements. */
#pragma once

#include "warpknit.h"

enum {
    WK_MICRO_ROWS = 6,
    WK_MICRO_COLUMNS = 16,
    /* Panels hold floats, whatever the input type. This many products of s8 still sum exactly in one. */
    WK_MICRO_MAX_DEPTH = 1024,
    WK_MICRO_MAX_UNSIGNED_DEPTH = 256 /* and this many whose factors reach 255 */
};

/* A running sum: `integer` if the inputs are integers, or else `real`. */
typedef union {
    float real;
    int32_t integer;
} wk_sum;

/* Elements first, first + stride, ... of a tensor. The stride of s4 is taken to be 1. */
typedef struct {
    wk_dtype dtype;
    void *data;
    int64_t first, stride;
} wk_row;

/* sums[i][j] = the sum over d < depth of a[i][d] * b[d][j], for one tile of WK_MICRO_ROWS x WK_MICRO_COLUMNS.
 * a and b have no gaps. With `accumulate`, that sum is added to what `sums` holds. */
typedef void wk_multiply_tile(const float *a, const float *b, int64_t depth, wk_sum *sums,
                              int64_t sums_stride, bool accumulate);

/* The epilogue of warpknit.h for one row of sums. */
typedef struct {
    bool integer_sums, stores_exact_sums;
    const float *factors;        /* alpha * scale, for every column */
    const int32_t *integer_bias; /* each of these three is NULL or has a value for every column */
    const float *real_bias, *out_scales;
    float beta, out_zero_point;
    wk_activation activation;
    const float *parameter;
    wk_row addend; /* not read if beta is 0 */
    wk_row output; /* s4 starts on a byte, and an odd count is followed by a zero nibble */
} wk_row_epilogue;

typedef struct {
    const char *instruction;
    wk_multiply_tile *multiply_reals;
    wk_multiply_tile *multiply_integers; /* accumulating saturates */
    void (*widen)(const wk_row *row, int64_t count, float *values);
    void (*narrow)(const float *values, int64_t count, const wk_row *row); /* s4: as the epilogue's output */
    /* Destroys the sums. `scratch` has room for 2 * count floats. */
    void (*finish)(const wk_row_epilogue *epilogue, wk_sum *sums, int64_t count, float *scratch);
} wk_microkernels;

/* Each gives NULL if this processor cannot run the set. */
const wk_microkernels *wk_microkernels_baseline(void);
const wk_microkernels *wk_microkernels_avx2(void);
