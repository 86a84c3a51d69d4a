#include "cuda/families/conv_wgmma_operands.h"

#include "core/arithmetic.h"
#include "core/tensor.h"

#include "cuda/packed_filter.h"
#include "cuda/runs.h"

#include <string.h>

enum { MAP_ALIGNMENT_BITS = 128, FEW_CHANNEL_BITS = 128, SECTION_ALIGNMENT = 256 };

static void view_as_plain(wk_dtype dtype, const int64_t *shape, int64_t groups, wk_wgmma_operands *operands)
{
    const wk_tensor plain = wk_tensor_channels_last(dtype, WK_CONV_RANK, shape);
    (void)wk_view_filter(&plain, groups, shape[0] / groups * plain.strides[0], &operands->filter);
}

static bool has_runs(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int bits = wk_dtype_bits(problem->operand[WK_X].dtype);
    return conv->width.filter > 1 && conv->width.dilation == 1 && conv->groups == 1 && !conv->mirrored &&
           bits >= 8 && conv->c * bits <= FEW_CHANNEL_BITS;
}

static wk_tensor with_width(const wk_tensor *tensor, int64_t width, int64_t channel_multiple)
{
    wk_tensor wider = *tensor;
    wider.shape[WK_AXIS_WIDTH] = width;
    return wk_channels_last_like(&wider, tensor->dtype, channel_multiple);
}

static void arrange_runs(const wk_problem *problem, wk_wgmma_operands *operands)
{
    const wk_conv_axis *width = &problem->conv.width;
    const wk_tensor *x = &problem->operand[WK_X], w = wk_filter_as_given(problem);
    /* Channels are padded until each output's run starts on 16 bytes, and lines until they end on 16. */
    const int64_t aligned = MAP_ALIGNMENT_BITS / wk_dtype_bits(x->dtype);
    int64_t channels = 1;
    while (channels < problem->conv.c || channels * width->stride % aligned != 0)
        channels *= 2;
    const int64_t line = wk_round_up((width->out - 1) * width->stride + width->filter, aligned / channels);
    const int64_t taps = wk_round_up(width->filter, aligned / channels);
    operands->x.job =
        (wk_repack_job){.from = *x, .to = with_width(x, line, channels), .shift = (int)width->pad_before};
    operands->w.job = (wk_repack_job){.from = w, .to = with_width(&w, taps, channels)};
    operands->x.repacked = operands->w.repacked = true;
    const int64_t rows[] = {w.shape[0], taps * channels, w.shape[WK_AXIS_DEPTH], w.shape[WK_AXIS_HEIGHT], 1};
    view_as_plain(w.dtype, rows, 1, operands);

    /* x's runs end with the real taps, so that a NaN beyond them meets no padding of the filter. */
    wk_problem *folded = &operands->problem;
    wk_tensor *runs = &folded->operand[WK_X];
    *runs = operands->x.job.to;
    runs->shape[WK_AXIS_CHANNEL] = width->filter * channels;
    runs->shape[WK_AXIS_WIDTH] = width->out;
    runs->strides[WK_AXIS_CHANNEL] = 1;
    runs->strides[WK_AXIS_WIDTH] = width->out > 1 ? width->stride * channels : 0;
    folded->conv.c = taps * channels;
    folded->conv.width = wk_pointwise_axis(width->out);
}

static bool has_separate_windows(const wk_conv_axis *axis)
{
    return axis->pad_before == 0 && axis->pad_after == 0 && (axis->out == 1 || axis->filter <= axis->stride);
}

static bool has_windows(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    return has_separate_windows(&conv->depth) && has_separate_windows(&conv->height) &&
           has_separate_windows(&conv->width) && !wk_conv_is_pointwise(conv) && conv->groups == 1 &&
           !conv->mirrored && problem->operand[WK_X].dtype != WK_S4 &&
           (!wk_fits_copy_engine(&problem->operand[WK_X]) || wk_conv_loaders(problem) == 0 ||
            conv->c * wk_dtype_bits(problem->operand[WK_X].dtype) < 512);
}

/* A job whose channels are the terms of a sum. `taps` has a filter's shape, and the strides from tap to tap.
 */
