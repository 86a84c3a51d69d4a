#include "ops/operands.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"

#include <string.h>

wk_status wk_check_wide_float(const char *subject, const wk_tensor *tensor)
{
    WK_TRY(wk_tensor_check(subject, tensor));
    if (!wk_dtype_is_wide_float(tensor->dtype))
        return wk_fail(WK_ERR_INVALID, "%s is %s; it must be f32, f16 or bf16", subject,
                       wk_dtype_name(tensor->dtype));
    return WK_OK;
}

wk_status wk_read_axis(const char *subject, int32_t given, int rank, int *axis)
{
    if (rank == 0)
        return wk_fail(WK_ERR_INVALID, "%s is %d, but the tensor has no axes", subject, given);
    if (given < -rank || given >= rank)
        return wk_fail(WK_ERR_INVALID, "%s is %d; with %d axes it must be from %d to %d", subject, given,
                       rank, -rank, rank - 1);
    *axis = given < 0 ? given + rank : given;
    return WK_OK;
}

wk_tensor wk_canonical_tensor(const wk_tensor *tensor, bool is_empty)
{
    wk_tensor canonical = {.dtype = tensor->dtype,
                           .rank = tensor->rank,
                           .alignment = wk_min(tensor->alignment, WK_USEFUL_ALIGNMENT)};
    for (int axis = 0; axis < tensor->rank; axis++)
        wk_tensor_set_axis(&canonical, axis, wk_max(tensor->shape[axis], is_empty), tensor->strides[axis]);
    return canonical;
}

wk_status wk_broadcast(const char *subject, const wk_tensor *tensor, int rank, const int64_t *shape,
                       wk_tensor *view)
{
    const int added = rank - tensor->rank;
    bool fits = added >= 0;
    wk_tensor wide = {.dtype = tensor->dtype, .rank = rank, .alignment = tensor->alignment};
    for (int axis = 0; fits && axis < rank; axis++) {
        const int64_t length = axis < added ? 1 : tensor->shape[axis - added];
        fits = length == 1 || length == shape[axis];
        wk_tensor_set_axis(&wide, axis, shape[axis], length > 1 ? tensor->strides[axis - added] : 0);
    }
    char has[WK_SHAPE_TEXT_BYTES], needs[WK_SHAPE_TEXT_BYTES];
    if (!fits)
        return wk_fail(WK_ERR_INVALID, "%s has shape %s; it must broadcast to %s", subject,
                       wk_shape_text(tensor->rank, tensor->shape, has), wk_shape_text(rank, shape, needs));
    *view = wk_canonical_tensor(&wide, false);
    return WK_OK;
}

wk_status wk_read_reduced(const char *subject, const wk_tensor *output, const wk_tensor *x, unsigned reduced,
                          wk_tensor *view)
{
    WK_TRY(wk_tensor_check(subject, output));
    wk_tensor full = {.dtype = output->dtype, .rank = x->rank, .alignment = output->alignment};
    int64_t kept[WK_MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        const bool is_kept = !(reduced >> axis & 1);
        full.shape[axis] = is_kept ? x->shape[axis] : 1;
        full.strides[axis] = is_kept ? output->strides[output->rank == x->rank ? axis : count] : 0;
        if (is_kept)
            kept[count++] = x->shape[axis];
    }
    const int64_t *needed = output->rank == x->rank ? full.shape : kept;
    if ((output->rank != x->rank && output->rank != count) ||
        memcmp(output->shape, needed, (size_t)output->rank * sizeof *needed) != 0) {
        char has[WK_SHAPE_TEXT_BYTES], with[WK_SHAPE_TEXT_BYTES], without[WK_SHAPE_TEXT_BYTES];
        return wk_fail(WK_ERR_INVALID, "%s has shape %s; it must have shape %s or %s", subject,
                       wk_shape_text(output->rank, output->shape, has),
                       wk_shape_text(full.rank, full.shape, with), wk_shape_text(count, kept, without));
    }
    *view = wk_canonical_tensor(&full, false);
    return WK_OK;
}

wk_status wk_take_pointers(const void *const data[WK_OPERANDS], const wk_problem *problem,
                           wk_buffers *buffers)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (data[operand] && !wk_problem_has(problem, operand))
            return wk_fail(WK_ERR_INVALID, "%s: %s is given, but the descriptor describes none",
                           problem->signature->name, problem->signature->operand[operand]);
        buffers->operand[operand] = (void *)data[operand];
    }
    return WK_OK;
}
