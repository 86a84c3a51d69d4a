#include "cuda/families/conv_wgmma_operands.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/families/conv_wgmma_maps.h"
#include "cuda/packed_filter.h"

enum { MAP_ALIGNMENT_BITS = 128, FEW_CHANNEL_BITS = 128, SECTION_ALIGNMENT = 256 };

/* Estimates, not yet fitted. */
static const double launch_microseconds = 1.5, bytes_per_microsecond = 2.5e6;

bool wk_wgmma_can_fold(const wk_problem *problem)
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
    return wk_padded_layout(&wider, tensor->dtype, channel_multiple);
}

static void fold_width(const wk_problem *problem, wk_wgmma_operands *operands)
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
    operands->x.job = (wk_repack_job){*x, with_width(x, line, channels), (int)width->pad_before};
    operands->w.job = (wk_repack_job){w, with_width(&w, taps, channels), 0};
    operands->x.repacked = operands->w.repacked = true;

    /* x's runs end with the real taps, so that a NaN beyond them meets no padding of the filter. */
    wk_problem *folded = &operands->problem;
    wk_tensor *runs = &folded->operand[WK_X];
    *runs = operands->x.job.to;
    runs->shape[WK_AXIS_CHANNEL] = width->filter * channels;
    runs->shape[WK_AXIS_WIDTH] = width->out;
    runs->strides[WK_AXIS_CHANNEL] = 1;
    runs->strides[WK_AXIS_WIDTH] = width->out > 1 ? width->stride * channels : 0;
    folded->conv.c = taps * channels;
    folded->conv.width =
        (wk_conv_axis){.in = width->out, .filter = 1, .out = width->out, .stride = 1, .dilation = 1};
}

static void pad_channels(const wk_problem *problem, wk_wgmma_operands *operands)
{
    const wk_tensor *x = &problem->operand[WK_X], *w = &problem->operand[WK_W];
    operands->x.job =
        (wk_repack_job){*x, wk_padded_layout(x, x->dtype, MAP_ALIGNMENT_BITS / wk_dtype_bits(x->dtype)), 0};
    operands->w.job = (wk_repack_job){*w, wk_wgmma_filter(problem), 0};
    operands->x.repacked = !wk_fits_copy_engine(x);
    if (problem->filter_is_packed)
        operands->w.offset = wk_wgmma_filter_offset(problem);
    else
        operands->w.repacked = wk_wgmma_filter_offset(problem) > 0 ||
                               !wk_tensor_same_layout(w, &operands->w.job.to) ||
                               w->alignment < WK_USEFUL_ALIGNMENT;
    if (operands->x.repacked)
        operands->problem.operand[WK_X] = operands->x.job.to;
    operands->problem.conv.c = operands->w.job.to.shape[WK_AXIS_CHANNEL] * problem->conv.groups;
}

static int64_t add_to_workspace(wk_wgmma_operands *operands, const wk_repack_job *job)
{
    const int64_t offset = wk_round_up(operands->workspace_bytes, SECTION_ALIGNMENT),
                  bytes = wk_tensor_bytes(&job->to);
    const double read = (double)wk_tensor_elements(&job->from) * wk_dtype_bits(job->from.dtype) / 8;
    operands->workspace_bytes = offset + bytes;
    operands->microseconds += launch_microseconds + (read + (double)bytes) / bytes_per_microsecond;
    return offset;
}

void wk_wgmma_arrange_operands(const wk_problem *problem, bool fold, wk_wgmma_operands *operands)
{
    *operands = (wk_wgmma_operands){.problem = *problem};
    if (fold)
        fold_width(problem, operands);
    else
        pad_channels(problem, operands);
    if (operands->w.repacked)
        operands->w.offset = add_to_workspace(operands, &operands->w.job);
    if (operands->x.repacked)
        operands->x.offset = add_to_workspace(operands, &operands->x.job);
}
