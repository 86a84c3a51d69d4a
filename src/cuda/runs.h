/* Runs of adjacent elements in a convolution's tensors, which kernels move in one access. */
#pragma once

#include "core/problem.h"

/* The most elements along an axis, a power of two of at most 16 bytes that divides `length`, that are always
 * one aligned access if they start at a multiple of their number. */
int64_t wk_run_along(const wk_tensor *tensor, int along, int64_t length);

/* Makes one line of each image if its pixels are evenly spaced. Otherwise gives false and changes nothing. */
bool wk_join_pixels(wk_tensor *tensor);