static wk_repack_job window_job(wk_tensor pixels, const wk_tensor *taps, bool channels_first)
{
    wk_repack_job job = {.window = {{1, 0}, {1, 0}, {1, 0}, {1, 0}}};
    int last = 0;
    pixels.shape[WK_AXIS_CHANNEL] = pixels.strides[WK_AXIS_CHANNEL] = 1;
    for (int place = 0; place < WINDOW_AXES; place++) {
        const int axis = channels_first ? WK_AXIS_WIDTH - place
                         : place == 0   ? WK_AXIS_CHANNEL
                                        : WK_CONV_RANK - place;
        if (taps->shape[axis] == 1)
            continue;
        /* An axis that continues the one before it joins it. */
        last += job.window[last].length > 1 &&
                taps->strides[axis] != job.window[last].length * job.window[last].stride;
        job.window[last].stride = job.window[last].length > 1 ? job.window[last].stride : taps->strides[axis];
        job.window[last].length *= taps->shape[axis];
        pixels.shape[WK_AXIS_CHANNEL] *= taps->shape[axis];
    }
    job.from = pixels;
    job.to = wk_channels_last_like(&pixels, pixels.dtype, MAP_ALIGNMENT_BITS / wk_dtype_bits(pixels.dtype));
    return job;
}

/* The job that makes a pixel of each window of x. `conv` becomes the pointwise layer that reads those. */
static wk_repack_job gather_windows(const wk_tensor *x, bool channels_first, wk_conv_geometry *conv)
{
    wk_conv_axis *axes[WK_CONV_RANK] = {[WK_AXIS_DEPTH] = &conv->depth, &conv->height, &conv->width};
    wk_tensor corners = *x, taps = *x;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const int64_t out = axes[axis]->out;
        taps.shape[axis] = axes[axis]->filter;
        taps.strides[axis] *= axes[axis]->dilation;
        corners.shape[axis] = out;
        corners.strides[axis] *= out > 1 ? axes[axis]->stride : 0;
        *axes[axis] = wk_pointwise_axis(out);
    }
    return window_job(corners, &taps, channels_first);
}

/* Likewise of each filter. */
static wk_repack_job gather_filters(const wk_tensor *w, bool channels_first)
{
    wk_tensor filters = *w;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++)
        wk_tensor_set_axis(&filters, axis, 1, 0);
    return window_job(filters, w, channels_first);
}

static void arrange_windows(const wk_problem *problem, wk_wgmma_operands *operands)
{
    wk_conv_geometry *conv = &operands->problem.conv;
    const wk_tensor *x = &problem->operand[WK_X], w = wk_filter_as_given(problem);
    /* The terms go in the order of x's memory, in which the caller's filter usually is too. */
    const bool channels_first =
        x->strides[WK_AXIS_CHANNEL] > x->strides[WK_AXIS_WIDTH] * conv->width.dilation;
    const wk_repack_job *job = &operands->w.job;
    operands->x.job = gather_windows(x, channels_first, conv);
    operands->w.job = gather_filters(&w, channels_first);
    operands->x.repacked = true;
    operands->w.repacked = job->window[0].stride != 1 ||
                           job->window[0].length != job->to.shape[WK_AXIS_CHANNEL] ||
                           !wk_tensor_same_layout(&job->from, &job->to) ||
                           (w.alignment < WK_USEFUL_ALIGNMENT && !problem->filter_is_packed);
    operands->problem.operand[WK_X] = operands->x.job.to;
    conv->c = job->to.shape[WK_AXIS_CHANNEL];
    view_as_plain(w.dtype, job->to.shape, 1, operands);
}

/* False unless the weights of each filter of dw, or of its addend, are one run of memory in that order. */
static bool join_weights(wk_tensor *dw, bool channels_first)
{
    const wk_repack_job job = gather_filters(dw, channels_first);
    *dw = job.from;
    return job.window[0].stride == 1 && job.window[0].length == dw->shape[WK_AXIS_CHANNEL];
}

/* The weight gradient of the pointwise layer. Its terms go in the order of dw's memory, since nothing repacks
 * that. */
