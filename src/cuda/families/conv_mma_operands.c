#include "cuda/families/conv_mma_operands.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"

#include <math.h>

enum { MASK_BITS = 31, WIDEST_STORE = 16, SECTOR_BITS = 256, UNEVEN = -1 };

/* Hopper and its successors have no 4-bit instruction. mma.sync takes fp8 natively on Ada and from 12.0, but
 * Ada's sums keep only about 14 bits, so that needs the caller's leave. */
wk_dtype wk_conv_mma_instruction_type(const wk_problem *problem, wk_operand operand)
{
    const wk_dtype dtype = problem->operand[operand].dtype;
    const int target = problem->compute_capability;
    if (wk_dtype_is_fp8(dtype))
        return problem->math == WK_MATH_FAST_ACCUMULATE && (target == 89 || target >= 120) ? dtype : WK_F16;
    return dtype == WK_S4 && target >= 90 ? WK_S8 : dtype;
}

static int64_t group_channels(const wk_problem *problem)
{
    return problem->conv.c / problem->conv.groups;
}

/* Whether the elements along the axes from the width up to the depth follow one another every `spacing`. */
static bool is_dense_in_space(const wk_tensor *tensor, int64_t spacing)
{
    for (int axis = WK_AXIS_WIDTH; axis >= WK_AXIS_DEPTH; spacing *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != spacing)
            return false;
    return true;
}

static bool is_matrix(const wk_tensor *w)
{
    const int64_t channels = w->shape[WK_AXIS_CHANNEL];
    return (channels == 1 || w->strides[WK_AXIS_CHANNEL] == 1) && is_dense_in_space(w, channels);
}

/* The elements from each pixel to the next, through the whole batch, or UNEVEN. */
static int64_t pixel_spacing(const wk_tensor *tensor)
{
    static const int axes[] = {WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_DEPTH, WK_AXIS_BATCH};
    int64_t spacing = 0, pixels = 1;
    for (int index = 0; index < WK_COUNT(axes); pixels *= tensor->shape[axes[index++]]) {
        const int64_t stride = tensor->strides[axes[index]];
        if (pixels == 1)
            spacing = stride;
        else if (tensor->shape[axes[index]] > 1 && (stride % pixels != 0 || stride / pixels != spacing))
            return UNEVEN;
    }
    return spacing;
}

int64_t wk_conv_mma_pixel_bytes(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    return wk_problem_has(problem, operand)
               ? wk_max(pixel_spacing(tensor), 0) * wk_dtype_bits(tensor->dtype) / 8
               : 0;
}

static bool reads_each_pixel_once(const wk_conv_axis *axis)
{
    return axis->filter == 1 && axis->stride == 1 && axis->pad_before == 0 && axis->out == axis->in;
}

static bool x_is_matrix(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    return reads_each_pixel_once(&conv->depth) && reads_each_pixel_once(&conv->height) &&
           reads_each_pixel_once(&conv->width) && x->strides[WK_AXIS_CHANNEL] == 1 && pixel_spacing(x) > 1;
}

static double padded_span(const wk_conv_axis *axis, int64_t stride)
{
    return (double)(axis->in + axis->pad_before + axis->pad_after) * (double)stride;
}

bool wk_conv_mma_has_small_offsets(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int64_t *strides = problem->operand[WK_X].strides;
    const double span = (double)conv->n * (double)strides[WK_AXIS_BATCH] +
                        (double)conv->c * (double)strides[WK_AXIS_CHANNEL] +
                        (double)conv->groups * fabs((double)problem->group_skew[WK_X]) +
                        padded_span(&conv->depth, strides[WK_AXIS_DEPTH]) +
                        padded_span(&conv->height, strides[WK_AXIS_HEIGHT]) +
                        padded_span(&conv->width, strides[WK_AXIS_WIDTH]);
    const int64_t spacing = wk_max(wk_max(pixel_spacing(&problem->operand[WK_X]), wk_problem_terms(problem)),
                                   wk_filter_as_given(problem).strides[0]);
    const double bytes = (double)wk_divide_up(wk_dtype_bits(problem->operand[WK_X].dtype), 8);
    return span * bytes < INT32_MAX && spacing < INT32_MAX / 4 &&
           wk_tensor_elements(&problem->operand[WK_Y]) / conv->k < INT32_MAX;
}

/* Elements in one access, if a tensor is made of rows of `length` adjacent ones that start at multiples of
 * two strides. */
static int access_along_rows(const wk_tensor *tensor, int64_t length, int64_t stride, int64_t other_stride)
{
    const wk_tensor rows = {tensor->dtype, 3, {0}, {stride, 1, other_stride}, tensor->alignment};
    return wk_channels_per_access(&rows, length);
}

/* Whether a pixel's neighbour is nearer in memory than a channel's. */
static bool pixels_come_first(const wk_tensor *tensor)
{
    for (int axis = WK_AXIS_WIDTH; axis >= WK_AXIS_DEPTH; axis--)
        if (tensor->shape[axis] > 1)
            return tensor->strides[axis] < tensor->strides[WK_AXIS_CHANNEL];
    return false;
}

