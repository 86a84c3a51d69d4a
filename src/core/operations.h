/* How the operations that are no sums of products use a problem's slots and settings. Their families keep
 * batch_invariant themselves, by listing only configurations whose order of summing the batch cannot change.
 */
#pragma once

#include "core/problem.h"

/* The inputs take the first slots. All operands have y's shape, with stride 0 where they broadcast. */
enum { WK_MAP_OUT_SCALE = WK_MAX_MAP_INPUTS };
#define WK_MAP_OPERANDS                                \
    {                                                  \
        "a", "b", "c", "d", "e", "f", "out_scale", "y" \
    }

/* The outputs have x's rank, and length 1 along the reduced axes. */
enum { WK_REDUCE_VARIANCE = WK_SECOND_OUTPUT };
#define WK_REDUCE_OPERANDS                     \
    {                                          \
        [WK_X] = "x", [WK_Y] = "y", "variance" \
    }

/* `parameter` holds the range. */
#define WK_HISTOGRAM_OPERANDS      \
    {                              \
        [WK_X] = "x", [WK_Y] = "y" \
    }

/* The tensors and the geometry are those of a convolution, with the window as its filter. */
enum { WK_POOL_INDICES = WK_SECOND_OUTPUT };
#define WK_POOL_OPERANDS                      \
    {                                         \
        [WK_X] = "x", [WK_Y] = "y", "indices" \
    }

/* In all four, every operand has x's rank. A statistic has length 1 along the axes of a row, and a scale, a
 * bias or the gradient of one has length 1 along the others. */
enum { WK_ROWS_DY = WK_W, WK_ROWS_GIVEN_MEAN = WK_ADDEND, WK_ROWS_GIVEN_INVERSE_DEVIATION = WK_OUT_SCALE };
enum { WK_ROWS_MEAN = WK_SECOND_OUTPUT, WK_ROWS_INVERSE_DEVIATION = WK_THIRD_OUTPUT };
enum { WK_ROWS_DSCALE = WK_SECOND_OUTPUT, WK_ROWS_DBIAS = WK_THIRD_OUTPUT };
#define WK_SOFTMAX_OPERANDS        \
    {                              \
        [WK_X] = "x", [WK_Y] = "y" \
    }
#define WK_SOFTMAX_GRADIENT_OPERANDS      \
    {                                     \
        [WK_X] = "y", "dy", [WK_Y] = "dx" \
    }
#define WK_NORM_OPERANDS                                                                                  \
    {                                                                                                     \
        [WK_X] = "x", [WK_BIAS] = "bias", [WK_SCALE] = "scale", [WK_Y] = "y", "mean", "inverse_deviation" \
    }
#define WK_NORM_GRADIENT_OPERANDS                                                            \
    {                                                                                        \
        "x", "dy", NULL, "mean", "scale", "inverse_deviation", NULL, "dx", "dscale", "dbias" \
    }

/* Every operand has the four axes of wk_attention_desc, and the mask has stride 0 where it broadcasts. The
 * statistic's last axis has length 1. `alpha` is the scale. */
enum { WK_QUERY, WK_KEY, WK_VALUE, WK_MASK, WK_GIVEN_Y, WK_GIVEN_LOG_SUM_EXP, WK_ATTENTION_DY };
enum { WK_LOG_SUM_EXP = WK_SECOND_OUTPUT };
enum { WK_DQUERY = WK_Y, WK_DKEY, WK_DVALUE };
#define WK_ATTENTION_OPERANDS                                        \
    {                                                                \
        "query", "key", "value", "mask", [WK_Y] = "y", "log_sum_exp" \
    }
#define WK_ATTENTION_GRADIENT_OPERANDS                                                        \
    {                                                                                         \
        "query", "key", "value", "mask", "y", "log_sum_exp", "dy", "dquery", "dkey", "dvalue" \
    }
