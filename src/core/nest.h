/* Loops over the axes of several operands at once. */
#pragma once

#include "core/problem.h"

/* Strides are in elements. */
typedef struct {
    int64_t length;
    int64_t stride[WK_OPERANDS];
} wk_loop;

/* The fastest loop comes first. There is always one, if only of length 1. */
typedef struct {
    int count;
    wk_loop loop[WK_MAX_RANK];
} wk_nest;

enum { WK_LOGICAL_ORDER = -1 };

/* Whether the two can be one loop. */
bool wk_loop_continues(const wk_loop *inner, const wk_loop *outer);

/* The fewest loops over the axes that have a bit in `axes`, in the order in which operand `leader` lies in
 * memory, or in WK_LOGICAL_ORDER. The lengths are those of WK_X. An operand that is absent or has another
 * rank gets stride 0. */
wk_nest wk_nest_of(const wk_problem *problem, unsigned axes, int leader);

int64_t wk_nest_steps(const wk_nest *nest);

/* Adds the offsets of a step through the loops from `first` on. */
void wk_nest_add_offsets(const wk_nest *nest, int first, int64_t step, int64_t offset[WK_OPERANDS]);

/* How many adjacent elements of the fastest loop one aligned access can take, wherever a run of that many
 * starts: a power of two, of at most 16 bytes, that divides the loop's length. `outer` may be NULL. */
int wk_nest_access(const wk_problem *problem, wk_operand operand, const wk_nest *nest, const wk_nest *outer);
