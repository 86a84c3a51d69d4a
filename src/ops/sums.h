/* What the entry points of all sums of products share. Each takes a problem that has its signature. */
#pragma once

#include "core/problem.h"

/* Checks the types of x and w, and keeps `math` if it matters for them. */
wk_status wk_read_types(const wk_tensor *const operands[WK_OPERANDS], wk_math math, wk_problem *problem);

/* `channels` is the number of the output's. */
wk_status wk_read_zero_points(const wk_tensor *const operands[WK_OPERANDS], int32_t x_zero_point,
                              int64_t channels, wk_problem *problem);

/* An axis whose stride is wrong for s4 that is packed along `packed_axis`, or -1. */
int wk_axis_that_splits_bytes(const wk_tensor *tensor, int packed_axis);

/* Takes a run's pointers, and refuses one for an operand that the problem lacks. */
wk_status wk_read_pointers(const void *const data[WK_OPERANDS], const wk_problem *problem,
                           wk_buffers *buffers);
