/* The entry points of attention and of its gradient: they check a descriptor and make the problem. */
#include "core/attention.h"

#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/entry.h"
#include "ops/operands.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const wk_signature forward_signature = {"attention", WK_ATTENTION_OPERANDS, 0};
static const wk_signature gradient_signature = {"attention_gradient", WK_ATTENTION_GRADIENT_OPERANDS, 0};

typedef struct {
    char text[48];
} subject;

static subject subject_of(const wk_problem *problem, int operand)
{
    subject made;
    (void)snprintf(made.text, sizeof made.text, "%s: %s", problem->signature->name,
                   problem->signature->operand[operand]);
    return made;
}

/* The three inputs that give the sizes. */
static wk_status check_axes(const wk_problem *problem, int operand, const wk_tensor *tensor)
{
    const subject name = subject_of(problem, operand);
    WK_TRY(wk_check_wide_float(name.text, tensor));
    if (tensor->rank != WK_ATTENTION_RANK)
        return wk_fail(WK_ERR_INVALID, "%s has rank %d; it must have 4 axes: batch, heads, length, head size",
                       name.text, tensor->rank);
    const int64_t size = tensor->shape[WK_AXIS_COLUMN];
    if (size < 1 || size > WK_MAX_HEAD_SIZE)
        return wk_fail(WK_ERR_INVALID, "%s has head size %" PRId64 "; it must be from 1 to %d", name.text,
                       size, WK_MAX_HEAD_SIZE);
    return WK_OK;
}

static wk_status check_heads(const wk_problem *problem, int64_t heads, int64_t key_heads)
{
    if (heads == key_heads || (heads > 0 && key_heads > 0 && heads % key_heads == 0))
        return WK_OK;
    return wk_fail(WK_ERR_INVALID,
                   "%s: query has %" PRId64 " heads and key has %" PRId64
                   "; each key head must serve the same number of query heads, and at least one",
                   problem->signature->name, heads, key_heads);
}

static wk_status set_operand(wk_problem *problem, int operand, const wk_tensor *tensor, int rank,
                             const int64_t *shape, wk_dtype dtype)
{
    const subject name = subject_of(problem, operand);
    WK_TRY(wk_tensor_check_shape(name.text, tensor, rank, shape));
    if (tensor->dtype != dtype)
        return wk_fail(WK_ERR_INVALID, "%s is %s; it must be %s%s", name.text, wk_dtype_name(tensor->dtype),
                       wk_dtype_name(dtype), rank == WK_ATTENTION_RANK ? ", as query is" : "");
    if (operand >= WK_Y)
        WK_TRY(wk_tensor_check_writable(name.text, tensor));
    wk_tensor *held = &problem->operand[operand];
    *held = wk_canonical_tensor(tensor, problem->is_empty);
    while (held->rank < WK_ATTENTION_RANK)
        held->shape[held->rank++] = 1;
    return WK_OK;
}

static wk_status set_like(wk_problem *problem, int operand, const wk_tensor *tensor, const wk_tensor *like)
{
    return set_operand(problem, operand, tensor, like->rank, like->shape, like->dtype);
}

static wk_status set_mask(wk_problem *problem, const wk_tensor *mask, const int64_t *shape)
{
    const subject name = subject_of(problem, WK_MASK);
    wk_tensor view;
    WK_TRY(wk_tensor_check(name.text, mask));
    if (mask->dtype != WK_BOOL && !wk_dtype_is_wide_float(mask->dtype))
        return wk_fail(WK_ERR_INVALID, "%s is %s; it must be bool, f32, f16 or bf16", name.text,
                       wk_dtype_name(mask->dtype));
    WK_TRY(wk_broadcast(name.text, mask, WK_ATTENTION_RANK, shape, &view));
    problem->operand[WK_MASK] = wk_canonical_tensor(&view, problem->is_empty);
    return WK_OK;
}

static wk_status set_scale(wk_problem *problem, const wk_attention_desc *desc)
{
    problem->alpha =
        desc->scale ? *desc->scale : (float)(1 / sqrt((double)desc->query->shape[WK_AXIS_COLUMN]));
    if (!isfinite(problem->alpha))
        return wk_fail(WK_ERR_INVALID, "%s: scale is %g; it must be finite", problem->signature->name,
                       (double)problem->alpha);
    return WK_OK;
}

