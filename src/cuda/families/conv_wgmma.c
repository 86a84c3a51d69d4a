/* Forward convolution on Hopper: what kernels/conv_wgmma.cu can take. */
#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/families/conv_wgmma_operands.h"
#include "cuda/gpu.h"

/* Widened s4 sums are 16 times too large, and up to here they cannot saturate. */
static const int64_t max_s4_terms = (INT64_C(1) << 21) - 1;

static const char *check_kind(const wk_problem *problem, const wk_device *device)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    const int64_t max_index = WK_WGMMA_MAX_INDEX,
                  pixels = wk_tensor_elements(&problem->operand[WK_Y]) / conv->k;
    if (problem->compute_capability != 90 || device->info.compute_capability != 90)
        return "needs compute capability 9.0";
    if (dtype == WK_F32 && problem->math != WK_MATH_TF32)
        return "takes f32 only as tf32";
    if (wk_problem_has_zero_points(problem))
        return "takes no zero points";
    if (dtype == WK_S4 && wk_problem_terms(problem) > max_s4_terms)
        return "needs fewer than 2^21 terms in a sum of s4";
    /* Before anything is padded, which makes at most 32 of an element. */
    if (wk_max(pixels, conv->n * conv->depth.in) >
            max_index / (wk_wgmma_takes_groups(problem) ? 1 : conv->groups) ||
        wk_max(conv->height.in, conv->width.in) > max_index / 2 ||
        wk_max(wk_max(conv->k, conv->c), wk_problem_terms(problem)) > max_index / 32 ||
        wk_tensor_elements(&problem->operand[WK_X]) >> 48 ||
        wk_max(conv->width.stride * conv->width.out, conv->width.pad_before) > max_index / 2)
        return "needs fewer than 2^31 output pixels, 2^30 pixels along an axis, and 2^26 channels and terms";
    return NULL;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    const char *reason = check_kind(problem, device);
    if (reason)
        return reason;
    wk_wgmma_operands operands;
    for (wk_arrangement arrangement = 0; arrangement < WK_ARRANGEMENTS; arrangement++)
        if (wk_wgmma_arrange(problem, arrangement, &operands))
            return NULL;
    if (!wk_wgmma_takes_groups(problem))
        return "needs each of several groups to have a multiple of 32 output channels, and of 32 bytes of "
               "filter";
    return "needs strides of at most 8, and the padding and the dilated filter to reach at most 128 pixels "
           "(16 in 3D)";
}

const wk_family wk_conv_wgmma = {
    .name = "conv_wgmma",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .takes_group_skews = true,
    .knobs = wk_wgmma_knobs,
    .supports = supports,
    .candidates = wk_wgmma_candidates,
    .specialise = wk_wgmma_specialise,
    .prepare = wk_wgmma_prepare,
    .run = wk_wgmma_run,
};
