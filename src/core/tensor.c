#include "core/tensor.h"

#include "core/arithmetic.h"
#include "core/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Far beyond any memory, and low enough that offsets in bits fit 64 bits. */
static const int64_t max_elements = INT64_C(1) << 56;

static int64_t multiply_saturating(int64_t a, int64_t b)
{
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static wk_tensor without_gaps(wk_dtype dtype, int rank, const int64_t *shape, int fastest)
{
    wk_tensor tensor = {.dtype = dtype, .rank = shape || rank == 0 ? rank : -1, .alignment = 16};
    if (tensor.rank < 1 || tensor.rank > WK_MAX_RANK)
        return tensor;
    tensor.shape[fastest] = shape[fastest];
    tensor.strides[fastest] = 1;
    int64_t stride = wk_min(wk_max(shape[fastest], 1), max_elements);
    if (dtype == WK_S4)
        stride = wk_round_up(stride, 2);
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (axis == fastest)
            continue;
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = stride;
        stride = multiply_saturating(stride, wk_max(shape[axis], 1));
    }
    return tensor;
}

wk_tensor wk_tensor_contiguous(wk_dtype dtype, int rank, const int64_t *shape)
{
    return without_gaps(dtype, rank, shape, rank > 0 ? rank - 1 : 0);
}

wk_tensor wk_tensor_channels_last(wk_dtype dtype, int rank, const int64_t *shape)
{
    return without_gaps(dtype, rank, shape, rank > 1 ? 1 : 0);
}

wk_status wk_tensor_permute(const wk_tensor *tensor, const int32_t *axes, wk_tensor *view)
{
    WK_TRY(wk_tensor_check("permute: the tensor", tensor));
    WK_TRY(wk_check_given("permute: view", view));
    const int rank = tensor->rank;
    if (rank > 0)
        WK_TRY(wk_check_given("permute: axes", axes));
    wk_tensor permuted = *tensor;
    unsigned taken = 0;
    for (int place = 0; place < rank; place++) {
        if (axes[place] < -rank || axes[place] >= rank)
            return wk_fail(WK_ERR_INVALID, "permute: axes[%d] is %d; with %d axes it must be from %d to %d",
                           place, axes[place], rank, -rank, rank - 1);
        const int axis = (axes[place] + rank) % rank;
        if (taken >> axis & 1)
            return wk_fail(WK_ERR_INVALID,
                           "permute: axes[%d] is %d, which names axis %d again; each must come once", place,
                           axes[place], axis);
        taken |= 1U << axis;
        permuted.shape[place] = tensor->shape[axis];
        permuted.strides[place] = tensor->strides[axis];
    }
    *view = permuted;
    return WK_OK;
}

int64_t wk_tensor_elements(const wk_tensor *tensor)
{
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements = multiply_saturating(elements, tensor->shape[axis]);
    return elements;
}

/* Elements from the first to the last, gaps included; more than max_elements if that overflows. */
static int64_t span(const wk_tensor *tensor)
{
    if (wk_tensor_elements(tensor) == 0)
        return 0;
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements += wk_min(multiply_saturating(tensor->shape[axis] - 1, tensor->strides[axis]), max_elements);
    return elements;
}

const char *wk_shape_text(int rank, const int64_t *shape, char text[WK_SHAPE_TEXT_BYTES])
{
    int length = 0;
    text[0] = '\0';
    for (int axis = 0; axis < rank; axis++)
        length += snprintf(text + length, (size_t)(WK_SHAPE_TEXT_BYTES - length), "%s%" PRId64,
                           axis ? "x" : "", shape[axis]);
    return text;
}

wk_status wk_tensor_check(const char *name, const wk_tensor *tensor)
{
    char text[WK_SHAPE_TEXT_BYTES];
    WK_TRY(wk_check_given(name, tensor));
    if (!wk_dtype_name(tensor->dtype))
        return wk_fail(WK_ERR_INVALID, "%s has dtype %d, which is no wk_dtype", name, (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > WK_MAX_RANK)
        return wk_fail(WK_ERR_INVALID, "%s has rank %d; it must be from 0 to %d", name, tensor->rank,
                       WK_MAX_RANK);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0)
            return wk_fail(WK_ERR_INVALID, "%s has shape %s; a size must not be negative", name,
                           wk_shape_text(tensor->rank, tensor->shape, text));
        if (tensor->strides[axis] < 0)
            return wk_fail(WK_ERR_INVALID, "%s has stride %" PRId64 " on axis %d; it must not be negative",
                           name, tensor->strides[axis], axis);
    }
    if (wk_tensor_elements(tensor) > max_elements || span(tensor) > max_elements)
        return wk_fail(WK_ERR_INVALID, "%s, of shape %s, is too large: a tensor spans at most 2^56 elements",
                       name, wk_shape_text(tensor->rank, tensor->shape, text));
    const int64_t element_bytes = wk_divide_up(wk_dtype_bits(tensor->dtype), 8);
    if (tensor->alignment < element_bytes || (tensor->alignment & (tensor->alignment - 1)) != 0)
        return wk_fail(WK_ERR_INVALID,
                       "%s has alignment %" PRId64 "; it must be a power of two, at least %" PRId64 " for %s",
                       name, tensor->alignment, element_bytes, wk_dtype_name(tensor->dtype));
    return WK_OK;
}

wk_status wk_tensor_check_shape(const char *name, const wk_tensor *tensor, int rank, const int64_t *shape)
{
    char has[WK_SHAPE_TEXT_BYTES], needs[WK_SHAPE_TEXT_BYTES];
    WK_TRY(wk_tensor_check(name, tensor));
    if (tensor->rank != rank || memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) != 0)
        return wk_fail(WK_ERR_INVALID, "%s has shape %s; it must be %s", name,
                       tensor->rank ? wk_shape_text(tensor->rank, tensor->shape, has) : "()",
                       wk_shape_text(rank, shape, needs));
    return WK_OK;
}

int64_t wk_tensor_bytes(const wk_tensor *tensor)
{
    if (wk_tensor_check("the tensor", tensor) != WK_OK)
        return -1;
    return wk_divide_up(span(tensor) * wk_dtype_bits(tensor->dtype), 8);
}

wk_status wk_tensor_check_writable(const char *name, const wk_tensor *tensor)
{
    if (wk_tensor_elements(tensor) == 0)
        return WK_OK;
    /* Each axis must step over all that the axes with smaller strides cover. */
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t covered = 0;
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && tensor->strides[other] <= tensor->strides[axis])
                covered += (tensor->shape[other] - 1) * tensor->strides[other];
        if (tensor->shape[axis] > 1 && tensor->strides[axis] <= covered)
            return wk_fail(WK_ERR_INVALID,
                           "%s has stride %" PRId64
                           " on axis %d, so its elements overlap; it must be at least %" PRId64,
                           name, tensor->strides[axis], axis, covered + 1);
    }
    return WK_OK;
}

bool wk_tensor_same_layout(const wk_tensor *a, const wk_tensor *b)
{
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

void wk_tensor_allow_offset(wk_tensor *tensor, int64_t elements)
{
    const int64_t multiples = elements * wk_dtype_bits(tensor->dtype) / 8 | tensor->alignment;
    tensor->alignment = multiples & -multiples;
}

int64_t wk_tensor_offset(const wk_tensor *tensor, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * tensor->strides[axis];
    return offset;
}

double wk_tensor_element_bytes(const wk_tensor *tensor)
{
    return (double)wk_tensor_elements(tensor) * wk_dtype_bits(tensor->dtype) / 8;
}
