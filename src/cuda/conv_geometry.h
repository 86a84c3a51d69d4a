/* The host's half of kernels/parts/conv_geometry.cuh. */
#pragma once

#include "core/problem.h"
#include "parts/conv_geometry.h"
#include "parts/group_skews.h"

/* NULL if the problem fits a conv_geometry, or else the reason. The batch and the strides have no limit. */
const char *wk_conv_geometry_limit(const wk_problem *problem);

/* `filter` says how the kernel will find w, as wk_filter_as_given() does. */
conv_geometry wk_conv_geometry_args(const wk_problem *problem, const wk_tensor *filter);

/* A mirrored filter is read backwards from its last tap. Gives `filter` the strides from tap to tap of a
 * window, and returns the element at which the window starts. */
int64_t wk_follow_window(const wk_problem *problem, wk_tensor *filter);

group_skews wk_group_skew_args(const wk_problem *problem);

/* The most adjacent channels, a power of two of at most 16 bytes, that are always one aligned access if they
 * start at a multiple of their number within a group of `channels`. It serves x, w and y. */
int wk_channels_per_access(const wk_tensor *tensor, int64_t channels);

/* Whether y and the addend hold aligned pairs of channels from the start of each group. */
bool wk_pairs_are_aligned_in_groups(const wk_problem *problem);
