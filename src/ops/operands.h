/* Checks that the entry points share. `subject` starts a message, as in "softmax: x". */
#pragma once

#include "core/problem.h"

/* A valid tensor of f32, f16 or bf16. */
wk_status wk_check_wide_float(const char *subject, const wk_tensor *tensor);

/* Turns an axis that may count from the end into one that does not. */
wk_status wk_read_axis(const char *subject, int32_t given, int rank, int *axis);

/* A tensor as a problem holds it: with no more alignment than is useful, and stride 0 along an axis of length
 * 1. If `is_empty`, its axes of length 0 get length 1. */
wk_tensor wk_canonical_tensor(const wk_tensor *tensor, bool is_empty);

/* The view of a valid tensor, canonical, that has this shape by NumPy's rules. */
wk_status wk_broadcast(const char *subject, const wk_tensor *tensor, int rank, const int64_t *shape,
                       wk_tensor *view);

/* Checks an output that has the shape of `x` but that the axes with a bit in `reduced` all have length 1 or
 * are all left out, and gives it in the first form. */
wk_status wk_read_reduced(const char *subject, const wk_tensor *output, const wk_tensor *x, unsigned reduced,
                          wk_tensor *view);

/* Takes a run's pointers, and refuses one for an operand that the problem lacks. */
wk_status wk_take_pointers(const void *const data[WK_OPERANDS], const wk_problem *problem,
                           wk_buffers *buffers);
