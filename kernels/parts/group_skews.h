/* For tensors whose groups do not follow one another. The host includes this file too, and
 * src/cuda/conv_geometry.h fills it. */
#pragma once

/* The bytes that each group lies further than its channel's number would put it. */
typedef struct {
    long long x, w, y, addend, bias, scale, out_scale, w_zero_point;
} group_skews;
