/* Checks and questions on tensor layouts. */
#pragma once

#include "warpknit.h"

/* Checks type, rank, shape, strides, alignment and that the extent fits 64 bits. `name` is for the message.
 */
wk_status wk_tensor_check(const char *name, const wk_tensor *tensor);

/* The same, and that it has this shape. */
wk_status wk_tensor_check_shape(const char *name, const wk_tensor *tensor, int rank, const int64_t *shape);

/* Refuses a layout in which two elements might share an address. */
wk_status wk_tensor_check_writable(const char *name, const wk_tensor *tensor);

int64_t wk_tensor_elements(const wk_tensor *tensor);

/* Without gaps, for cost models; 0 for an operand that is absent. */
double wk_tensor_element_bytes(const wk_tensor *tensor);

/* In elements. */
int64_t wk_tensor_offset(const wk_tensor *tensor, const int64_t *index);

/* Whether the two have the same strides along every axis longer than 1. Their shapes must agree. */
bool wk_tensor_same_layout(const wk_tensor *a, const wk_tensor *b);

/* In a problem, an axis of length 1 has stride 0. */
static inline void wk_tensor_set_axis(wk_tensor *tensor, int axis, int64_t length, int64_t stride)
{
    tensor->shape[axis] = length;
    tensor->strides[axis] = length > 1 ? stride : 0;
}

/* Lowers the alignment to one that still holds any multiple of `elements` further on. */
void wk_tensor_allow_offset(wk_tensor *tensor, int64_t elements);

/* Writes a shape as "2x3x4". */
enum { WK_SHAPE_TEXT_BYTES = 22 * WK_MAX_RANK };
const char *wk_shape_text(int rank, const int64_t *shape, char text[WK_SHAPE_TEXT_BYTES]);
