/* The matrix product's entry points: checks a descriptor and makes the problem. */
#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/entry.h"
#include "ops/epilogue.h"
#include "ops/operands.h"
#include "ops/sums.h"

#include <inttypes.h>
#include <string.h>

static const wk_signature signature = WK_SUM_SIGNATURE("gemm", "a", "b", "y");

/* Counting from the last axis, which is 0. A tensor has length 1 along an axis that it lacks. */
static int64_t length_from_end(const wk_tensor *tensor, int place)
{
    return place < tensor->rank ? tensor->shape[tensor->rank - 1 - place] : 1;
}

/* Gives y's rank and shape. */
static wk_status read_shapes(const wk_tensor *a, const wk_tensor *b, wk_tensor *y)
{
    char a_text[WK_SHAPE_TEXT_BYTES], b_text[WK_SHAPE_TEXT_BYTES];
    WK_TRY(wk_tensor_check("gemm: a", a));
    WK_TRY(wk_tensor_check("gemm: b", b));
    if (a->rank < 2 || b->rank < 2)
        return wk_fail(WK_ERR_INVALID, "gemm: a has rank %d and b has rank %d; each must be at least 2",
                       a->rank, b->rank);
    if (length_from_end(a, 0) != length_from_end(b, 1))
        return wk_fail(WK_ERR_INVALID,
                       "gemm: a has shape %s and b has shape %s; a's %" PRId64
                       " columns must match b's %" PRId64 " rows",
                       wk_shape_text(a->rank, a->shape, a_text), wk_shape_text(b->rank, b->shape, b_text),
                       length_from_end(a, 0), length_from_end(b, 1));
    y->rank = (int)wk_max(a->rank, b->rank);
    y->shape[y->rank - 1] = length_from_end(b, 0);
    y->shape[y->rank - 2] = length_from_end(a, 1);
    for (int place = 2; place < y->rank; place++) {
        const int64_t of_a = length_from_end(a, place), of_b = length_from_end(b, place);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return wk_fail(
                WK_ERR_INVALID,
                "gemm: a has shape %s and b has shape %s; along each batch axis they must agree, or one be 1",
                wk_shape_text(a->rank, a->shape, a_text), wk_shape_text(b->rank, b->shape, b_text));
        y->shape[y->rank - 1 - place] = of_a == 1 ? of_b : of_a;
    }
    return WK_OK;
}

/* A view with this shape, whose last axes are the tensor's own or repeat it. */
static wk_tensor broadcast(const wk_tensor *tensor, int rank, const int64_t *shape)
{
    wk_tensor view = {
        .dtype = tensor->dtype, .rank = rank, .alignment = wk_min(tensor->alignment, WK_USEFUL_ALIGNMENT)};
    for (int place = 0; place < rank; place++)
        wk_tensor_set_axis(&view, rank - 1 - place, shape[rank - 1 - place],
                           length_from_end(tensor, place) > 1 ? tensor->strides[tensor->rank - 1 - place]
                                                              : 0);
    return view;
}

static wk_status set_operand(wk_problem *problem, wk_operand operand, const wk_tensor *tensor,
                             const wk_tensor *y, int64_t terms)
{
    const int last = y->rank - 1, packed_axis = tensor->rank - (operand == WK_W ? 2 : 1);
    const int wrong = wk_axis_that_splits_bytes(tensor, packed_axis);
    if (wrong >= 0)
        return wk_fail(WK_ERR_INVALID,
                       "gemm: %s has stride %" PRId64
                       " on axis %d; s4 must have stride 1 on axis %d and even strides elsewhere",
                       signature.operand[operand], tensor->strides[wrong], wrong, packed_axis);
    int64_t shape[WK_MAX_RANK] = {0};
    for (int axis = 0; axis <= last; axis++)
        shape[axis] = wk_max(y->shape[axis], 1);
    if (operand == WK_X || operand == WK_W)
        shape[operand == WK_X ? last : last - 1] = terms;
    problem->operand[operand] =
        tensor->rank == 1 ? broadcast(tensor, 1, &shape[last]) : broadcast(tensor, y->rank, shape);
    return wk_tensor_check(signature.operand[operand], &problem->operand[operand]);
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_gemm_desc desc = WK_GEMM_DESC_INIT;
    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    wk_tensor y = {0}, addend;
    WK_TRY(wk_read_struct("gemm: desc", given, &desc));
    const wk_tensor *operands[WK_OPERANDS] = {
        [WK_X] = desc.a, [WK_W] = desc.b, [WK_W_ZERO_POINT] = desc.b_zero_point, [WK_Y] = desc.y};
    problem->op = WK_OP_GEMM;
    problem->signature = &signature;

    WK_TRY(read_shapes(desc.a, desc.b, &y));
    WK_TRY(wk_read_types(operands, desc.math, problem));
    WK_TRY(wk_tensor_check_shape("gemm: y", desc.y, y.rank, y.shape));
    WK_TRY(wk_tensor_check_writable("gemm: y", desc.y));
    WK_TRY(wk_read_zero_points(operands, desc.a_zero_point, length_from_end(&y, 0), problem));
    if (desc.epilogue)
        WK_TRY(wk_read_struct("the epilogue", desc.epilogue, &epilogue));
    if (epilogue.addend) {
        WK_TRY(wk_tensor_check("the addend", epilogue.addend));
        WK_TRY(wk_broadcast("the addend", epilogue.addend, y.rank, y.shape, &addend));
        epilogue.addend = &addend;
    }
    WK_TRY(wk_read_epilogue(&epilogue, length_from_end(&y, 0), operands, problem));

    problem->is_empty = wk_tensor_elements(&y) == 0;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (operands[operand])
            WK_TRY(set_operand(problem, operand, operands[operand], &y, length_from_end(desc.a, 0)));
    return WK_OK;
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_gemm_args args = WK_GEMM_ARGS_INIT;
    WK_TRY(wk_read_struct("gemm: args", given, &args));
    const void *const data[WK_OPERANDS] = {args.a,     args.b,         args.bias,         args.addend,
                                           args.scale, args.out_scale, args.b_zero_point, args.y};
    return wk_read_pointers(data, problem, buffers);
}

wk_status wk_gemm_output_shape(const wk_gemm_desc *desc, int64_t *shape)
{
    wk_gemm_desc known = WK_GEMM_DESC_INIT;
    wk_tensor y = {0};
    WK_TRY(wk_check_given("gemm: shape", shape));
    WK_TRY(wk_read_struct("gemm: desc", desc, &known));
    WK_TRY(read_shapes(known.a, known.b, &y));
    memcpy(shape, y.shape, (size_t)y.rank * sizeof *shape);
    return WK_OK;
}

static const wk_entry entry = {"gemm", make_problem, read_args};

wk_status wk_gemm_plan(wk_device *device, const wk_gemm_desc *desc, const wk_plan_options *options,
                       wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_gemm_run(const wk_plan *plan, const wk_gemm_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_gemm(wk_device *device, const wk_gemm_desc *desc, const wk_gemm_args *args,
                  const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
