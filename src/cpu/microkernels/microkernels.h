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

/* Part of a tensor, whose values count less the zero point. */
typedef struct {
    wk_dtype dtype;
    void *data;
    int64_t first, row_stride, column_stride;
    float zero_point;
} wk_matrix;

/* Where a matrix goes as f32. Its columns come in panels of WK_MICRO_COLUMNS, so a panel_stride of that many
 * gives plain rows. */
typedef struct {
    float *values;
    int64_t row_stride, panel_stride, first_column;
} wk_packing;

/* Terms that adjoin in each of a strip's rows. */
typedef struct {
    const float *row[WK_MICRO_ROWS];
    int64_t count;
} wk_run;

/* sums[i][j] = before[i][j] + the sum over all terms t, in order, of row i's term t times panels[t][j].
 *
 * All WK_MICRO_ROWS rows must be there, though only `rows` of them count. So must the columns up to a
 * multiple of the lanes, in the panels and the sums. */
typedef struct {
    int64_t rows, columns;
    const wk_run *runs;
    int64_t run_count;
    const float *panels; /* each is [term][WK_MICRO_COLUMNS] */
    int64_t panel_stride;
    const float *before; /* NULL for zeros; it may be the sums */
    int64_t before_stride;
    float *sums[WK_MICRO_ROWS];
} wk_strip;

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
    int64_t lanes; /* of a vector; it divides WK_MICRO_COLUMNS */
    void (*multiply)(const wk_strip *strip);
    /* Likewise, but each run is one term, whose rows have a value for every column.
     */
    void (*multiply_depthwise)(const wk_strip *strip);
    /* Adds floats that are whole numbers to integer sums, which saturate, or else starts the sums with them.
     */
    void (*add_integers)(const float *values, int64_t count, bool accumulate, wk_sum *sums);
    void (*pack)(const wk_matrix *from, int64_t rows, int64_t columns, const wk_packing *to);
    void (*widen)(const wk_row *row, int64_t count, float *values);
    void (*narrow)(const float *values, int64_t count, const wk_row *row); /* s4: as the epilogue's output */
    /* Destroys the sums, which may be the output itself if that is f32. `scratch` holds 2 * count floats. */
    void (*finish)(const wk_row_epilogue *epilogue, wk_sum *sums, int64_t count, float *scratch);
    void (*activate)(wk_activation activation, const float parameter[2], float *values, int64_t count);
    void (*exponentiate)(const float *values, int64_t count, float less,
                         float *powers);                               /* e^(value - less) */
    float (*largest)(const float *values, int64_t count, float least); /* a NaN may win or lose */
    double (*sum)(const float *values, int64_t count);
    double (*sum_products)(const float *a, const float *b, double origin,
                           int64_t count); /* each less origin */
} wk_microkernels;

/* Each gives NULL if this processor cannot run the set. */
const wk_microkernels *wk_microkernels_baseline(void);
const wk_microkernels *wk_microkernels_avx2(void);
const wk_microkernels *wk_microkernels_avx512(void);

static inline const wk_microkernels *wk_best_microkernels(void)
{
    const wk_microkernels *best = wk_microkernels_avx512();
    best = best ? best : wk_microkernels_avx2();
    return best ? best : wk_microkernels_baseline();
}