/* A piece is `wanted` elements, but at least a word and at most 16 bytes. Taps change every `channels`. */
static wk_mma_share share_of(int bits, int access, int64_t wanted, int64_t channels)
{
    const int piece = (int)wk_max(32 / bits, wk_min(wanted, 128 / bits));
    return (wk_mma_share){.piece = piece, .run = (int)wk_min(piece, channels & -channels), .access = access};
}

bool wk_conv_mma_has_tap_masks(const wk_conv_geometry *conv)
{
    return conv->depth.filter + conv->height.filter + conv->width.filter <= MASK_BITS;
}

static wk_mma_share x_share(const wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X];
    const int64_t channels = group_channels(problem);
    const int access = wk_channels_per_access(x, channels);
    wk_mma_share share = share_of(wk_dtype_bits(x->dtype), access,
                                  pixels_come_first(x) ? channels & -channels : access, channels);
    share.has_taps = !x_is_matrix(problem);
    share.by_rows = pixels_come_first(x);
    share.splits_lines = !share.by_rows && channels * wk_dtype_bits(x->dtype) % 1024 != 0;
    if (share.has_taps)
        share.row_registers = (wk_conv_mma_has_small_offsets(problem) ? 1 : 2) +
                              (wk_conv_mma_has_tap_masks(&problem->conv) ? 1 : 4);
    return share;
}

static wk_mma_share w_share(const wk_problem *problem, const wk_tensor *w)
{
    const int64_t adjacent = is_matrix(w) ? wk_problem_terms(problem) : group_channels(problem);
    const int access =
        is_matrix(w) ? access_along_rows(w, adjacent, w->strides[0], 0) : wk_channels_per_access(w, adjacent);
    wk_mma_share share = share_of(wk_dtype_bits(w->dtype), access, access, adjacent);
    share.has_taps = !is_matrix(w);
    if (share.has_taps && w->strides[WK_AXIS_CHANNEL] > 1)
        share.skipped = (int)wk_min(w->strides[WK_AXIS_CHANNEL], SECTOR_BITS / wk_dtype_bits(w->dtype)) - 1;
    return share;
}

static int output_access(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    const wk_conv_geometry *conv = &problem->conv;
    if (!wk_problem_has(problem, operand))
        return WIDEST_STORE;
    if (!pixels_come_first(&problem->operand[WK_Y]))
        return (int)wk_max(wk_channels_per_access(tensor, conv->k / conv->groups),
                           tensor->dtype == WK_S4 ? 2 : 1);
    if (!is_dense_in_space(tensor, 1))
        return 1;
    return access_along_rows(tensor, conv->depth.out * conv->height.out * conv->width.out,
                             tensor->strides[WK_AXIS_BATCH], tensor->strides[WK_AXIS_CHANNEL]);
}

static double element_bytes(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    return wk_problem_has(problem, operand)
               ? (double)wk_tensor_elements(tensor) * wk_dtype_bits(tensor->dtype) / 8
               : 0;
}

wk_mma_product wk_conv_mma_product(const wk_problem *problem, const wk_tensor *w)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], *y = &problem->operand[WK_Y];
    const double x_read =
        wk_pixels_read(conv) / ((double)conv->depth.in * (double)conv->height.in * (double)conv->width.in);
    const bool has_addend = wk_problem_has(problem, WK_ADDEND);
    return (wk_mma_product){
        .target = problem->compute_capability,
        .rows = wk_tensor_elements(y) / conv->k,
        .columns = (int)(conv->k / conv->groups),
        .terms = (int)wk_problem_terms(problem),
        .count = (int)conv->groups,
        .bits = wk_dtype_bits(x->dtype),
        .y_bits = wk_dtype_bits(y->dtype),
        .widening = wk_conv_mma_instruction_type(problem, WK_X) == x->dtype ? 1 : 2,
        .a = x_share(problem),
        .b = w_share(problem, w),
        .y_access = (int)wk_min(WIDEST_STORE,
                                wk_min(output_access(problem, WK_Y), output_access(problem, WK_ADDEND))),
        .y_by_columns = pixels_come_first(y),
        .y_is_matrix = pixel_spacing(y) != UNEVEN &&
                       (!has_addend || pixel_spacing(&problem->operand[WK_ADDEND]) != UNEVEN),
        .has_addend = has_addend,
        .channel_values = wk_problem_has(problem, WK_BIAS) + wk_problem_has(problem, WK_SCALE) +
                          wk_problem_has(problem, WK_OUT_SCALE),
        .has_zero_points = wk_problem_has_zero_points(problem),
        .memory_bytes = x_read * element_bytes(problem, WK_X) + element_bytes(problem, WK_W) +
                        element_bytes(problem, WK_Y) + element_bytes(problem, WK_ADDEND),
    };
}