static bool arrange_gradient_of_windows(const wk_problem *problem, wk_wgmma_operands *operands)
{
    wk_problem pointwise = *problem;
    wk_tensor *operand = pointwise.operand;
    const bool channels_first = operand[WK_Y].strides[WK_AXIS_CHANNEL] > 1;
    const wk_repack_job job = gather_windows(&operand[WK_X], channels_first, &pointwise.conv);
    operand[WK_X] = job.to;
    pointwise.conv.c = job.from.shape[WK_AXIS_CHANNEL];
    if (!join_weights(&operand[WK_Y], channels_first) ||
        (wk_problem_has(problem, WK_ADDEND) && !join_weights(&operand[WK_ADDEND], channels_first)))
        return false;
    operands->problem = pointwise;
    if (!wk_wgmma_arrange_gradient(&pointwise, operands) || operands->w.repacked)
        return false;
    operands->w.repacked = true;
    operands->w.job = job;
    return true;
}

static bool arrange_filter(const wk_problem *problem, wk_wgmma_operands *operands)
{
    const wk_tensor *w = &problem->operand[WK_W], padded = wk_wgmma_filter(problem);
    const int64_t groups = problem->conv.groups;
    operands->problem.conv.c = padded.shape[WK_AXIS_CHANNEL] * operands->problem.conv.groups;
    if (!problem->filter_is_packed &&
        wk_view_filter(w, groups, wk_group_stride(problem, WK_W), &operands->filter))
        return true;
    view_as_plain(padded.dtype, padded.shape, groups, operands);
    if (problem->filter_is_packed) {
        operands->w.offset = wk_wgmma_filter_offset(problem);
        return groups == 1 || padded.shape[WK_AXIS_CHANNEL] == w->shape[WK_AXIS_CHANNEL];
    }
    operands->w.repacked = true;
    return wk_filter_repacking(problem, &padded, &operands->w.job);
}

wk_repack_job wk_wgmma_padded_copy(const wk_tensor *tensor)
{
    const int64_t aligned = MAP_ALIGNMENT_BITS / wk_dtype_bits(tensor->dtype);
    return (wk_repack_job){.from = *tensor, .to = wk_channels_last_like(tensor, tensor->dtype, aligned)};
}

static void arrange_pixels(wk_wgmma_operands *operands)
{
    wk_tensor *x = &operands->problem.operand[WK_X];
    operands->x.repacked = !wk_fits_copy_engine(x);
    if (operands->x.repacked) {
        operands->x.job = wk_wgmma_padded_copy(x);
        *x = operands->x.job.to;
    }
}

/* Makes one line of each image of a pointwise problem. */
static bool join_pixels(wk_problem *problem)
{
    wk_conv_geometry *conv = &problem->conv;
    if (!wk_conv_is_pointwise(conv) || !wk_join_pixels(&problem->operand[WK_X]) ||
        !wk_join_pixels(&problem->operand[WK_Y]) ||
        (wk_problem_has(problem, WK_ADDEND) && !wk_join_pixels(&problem->operand[WK_ADDEND])))
        return false;
    conv->depth = conv->height = wk_pointwise_axis(1);
    conv->width.in = conv->width.out = problem->operand[WK_X].shape[WK_AXIS_WIDTH];
    return true;
}

bool wk_wgmma_takes_groups(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int64_t filter_bits =
        conv->c / conv->groups * wk_max(wk_dtype_bits(problem->operand[WK_X].dtype), 8);
    return conv->groups == 1 || (conv->k / conv->groups % 32 == 0 && filter_bits % 256 == 0 &&
                                 wk_only_filter_has_group_skew(problem));
}

