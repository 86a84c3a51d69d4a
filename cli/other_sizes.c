/* Two sweeps, both with WK_EFFORT_REUSE, which compiles only what is lacking. The first, over sizes around
 * the layer's own, adds kernels where those so far would be slow. The second adds those of a family that
 * takes any size. Its constants depend only on which axes have one element, on remainders and on whether
 * offsets fit 32 bits, so a few small sizes and one huge one stand for all. */
#include "other_sizes.h"

#include <math.h>

/* The first that the pass and the options allow. */
static const char *const general_pins[] = {"family=weight_gradient_simt split_k=1 sums=32",
                                           "family=conv_simt split_k=1 sums=32 filter=given",
                                           "family=weight_gradient_mma split_k=1",
                                           "family=conv_mma split_k=1",
                                           "split_k=1",
                                           NULL};

/* Along the last axis, which alignment depends on; the other axes take the first few. */
static const int64_t small_lengths[] = {1, 2, 3, 4, 8, 16};
enum { FEW_LENGTHS = 3 };

typedef struct resizable resizable;

/* A layer whose free sizes are a batch and some lengths: an image's, or a matrix's rows. */
struct resizable {
    const session *session;
    wk_status (*plan)(const resizable *r, const int64_t *size, const wk_plan_options *options,
                      wk_plan **made);
    const void *desc;
    const wk_conv_gradient_desc *gradient;
    bool turned; /* channels-first, or column-major */
    bool turned_a;
    int count;
    int64_t own[1 + WK_MAX_SPATIAL];
    int64_t least[1 + WK_MAX_SPATIAL]; /* the length that gives one output, and what gives each further one */
    int64_t step[1 + WK_MAX_SPATIAL];
    double sample_bytes;
};

static wk_status try_plan(const resizable *r, const int64_t *size, const char *pin)
{
    wk_plan_options options = r->session->options;
    options.effort = WK_EFFORT_REUSE;
    options.pin = pin;
    wk_plan *made = NULL;
    const wk_status status = r->plan(r, size, &options, &made);
    wk_plan_destroy(made);
    return status;
}

/* A size that cannot run with NVRTC need not run without. */
static exit_status unless_refused(wk_status status)
{
    return status == WK_ERR_INVALID || status == WK_ERR_UNSUPPORTED ? EXIT_OK : from_library(status);
}

static exit_status plan_general(const resizable *r, const int64_t *size)
{
    wk_status status = WK_ERR_UNSUPPORTED;
    for (int i = 0; i < COUNT_OF(general_pins) && status == WK_ERR_UNSUPPORTED; i++)
        status = try_plan(r, size, general_pins[i]);
    return unless_refused(status);
}

static exit_status sweep_nearby(const resizable *r)
{
    const int64_t batches[] = {r->own[0], 1, 4 * r->own[0]}, quarters[] = {4, 8, 2, 1};
    for (int batch = 0; batch < COUNT_OF(batches); batch++)
        for (int scale = 0; scale < 2 * COUNT_OF(quarters); scale++) {
            int64_t size[1 + WK_MAX_SPATIAL] = {batches[batch]};
            for (int axis = 1; axis < r->count; axis++)
                size[axis] = r->own[axis] == 1 ? 1 : (r->own[axis] * quarters[scale / 2] + 3) / 4 + scale % 2;
            TRY(unless_refused(try_plan(r, size, r->session->options.pin)));
        }
    return EXIT_OK;
}

/* The small lengths of an axis; where it has a stride, each with the least remainder and the greatest. */
static int count_small(const resizable *r, int axis)
{
    return (axis == r->count - 1 ? COUNT_OF(small_lengths) : FEW_LENGTHS) * (r->step[axis] > 1 ? 2 : 1);
}

static int64_t small_length(const resizable *r, int axis, int index)
{
    const int64_t step = r->step[axis];
    const int remainders = step > 1 ? 2 : 1;
    return r->least[axis] + (small_lengths[index / remainders] - 1) * step + index % remainders * (step - 1);
}

static exit_status sweep_small(const resizable *r)
{
    for (int combination = 0;; combination++) {
        int64_t size[1 + WK_MAX_SPATIAL] = {0};
        int rest = combination;
        for (int axis = r->count - 1; axis >= 0; axis--) {
            size[axis] = small_length(r, axis, rest % count_small(r, axis));
            rest /= count_small(r, axis);
        }
        if (rest > 0)
            return EXIT_OK;
        TRY(plan_general(r, size));
    }
}

static exit_status sweep(const resizable *r)
{
    if (!r->session->flags->bundle.given || !r->session->info.is_gpu)
        return EXIT_OK;
    show_progress("planning other sizes");
    TRY(sweep_nearby(r));
    TRY(sweep_small(r));
    int64_t size[1 + WK_MAX_SPATIAL] = {
        (int64_t)((double)r->session->info.memory_bytes / fmax(r->sample_bytes, 1))};
    for (int axis = 1; axis < r->count; axis++)
        size[axis] = r->own[axis];
    return plan_general(r, size);
}