/* All that the two passes share, but for the statistic. */
static wk_status read_forward(const wk_attention_desc *desc, wk_problem *problem)
{
    WK_TRY(check_axes(problem, WK_QUERY, desc->query));
    WK_TRY(check_axes(problem, WK_KEY, desc->key));
    WK_TRY(check_axes(problem, WK_VALUE, desc->value));
    const int64_t *query = desc->query->shape, *key = desc->key->shape;
    const int64_t batch = query[WK_AXIS_BATCH], heads = query[WK_AXIS_HEAD], key_heads = key[WK_AXIS_HEAD];
    const int64_t queries = query[WK_AXIS_ROW], keys = key[WK_AXIS_ROW];
    const int64_t value_size = desc->value->shape[WK_AXIS_COLUMN];
    const wk_dtype dtype = desc->query->dtype;
    const bool is_forward = problem->op == WK_OP_ATTENTION;
    WK_TRY(check_heads(problem, heads, key_heads));
    problem->is_empty = batch == 0 || heads == 0 || (queries == 0 && (is_forward || keys == 0));
    problem->attention.causal = desc->causal;

    WK_TRY(set_like(problem, WK_QUERY, desc->query, desc->query));
    WK_TRY(set_operand(problem, WK_KEY, desc->key, WK_ATTENTION_RANK,
                       (int64_t[]){batch, key_heads, keys, query[WK_AXIS_COLUMN]}, dtype));
    WK_TRY(set_operand(problem, WK_VALUE, desc->value, WK_ATTENTION_RANK,
                       (int64_t[]){batch, key_heads, keys, value_size}, dtype));
    WK_TRY(set_operand(problem, is_forward ? WK_Y : WK_GIVEN_Y, desc->y, WK_ATTENTION_RANK,
                       (int64_t[]){batch, heads, queries, value_size}, dtype));
    if (desc->mask)
        WK_TRY(set_mask(problem, desc->mask, (int64_t[]){batch, heads, queries, keys}));
    return set_scale(problem, desc);
}

static wk_status set_statistic(wk_problem *problem, int operand, const wk_attention_desc *desc)
{
    return set_operand(problem, operand, desc->log_sum_exp, WK_ATTENTION_RANK - 1, desc->query->shape,
                       WK_F32);
}

static wk_status make_forward(const void *given, wk_problem *problem)
{
    wk_attention_desc desc = WK_ATTENTION_DESC_INIT;
    WK_TRY(wk_read_struct("attention: desc", given, &desc));
    problem->op = WK_OP_ATTENTION;
    problem->signature = &forward_signature;
    WK_TRY(read_forward(&desc, problem));
    return desc.log_sum_exp ? set_statistic(problem, WK_LOG_SUM_EXP, &desc) : WK_OK;
}

static wk_status make_gradient(const void *given, wk_problem *problem)
{
    wk_attention_gradient_desc desc = WK_ATTENTION_GRADIENT_DESC_INIT;
    wk_attention_desc forward = WK_ATTENTION_DESC_INIT;
    WK_TRY(wk_read_struct("attention_gradient: desc", given, &desc));
    WK_TRY(wk_read_struct("attention_gradient: attention", desc.attention, &forward));
    problem->op = WK_OP_ATTENTION_GRADIENT;
    problem->signature = &gradient_signature;
    WK_TRY(read_forward(&forward, problem));
    WK_TRY(set_statistic(problem, WK_GIVEN_LOG_SUM_EXP, &forward));
    WK_TRY(set_like(problem, WK_ATTENTION_DY, desc.dy, forward.y));
    WK_TRY(set_like(problem, WK_DQUERY, desc.dquery, forward.query));
    WK_TRY(set_like(problem, WK_DKEY, desc.dkey, forward.key));
    return set_like(problem, WK_DVALUE, desc.dvalue, forward.value);
}

static wk_status read_forward_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_attention_args args = WK_ATTENTION_ARGS_INIT;
    WK_TRY(wk_read_struct("attention: args", given, &args));
    const void *const data[WK_OPERANDS] = {args.query, args.key,        args.value,
                                           args.mask,  [WK_Y] = args.y, args.log_sum_exp};
    return wk_take_pointers(data, problem, buffers);
}

static wk_status read_gradient_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_attention_gradient_args args = WK_ATTENTION_GRADIENT_ARGS_INIT;
    WK_TRY(wk_read_struct("attention_gradient: args", given, &args));
    const void *const data[WK_OPERANDS] = {args.query,       args.key, args.value,  args.mask, args.y,
                                           args.log_sum_exp, args.dy,  args.dquery, args.dkey, args.dvalue};
    return wk_take_pointers(data, problem, buffers);
}

static const wk_entry forward_entry = {"attention", make_forward, read_forward_args};
static const wk_entry gradient_entry = {"attention_gradient", make_gradient, read_gradient_args};

wk_status wk_attention_plan(wk_device *device, const wk_attention_desc *desc, const wk_plan_options *options,
                            wk_plan **plan)
{
    return wk_entry_plan(&forward_entry, device, desc, options, plan);
}

wk_status wk_attention_run(const wk_plan *plan, const wk_attention_args *args, void *workspace,
                           wk_stream stream)
{
    return wk_entry_run(&forward_entry, plan, args, workspace, stream);
}

wk_status wk_attention(wk_device *device, const wk_attention_desc *desc, const wk_attention_args *args,
                       const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&forward_entry, device, desc, args, options, stream);
}

wk_status wk_attention_gradient_plan(wk_device *device, const wk_attention_gradient_desc *desc,
                                     const wk_plan_options *options, wk_plan **plan)
{
    return wk_entry_plan(&gradient_entry, device, desc, options, plan);
}

wk_status wk_attention_gradient_run(const wk_plan *plan, const wk_attention_gradient_args *args,
                                    void *workspace, wk_stream stream)
{
    return wk_entry_run(&gradient_entry, plan, args, workspace, stream);
}

wk_status wk_attention_gradient(wk_device *device, const wk_attention_gradient_desc *desc,
                                const wk_attention_gradient_args *args, const wk_plan_options *options,
                                wk_stream stream)
{
    return wk_entry_plan_and_run(&gradient_entry, device, desc, args, options, stream);
}
