#include "cuda/conv_geometry.h"

#include "cuda/divisor.h"
#include "cuda/epilogue.h"

/* Kernels count in int, and may pass the end by a tile. */
static const int64_t MOST = (INT64_C(1) << 31) - (1 << 17);

/* The second test keeps every tap of a window that is NOWHERE out of x. */
static bool axis_fits(const wk_conv_axis *axis)
{
    return axis->in + axis->pad_before + axis->pad_after <= MOST &&
           axis->in + (axis->filter - 1) * axis->dilation <= MOST;
}

const char *wk_conv_geometry_limit(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    if (!axis_fits(&conv->depth) || !axis_fits(&conv->height) || !axis_fits(&conv->width))
        return "needs each axis of x, with its padding or the filter's reach, to be under 2^31 - 2^17 long";
    if (conv->depth.out * conv->height.out > MOST / conv->width.out)
        return "needs one output image to have under 2^31 - 2^17 pixels";
    if (conv->c > MOST || conv->k > MOST || wk_problem_terms(problem) > MOST)
        return "needs under 2^31 - 2^17 channels, and as few terms in a sum";
    return NULL;
}

static conv_axis axis_args(const wk_conv_axis *axis, bool mirrored)
{
    const int64_t dilation = axis->filter > 1 ? axis->dilation : 1, reach = (axis->filter - 1) * dilation;
    return (conv_axis){
        .out = wk_divisor(axis->out),
        .filter = wk_divisor(axis->filter),
        .in = (int)axis->in,
        .stride = (int)axis->stride,
        .first = (int)((mirrored ? reach : 0) - axis->pad_before),
        .tap_step = (int)(mirrored ? -dilation : dilation),
    };
}

conv_geometry wk_conv_geometry_args(const wk_problem *problem, const wk_tensor *filter)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int64_t pixels = conv->depth.out * conv->height.out * conv->width.out;
    return (conv_geometry){
        .depth = axis_args(&conv->depth, conv->mirrored),
        .height = axis_args(&conv->height, conv->mirrored),
        .width = axis_args(&conv->width, conv->mirrored),
        .pixels = wk_divisor(pixels),
        .channels = wk_divisor(conv->c / conv->groups),
        .filters = (int)(conv->k / conv->groups),
        .groups = (int)conv->groups,
        .terms = (int)wk_problem_terms(problem),
        .rows = conv->n * pixels,
        .x_strides = wk_strides_of(&problem->operand[WK_X]),
        .w_strides = wk_strides_of(filter),
    };
}

static long long skew_bytes(const wk_problem *problem, wk_operand operand)
{
    return problem->group_skew[operand] * wk_dtype_bits(problem->operand[operand].dtype) / 8;
}

int64_t wk_follow_window(const wk_problem *problem, wk_tensor *filter)
{
    int64_t first_tap = 0;
    for (int axis = WK_AXIS_DEPTH; problem->conv.mirrored && axis <= WK_AXIS_WIDTH; axis++) {
        first_tap += (filter->shape[axis] - 1) * filter->strides[axis];
        filter->strides[axis] = -filter->strides[axis];
    }
    return first_tap;
}

group_skews wk_group_skew_args(const wk_problem *problem)
{
    return (group_skews){skew_bytes(problem, WK_X),         skew_bytes(problem, WK_W),
                         skew_bytes(problem, WK_Y),         skew_bytes(problem, WK_ADDEND),
                         skew_bytes(problem, WK_BIAS),      skew_bytes(problem, WK_SCALE),
                         skew_bytes(problem, WK_OUT_SCALE), skew_bytes(problem, WK_W_ZERO_POINT)};
}

bool wk_pairs_are_aligned_in_groups(const wk_problem *problem)
{
    return wk_pairs_are_aligned(problem) &&
           (problem->conv.k / problem->conv.groups % 2 == 0 || problem->operand[WK_Y].dtype == WK_S4);
}

int wk_channels_per_access(const wk_tensor *tensor, int64_t channels)
{
    if (tensor->strides[WK_AXIS_CHANNEL] != 1)
        return 1;
    const int64_t bytes = tensor->alignment < WK_USEFUL_ALIGNMENT ? tensor->alignment : WK_USEFUL_ALIGNMENT;
    int64_t multiples = channels | 8 * bytes / wk_dtype_bits(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (axis != WK_AXIS_CHANNEL)
            multiples |= tensor->strides[axis];
    return (int)(multiples & -multiples);
}
