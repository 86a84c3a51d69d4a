/* What every device needs to know about a map. */
#pragma once

#include "core/nest.h"
#include "core/operations.h"

int wk_map_inputs(const wk_problem *problem);

/* Whether it is a copy that passes through no float: within a type but bool, or between s32 and s64. */
bool wk_map_is_exact_copy(const wk_problem *problem);

/* The loops in y's order. In an s4 y the first is the packed one, even if it has length 1. */
wk_nest wk_map_nest(const wk_problem *problem);

/* The loop along which an operand moves least, of those without a bit in `skipped`; -1 if it moves along
 * none.
 */
int wk_fastest_loop(const wk_nest *nest, int slot, unsigned skipped);

/* These two are the arithmetic, in place in the values of a: up to the activation, and after it. `b` and
 * `scales` are read only if the problem has them. An expression counts as the sum of a and b. */
void wk_map_combine(const wk_problem *problem, float *values, const float *b, int64_t count);
void wk_map_rescale(const wk_problem *problem, float *values, const float *scales, int64_t count);
