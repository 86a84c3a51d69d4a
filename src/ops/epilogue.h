/* The epilogue, which every sum of products shares. */
#pragma once

#include "core/problem.h"

/* Checks `given`, which may be NULL, against the checked x and y in `operands`. Adds the bias and the addend
 * to those, and the factors to the problem. */
wk_status wk_read_epilogue(const wk_epilogue *given, const wk_tensor *operands[WK_OPERANDS],
                           wk_problem *problem);
