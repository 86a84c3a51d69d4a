/* A convolution's tensors as the copy engine sees them: what it can reach, and the three tensor maps. */
#pragma once

#include "cuda/families/wgmma_tier.h"

/* Channels-last, with the address, the strides and a pixel's channels all multiples of 16 bytes. */
bool wk_fits_copy_engine(const wk_tensor *tensor);

/* The same, with evenly spaced pixels. */
bool wk_is_matrix(const wk_tensor *tensor);

bool wk_conv_has_depth(const wk_conv_geometry *conv);

/* The input pixels under a square of outputs, along one axis. */
int64_t wk_patch_side(const wk_conv_axis *axis);

/* A bit for each LOADER_* that can fetch the problem's x. */
unsigned wk_conv_loaders(const wk_problem *problem);

/* Without addresses. y's map is made only if `store_bytes` is not 0. */
wk_status wk_conv_make_maps(wk_device *device, const wk_problem *problem, const int32_t *knob,
                            int store_bytes, conv_wgmma_args *args);