/* ---- Convolutions ---- */

static wk_tensor images_like(const resizable *r, const wk_tensor *own, const int64_t *shape)
{
    const bool first = r->turned && own->dtype != WK_S4;
    return (first ? wk_tensor_contiguous : wk_tensor_channels_last)(own->dtype, own->rank, shape);
}

static wk_status plan_conv(const resizable *r, const int64_t *size, const wk_plan_options *options,
                           wk_plan **made)
{
    wk_conv_desc conv = *(const wk_conv_desc *)r->desc;
    int64_t shape[WK_MAX_RANK] = {size[0], conv.x->shape[1]};
    for (int axis = 1; axis < r->count; axis++)
        shape[1 + axis] = size[axis];
    const wk_tensor x = images_like(r, conv.x, shape);
    conv.x = &x;
    const wk_status status = wk_conv_output_shape(&conv, shape);
    if (status != WK_OK)
        return status;
    const wk_tensor y = images_like(r, conv.y, shape);
    conv.y = &y;
    if (!r->gradient)
        return wk_conv_plan(r->session->device, &conv, options, made);

    wk_conv_gradient_desc gradient = *r->gradient;
    const wk_tensor dx =
        images_like(r, gradient.gradient == WK_DATA_GRADIENT ? gradient.result : &x, x.shape);
    gradient.conv = &conv;
    if (gradient.gradient == WK_DATA_GRADIENT)
        gradient.result = &dx;
    return wk_conv_gradient_plan(r->session->device, &gradient, options, made);
}

exit_status plan_other_images(const session *s, const wk_conv_desc *conv,
                              const wk_conv_gradient_desc *gradient, bool channels_first)
{
    const wk_tensor *x = conv->x;
    resizable r = {.session = s,
                   .plan = plan_conv,
                   .desc = conv,
                   .gradient = gradient,
                   .turned = channels_first,
                   .count = x->rank - 1,
                   .own = {x->shape[0]},
                   .least = {1},
                   .step = {1}};
    r.sample_bytes =
        ((double)wk_tensor_bytes(x) + (double)wk_tensor_bytes(conv->y)) / fmax((double)x->shape[0], 1);
    for (int i = 0; i < x->rank - 2; i++) {
        const int64_t reach = (conv->w->shape[2 + i] - 1) * conv->dilation[i] + 1;
        const int64_t least = reach - conv->pad_before[i] - conv->pad_after[i];
        r.own[1 + i] = x->shape[2 + i];
        r.least[1 + i] = conv->transposed || least < 1 ? 1 : least;
        r.step[1 + i] = conv->transposed ? 1 : conv->stride[i];
    }
    return sweep(&r);
}

/* ---- Matrix products ---- */

static wk_tensor matrices_like(const wk_tensor *own, int64_t batch, int64_t rows, bool by_columns)
{
    const int64_t columns = own->shape[own->rank - 1], shape[] = {batch, columns, rows};
    const wk_tensor turned =
        (by_columns ? wk_tensor_contiguous : wk_tensor_channels_last)(own->dtype, 3, shape);
    wk_tensor result = turned;
    (void)wk_tensor_permute(&turned, (const int32_t[]){0, 2, 1}, &result);
    return result;
}

static wk_status plan_gemm(const resizable *r, const int64_t *size, const wk_plan_options *options,
                           wk_plan **made)
{
    wk_gemm_desc gemm = *(const wk_gemm_desc *)r->desc;
    const int64_t batch = gemm.b->rank > 2 ? size[0] : 1, rows = size[1] * (size[0] / batch);
    const wk_tensor a = matrices_like(gemm.a, batch, rows, r->turned_a && gemm.a->dtype != WK_S4),
                    y = matrices_like(gemm.y, batch, rows, r->turned && gemm.y->dtype != WK_S4);
    wk_tensor b = *gemm.b;
    if (b.rank > 2)
        b.shape[0] = batch;
    gemm.a = &a;
    gemm.b = &b;
    gemm.y = &y;
    return wk_gemm_plan(r->session->device, &gemm, options, made);
}

exit_status plan_other_rows(const session *s, const wk_gemm_desc *gemm, bool column_major, bool trans_a)
{
    const wk_tensor *y = gemm->y;
    const int64_t batch = y->rank > 2 ? y->shape[0] : 1;
    resizable r = {.session = s,
                   .plan = plan_gemm,
                   .desc = gemm,
                   .turned = column_major,
                   .turned_a = column_major != trans_a,
                   .count = 2,
                   .own = {batch, y->shape[y->rank - 2]},
                   .least = {1, 1},
                   .step = {1, 1}};
    r.sample_bytes = ((double)wk_tensor_bytes(gemm->a) + (double)wk_tensor_bytes(y)) / fmax((double)batch, 1);
    return sweep(&r);
}
