#include "cpu/geometry.h"

/* Pixels that differ only in their place along the width. */
typedef struct {
    int64_t image;
    wk_place start;
    int64_t count, after; /* the pixels of this line, and of those to come */
} line;

static wk_place unravel(int64_t index, int64_t depth, int64_t height, int64_t width)
{
    return (wk_place){index / width / height % depth, index / width % height, index % width};
}

static uint64_t offset_of(const wk_tensor *tensor, int64_t image, wk_place at)
{
    const int64_t *strides = tensor->strides;
    return (uint64_t)(image * strides[WK_AXIS_BATCH]) +
           (uint64_t)at.depth * (uint64_t)strides[WK_AXIS_DEPTH] +
           (uint64_t)at.height * (uint64_t)strides[WK_AXIS_HEIGHT] +
           (uint64_t)at.width * (uint64_t)strides[WK_AXIS_WIDTH];
}

wk_place wk_place_of_pixel(const wk_conv_geometry *conv, int64_t pixel)
{
    return unravel(pixel, conv->depth.out, conv->height.out, conv->width.out);
}

static line first_line(const wk_conv_geometry *conv, wk_span pixels)
{
    const wk_place start = wk_place_of_pixel(conv, pixels.first);
    const int64_t count = wk_min(pixels.count, conv->width.out - start.width);
    return (line){pixels.first / (conv->depth.out * conv->height.out * conv->width.out), start, count,
                  pixels.count - count};
}

static inline void next_line(const wk_conv_geometry *conv, line *at)
{
    at->count = wk_min(at->after, conv->width.out);
    at->after -= at->count;
    at->start.width = 0;
    if (++at->start.height < conv->height.out)
        return;
    at->start.height = 0;
    if (++at->start.depth < conv->depth.out)
        return;
    at->start.depth = 0;
    at->image++;
}

void wk_list_offsets(const wk_conv_geometry *conv, const wk_tensor *tensor, wk_span pixels, int64_t *offsets)
{
    const int64_t stride = tensor->strides[WK_AXIS_WIDTH];
    for (line at = first_line(conv, pixels); at.count > 0; next_line(conv, &at)) {
        const int64_t start = (int64_t)offset_of(tensor, at.image, at.start);
        for (int64_t i = 0; i < at.count; i++)
            *offsets++ = start + i * stride;
    }
}

static int64_t corner_of(const wk_conv_axis *axis, int64_t output)
{
    return output * axis->stride - axis->pad_before;
}

static bool stays_inside(const wk_conv_axis *axis, int64_t corner)
{
    return corner >= 0 && corner <= axis->in - wk_axis_reach(axis);
}

void wk_list_fields(const wk_problem *problem, wk_span pixels, wk_field *fields)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_conv_axis width = conv->width;
    const wk_tensor *x = &problem->operand[WK_X];
    const uint64_t step = (uint64_t)width.stride * (uint64_t)x->strides[WK_AXIS_WIDTH];
    for (line at = first_line(conv, pixels); at.count > 0; next_line(conv, &at)) {
        wk_place corner = {corner_of(&conv->depth, at.start.depth), corner_of(&conv->height, at.start.height),
                           corner_of(&width, at.start.width)};
        const bool line_is_inside =
            stays_inside(&conv->depth, corner.depth) && stays_inside(&conv->height, corner.height);
        uint64_t offset = offset_of(x, at.image, corner);
        for (int64_t i = 0; i < at.count; i++, offset += step, corner.width += width.stride)
            *fields++ = (wk_field){offset, corner, line_is_inside && stays_inside(&width, corner.width)};
    }
}

static int64_t reach_of(const wk_conv_axis *axis, bool mirrored, int64_t tap)
{
    return (mirrored ? axis->filter - 1 - tap : tap) * axis->dilation;
}

int64_t wk_list_taps(const wk_problem *problem, wk_span terms, wk_tap *taps)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    const int64_t channels = conv->c / conv->groups;
    int64_t count = 0;
    for (; terms.count > 0; terms = wk_span_after(terms, taps[count++].channels.count)) {
        const int64_t first = terms.first % channels;
        const wk_place tap =
            unravel(terms.first / channels, conv->depth.filter, conv->height.filter, conv->width.filter);
        const wk_place reach = {reach_of(&conv->depth, conv->mirrored, tap.depth),
                                reach_of(&conv->height, conv->mirrored, tap.height),
                                reach_of(&conv->width, conv->mirrored, tap.width)};
        taps[count] = (wk_tap){offset_of(x, 0, reach) + (uint64_t)(first * x->strides[WK_AXIS_CHANNEL]),
                               reach,
                               tap,
                               {first, wk_min(terms.count, channels - first)}};
    }
    return count;
}

int64_t wk_offset_in_filter(const wk_tensor *filter, const wk_tap *tap)
{
    return (int64_t)offset_of(filter, 0, tap->in_filter) +
           tap->channels.first * filter->strides[WK_AXIS_CHANNEL];
}

int64_t wk_term_stride(const wk_tensor *filter)
{
    static const int fastest_first[] = {WK_AXIS_CHANNEL, WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_DEPTH};
    int64_t stride = 1, terms = 1;
    for (int index = 0; index < WK_COUNT(fastest_first); index++) {
        const int axis = fastest_first[index];
        if (filter->shape[axis] <= 1)
            continue;
        stride = terms == 1 ? filter->strides[axis] : stride;
        if (filter->strides[axis] != stride * terms)
            return -1;
        terms *= filter->shape[axis];
    }
    return stride;
}
