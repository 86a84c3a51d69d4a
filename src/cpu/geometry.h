/* Where a convolution's pixels and taps lie in memory. */
#pragma once

#include "core/problem.h"
#include "cpu/microkernels/microkernels.h"
#include "cpu/span.h"

typedef struct {
    int64_t depth, height, width;
} wk_place;

/* The inputs that one output pixel reads. Offsets wrap around, since one in the padding may fit no integer.
 */
typedef struct {
    uint64_t offset; /* in x, of the corner */
    wk_place corner;
    bool is_inside; /* none of it is padding */
} wk_field;

/* Consecutive terms that lie under one tap. */
typedef struct {
    uint64_t offset; /* in x, from a field's corner to the first channel */
    wk_place reach;  /* from a field's corner */
    wk_place in_filter;
    wk_span channels; /* within a group */
} wk_tap;

static inline int64_t wk_output_pixels(const wk_conv_geometry *conv)
{
    return conv->n * conv->depth.out * conv->height.out * conv->width.out;
}

static inline bool wk_is_depthwise(const wk_conv_geometry *conv)
{
    return conv->groups > 1 && conv->c == conv->groups && conv->k == conv->groups;
}

static inline bool wk_tap_is_inside(const wk_conv_geometry *conv, const wk_field *field, const wk_tap *tap)
{
    return field->is_inside ||
           ((uint64_t)(field->corner.width + tap->reach.width) < (uint64_t)conv->width.in &&
            (uint64_t)(field->corner.height + tap->reach.height) < (uint64_t)conv->height.in &&
            (uint64_t)(field->corner.depth + tap->reach.depth) < (uint64_t)conv->depth.in);
}

/* The place of an output pixel in its image. Pixels count through all images, the width fastest. */
wk_place wk_place_of_pixel(const wk_conv_geometry *conv, int64_t pixel);

/* Of pixels in a tensor that has y's shape. */
void wk_list_offsets(const wk_conv_geometry *conv, const wk_tensor *tensor, wk_span pixels, int64_t *offsets);

void wk_list_fields(const wk_problem *problem, wk_span pixels, wk_field *fields);

/* Terms count through the filter's taps, the channels fastest. Returns how many it lists. */
int64_t wk_list_taps(const wk_problem *problem, wk_span terms, wk_tap *taps);

/* Of a tap's first term, in a tensor that has the filter's shape. */
int64_t wk_offset_in_filter(const wk_tensor *filter, const wk_tap *tap);

/* From one term to the next in such a tensor, or -1 if they are not evenly spaced. */
int64_t wk_term_stride(const wk_tensor *filter);
