/* Each matrix of a batch is checked as a 1D convolution with one tap, whose images are the rows. */
#include "reference/reference.h"

#include <string.h>

enum { SAMPLED_MATRICES = 17 };

static int bits_of(wk_dtype dtype)
{
    if (dtype == WK_F32 || dtype == WK_S32)
        return 32;
    if (dtype == WK_F16 || dtype == WK_BF16)
        return 16;
    return dtype == WK_S4 ? 4 : 8;
}

/* Along y's `axis`, to which the tensor's last axes line up. 0 where it is broadcast. */
static int64_t stride_along(const wk_tensor *tensor, const wk_tensor *y, int axis)
{
    const int own = axis - (y->rank - tensor->rank);
    return own >= 0 && tensor->shape[own] > 1 ? tensor->strides[own] : 0;
}

static const void *matrix_at(const void *data, const wk_tensor *tensor, const wk_tensor *y,
                             const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < y->rank - 2; axis++)
        offset += index[axis] * stride_along(tensor, y, axis);
    return data ? (const char *)data + offset * bits_of(tensor->dtype) / 8 : NULL;
}

static wk_tensor matrix_of(const wk_tensor *tensor, const wk_tensor *y, int64_t rows, int64_t columns,
                           bool turned)
{
    const int64_t down = stride_along(tensor, y, y->rank - 2), across = stride_along(tensor, y, y->rank - 1);
    return turned ? (wk_tensor){tensor->dtype, 3, {columns, rows, 1}, {across, down}, tensor->alignment}
                  : (wk_tensor){tensor->dtype, 3, {rows, columns, 1}, {down, across}, tensor->alignment};
}

static bool check_matrix(const wk_gemm_desc *desc, const wk_gemm_args *args, const void *result,
                         const int64_t *index, int64_t budget, ref_report *report)
{
    const wk_tensor *y = desc->y;
    const int64_t m = y->shape[y->rank - 2], n = y->shape[y->rank - 1], k = desc->a->shape[desc->a->rank - 1];
    wk_epilogue epilogue = desc->epilogue ? *desc->epilogue : (wk_epilogue)WK_EPILOGUE_INIT;
    const wk_tensor *addend = epilogue.addend ? epilogue.addend : y;
    const wk_tensor a = matrix_of(desc->a, y, m, k, false), b = matrix_of(desc->b, y, k, n, true);
    const wk_tensor product = matrix_of(y, y, m, n, false), added = matrix_of(addend, y, m, n, false);
    epilogue.addend = &added;

    wk_conv_desc conv = WK_CONV_DESC_INIT;
    conv.x = &a;
    conv.w = &b;
    conv.y = &product;
    conv.epilogue = &epilogue;
    conv.math = desc->math;
    conv.x_zero_point = desc->a_zero_point;
    conv.w_zero_point = desc->b_zero_point;
    const wk_conv_args data = {.x = matrix_at(args->a, desc->a, y, index),
                               .w = matrix_at(args->b, desc->b, y, index),
                               .bias = args->bias,
                               .addend = matrix_at(args->addend ? args->addend : args->y, addend, y, index),
                               .scale = args->scale,
                               .out_scale = args->out_scale,
                               .w_zero_point = args->b_zero_point};
    return ref_conv_check(&conv, &data, matrix_at(result, y, y, index), budget, report);
}

static void add_report(ref_report *total, const ref_report *part, int rank, const int64_t *index)
{
    const ref_report before = *total;
    if (part->wrong && !before.wrong) {
        *total = *part;
        memcpy(total->index, index, sizeof total->index);
        total->index[rank - 2] = part->index[0];
        total->index[rank - 1] = part->index[1];
    }
    total->checked = before.checked + part->checked;
    total->wrong = before.wrong + part->wrong;
    total->saturated = before.saturated + part->saturated;
}

bool ref_gemm_check(const wk_gemm_desc *desc, const wk_gemm_args *args, const void *result, int64_t budget,
                    ref_report *report)
{
    const wk_tensor *y = desc->y;
    const int64_t elements = y->shape[y->rank - 2] * y->shape[y->rank - 1];
    int64_t matrices = elements > 0;
    for (int axis = 0; axis < y->rank - 2; axis++)
        matrices *= y->shape[axis];
    const bool affords_all =
        (double)(matrices * elements) * (double)desc->a->shape[desc->a->rank - 1] <= (double)budget;
    const int64_t count = affords_all || matrices < SAMPLED_MATRICES ? matrices : SAMPLED_MATRICES;

    *report = (ref_report){0};
    for (int64_t i = 0; i < count; i++) {
        int64_t index[WK_MAX_RANK] = {0}, rest = count == matrices ? i : (matrices - 1) * i / (count - 1);
        for (int axis = y->rank - 3; axis >= 0; axis--) {
            index[axis] = rest % y->shape[axis];
            rest /= y->shape[axis];
        }
        ref_report part;
        if (!check_matrix(desc, args, result, index, affords_all ? REF_CHECK_ALL : budget / count, &part))
            return false;
        add_report(report, &part, y->rank, index);
    }
    report->elements = matrices * elements;
    return true;
}