/* That takes one pointwise image, and one bias and scale for all groups. No larger batch could follow it. */
static bool make_images_of_groups(const wk_problem *problem, wk_problem *images)
{
    const int64_t groups = problem->conv.groups;
    if (problem->conv.n > 1 || problem->batch_invariant || !join_pixels(images))
        return false;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        wk_tensor *tensor = &images->operand[operand];
        const int axis = wk_grouped_axis(operand);
        const int64_t stride = wk_group_stride(problem, operand);
        if (!wk_problem_has(problem, operand) || operand == WK_W)
            continue;
        if (axis == WK_AXIS_CHANNEL
                ? tensor->dtype == WK_S4 && (stride | tensor->shape[axis] / groups) % 2 != 0
                : stride != 0)
            return false;
        wk_tensor_set_axis(tensor, axis, tensor->shape[axis] / groups, tensor->strides[axis]);
        if (axis == WK_AXIS_CHANNEL)
            wk_tensor_set_axis(tensor, WK_AXIS_BATCH, groups, stride);
    }
    memset(images->group_skew, 0, sizeof images->group_skew);
    images->conv.n = groups;
    images->conv.c /= groups;
    images->conv.k /= groups;
    images->conv.groups = 1;
    return true;
}

static bool arrange(const wk_problem *problem, wk_arrangement arrangement, wk_wgmma_operands *operands)
{
    if (problem->op == WK_OP_WEIGHT_GRADIENT)
        return arrangement == WK_AS_WINDOWS
                   ? has_windows(problem) && arrange_gradient_of_windows(problem, operands)
                   : arrangement == WK_AS_STRIPS && wk_wgmma_arrange_gradient(problem, operands);
    operands->filter_bytes =
        wk_tensor_element_bytes(&problem->operand[WK_W]) * (problem->operand[WK_W].dtype == WK_S4 ? 2 : 1);
    operands->has_filter_per_image = !wk_wgmma_takes_groups(problem);
    if (operands->has_filter_per_image && !make_images_of_groups(problem, &operands->problem))
        return false;
    if (arrangement == WK_AS_RUNS && has_runs(problem))
        arrange_runs(problem, operands);
    else if (arrangement == WK_AS_WINDOWS && has_windows(problem))
        arrange_windows(problem, operands);
    else if (arrangement == WK_AS_GATHERED_WINDOWS && has_windows(problem)) {
        arrange_windows(problem, operands);
        operands->x.repacked = false;
        operands->gather_bytes = wk_gather_bytes(&problem->operand[WK_X], &operands->x.job);
        return operands->gather_bytes > 0;
    } else if (arrangement == WK_AS_STRIPS) /* wgmma transposes only 16-bit types */
        return wk_dtype_bits(problem->operand[WK_X].dtype) == 16 && join_pixels(&operands->problem) &&
               wk_has_strips(&operands->problem.operand[WK_X]) && arrange_filter(problem, operands);
    else if (arrangement == WK_AS_PIXELS && wk_wgmma_has_batch_along_width(problem))
        return wk_wgmma_arrange_width_as_batch(problem, operands);
    else if (arrangement == WK_AS_PIXELS) {
        arrange_pixels(operands);
        return arrange_filter(problem, operands);
    } else
        return false;
    return true;
}

static int64_t add_to_workspace(wk_wgmma_operands *operands, const wk_repack_job *job)
{
    const int64_t offset = wk_round_up(operands->workspace_bytes, SECTION_ALIGNMENT);
    operands->workspace_bytes = offset + wk_tensor_bytes(&job->to);
    return offset;
}

bool wk_wgmma_arrange(const wk_problem *problem, wk_arrangement arrangement, wk_wgmma_operands *operands)
{
    *operands = (wk_wgmma_operands){.problem = *problem};
    if (!arrange(problem, arrangement, operands))
        return false;
    if (operands->w.repacked)
        operands->w.offset = add_to_workspace(operands, &operands->w.job);
    if (operands->x.repacked)
        operands->x.offset = add_to_workspace(operands, &operands->x.job);
    const bool has_strips = arrangement == WK_AS_STRIPS || problem->op == WK_OP_WEIGHT_GRADIENT;
    operands->loaders = has_strips                       ? 1U << LOADER_STRIP
                        : operands->gather_bytes > 0     ? 1U << LOADER_GATHER
                        : operands->has_filter_per_image ? 1U << LOADER_MATRIX
                                                         : wk_conv_loaders(&operands->problem);
    return operands->loaders != 0 && operands->workspace_bytes < WK_MAP_STRIDE_LIMIT &&
           (!operands->x.repacked || wk_repack_fits(&operands->x.job)) &&
           (!operands->w.repacked || wk_repack_fits(&operands->w.job));
}
