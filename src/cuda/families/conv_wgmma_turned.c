/* A channels-last weight gradient that runs as a forward convolution is one 3D image, whose width is the
 * layer's channels and has no taps. Both operands are repacked in the order of their memory. The kernel then
 * takes the width for a batch of 2D images, in which the copy engine reaches eight times as far. */
#include "core/tensor.h"
#include "cuda/families/conv_wgmma_operands.h"

bool wk_wgmma_has_batch_along_width(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    return conv->n == 1 && conv->groups == 1 && wk_conv_has_depth(conv) &&
           wk_axis_is_pointwise(&conv->width) && x->dtype != WK_S4 && !wk_fits_copy_engine(x) &&
           problem->operand[WK_W].strides[0] == 1 && !problem->filter_is_packed && !problem->batch_invariant;
}

/* The width becomes the batch, and the other axes of pixels move up. */
static void rotate_axes(wk_tensor *tensor)
{
    static const int places[] = {WK_AXIS_BATCH, WK_AXIS_DEPTH, WK_AXIS_HEIGHT, WK_AXIS_WIDTH};
    const wk_tensor before = *tensor;
    for (int index = 0; index < 4; index++)
        wk_tensor_set_axis(tensor, places[(index + 1) % 4], before.shape[places[index]],
                           before.strides[places[index]]);
}

bool wk_wgmma_arrange_width_as_batch(const wk_problem *problem, wk_wgmma_operands *operands)
{
    wk_problem *images = &operands->problem;
    wk_conv_geometry *conv = &images->conv;
    operands->x.job = wk_wgmma_padded_copy(&problem->operand[WK_X]);
    images->operand[WK_X] = operands->x.job.to;
    rotate_axes(&images->operand[WK_X]);
    rotate_axes(&images->operand[WK_Y]);
    if (wk_problem_has(problem, WK_ADDEND))
        rotate_axes(&images->operand[WK_ADDEND]);
    conv->n = conv->width.in;
    conv->width = conv->height;
    conv->height = conv->depth;
    conv->depth = wk_pointwise_geometry(1, 1, 1).depth;
    conv->c = images->operand[WK_X].shape[WK_AXIS_CHANNEL];

    /* The filters take the place of the width, which a filter lacks. */
    wk_tensor w = problem->operand[WK_W];
    wk_tensor_set_axis(&w, WK_AXIS_WIDTH, w.shape[0], 1);
    wk_tensor_set_axis(&w, WK_AXIS_BATCH, 1, 0);
    operands->w.job = wk_wgmma_padded_copy(&w);
    w = operands->w.job.to;
    rotate_axes(&w);
    operands->x.repacked = operands->w.repacked = true;
    return wk_view_filter(&w, 1, 0, &operands->filter);
}
