/* A convolution's tensors as the copy engine sees them: what it can reach, and the tensor maps. */
#pragma once

#include "cuda/families/wgmma_tier.h"
#include "cuda/tensor_map.h"

/* Channels-last, with the address, the strides and a pixel's channels all multiples of 16 bytes. */
bool wk_fits_copy_engine(const wk_tensor *tensor);

/* WK_REACH_*, of y or of the addend. */
int wk_reach_of(const wk_tensor *tensor);

/* A filter as the five axes of its map. Strides are in bytes. */
enum { WK_FILTER_INNER, WK_FILTER_ACROSS, WK_FILTER_LINES, WK_FILTER_OUTER, WK_FILTER_GROUPS };
typedef struct {
    int form; /* FILTER_*, which says whether the input or the output channels are the inner axis */
    wk_map_tensor axes;
} wk_filter_view;

/* False if the copy engine cannot read `w`, whose shape counts the filters of all groups. */
bool wk_view_filter(const wk_tensor *w, int64_t groups, int64_t group_stride, wk_filter_view *view);

/* Whether LOADER_STRIP can read an x whose images are single lines. */
bool wk_has_strips(const wk_tensor *x);

bool wk_conv_has_depth(const wk_conv_geometry *conv);
bool wk_conv_is_pointwise(const wk_conv_geometry *conv);

/* The input pixels under a square of outputs, along one axis. */
int64_t wk_patch_side(const wk_conv_axis *axis);

bool wk_fits_im2col(const wk_conv_geometry *conv);

/* A bit for each LOADER_* that can fetch the problem's x, which fits the copy engine. */
unsigned wk_conv_loaders(const wk_problem *problem);

/* These make maps without addresses. With `by_images` no box of x or of y straddles two. */
wk_status wk_map_input(wk_device *device, const wk_problem *problem, const int32_t *knob, bool by_images,
                       int rows, tensor_map *map);
wk_status wk_map_windows(wk_device *device, const wk_conv_geometry *conv, const wk_tensor *x, int row_bytes,
                         int rows, tensor_map *map);
wk_status wk_map_filter(wk_device *device, const wk_filter_view *view, int element_bytes, const int32_t *knob,
                        tensor_map *map);
wk_status wk_map_output(wk_device *device, const wk_tensor *y, const int32_t *knob, bool by_images,
                        int box_bytes, tensor_map *map);
