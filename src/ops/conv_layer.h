/* What a convolution, its gradients and pooling share: the layer's geometry, and its tensors in canonical
 * form. */
#pragma once

#include "core/problem.h"

/* Of WK_AXIS_DEPTH, WK_AXIS_HEIGHT or WK_AXIS_WIDTH. */
const char *wk_spatial_name(int place);

/* Checks the range of all but `out`. The names are the entry point's, and its word for the filter's size. */
wk_status wk_check_axis(const char *name, const char *filter_name, int place, const wk_conv_axis *axis);

/* Reads the shapes of x and w and the settings, and gives y's shape. The geometry of a transposed convolution
 * is that of WK_OP_CONV_TRANSPOSED; no axis is normalised yet. */
wk_status wk_read_conv_geometry(const wk_conv_desc *desc, wk_conv_geometry *conv,
                                int64_t y_shape[WK_MAX_RANK]);

/* The same layer, from its y to its x. */
void wk_reverse_geometry(wk_conv_geometry *conv);

/* Gives the problem its checked tensors, with five axes or a value for each channel. The problem has its
 * operation, signature and geometry. The w of WK_OP_CONV_TRANSPOSED comes as (c, k / groups, taps...). */
wk_status wk_set_conv_operands(wk_problem *problem, const wk_tensor *const operands[WK_OPERANDS]);
