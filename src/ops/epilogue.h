/* The epilogue, which every sum of products shares. */
#pragma once

#include "core/problem.h"

/* Checks `given`, which may be NULL, against the checked x and y in `operands`. Adds its tensors to those,
 * and all else to the problem. */
wk_status wk_read_epilogue(const wk_epilogue *given, int64_t channels, const wk_tensor *operands[WK_OPERANDS],
                           wk_problem *problem);

/* Checks a tensor that has a value for each of y's channels, or one for all of them. */
wk_status wk_check_channel_values(const char *name, const wk_tensor *values, int64_t channels);

/* The pieces that a map has too. Only the parameters that the activation reads are kept. */
wk_status wk_read_activation(wk_activation activation, const float parameter[2], wk_problem *problem);
wk_status wk_read_expression(const char *expression, wk_problem *problem);
wk_status wk_check_zero_point(const char *name, int32_t zero_point);
