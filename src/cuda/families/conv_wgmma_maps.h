/* A convolution's tensors as the copy engine sees them: what it can reach, and the tensor maps. */
#pragma once

#include "cuda/families/wgmma_tier.h"

/* Channels-last, with the address, the strides and a pixel's channels all multiples of 16 bytes. */
bool wk_fits_copy_engine(const wk_tensor *tensor);

/* The same, with evenly spaced pixels. */
bool wk_is_matrix(const wk_tensor *tensor);

/* Whether LOADER_STRIP can read an x whose images are single lines. */
bool wk_has_strips(const wk_tensor *x);

bool wk_conv_has_depth(const wk_conv_geometry *conv);
bool wk_conv_is_pointwise(const wk_conv_geometry *conv);

/* The input pixels under a square of outputs, along one axis. */
int64_t wk_patch_side(const wk_conv_axis *axis);

/* A bit for each LOADER_* that can fetch the problem's x, which fits the copy engine. */
unsigned wk_conv_loaders(const wk_problem *problem);

/* Those that the layout uses, without addresses. */
wk_status wk_conv_make_maps(wk_device *device, const wk_problem *problem, const int32_t *knob,
                            const wk_wgmma_layout *layout, conv_wgmma_args *args);
