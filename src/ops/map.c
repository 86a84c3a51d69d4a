/* The entry points of elementwise maps: checks a descriptor and makes the problem. */
#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "ops/entry.h"
#include "ops/epilogue.h"
#include "ops/operands.h"

#include <inttypes.h>
#include <string.h>

static const wk_signature signature = {"map", WK_MAP_OPERANDS, (1U << WK_MAX_MAP_INPUTS) - 1};
static const char *const subjects[] = {"map: a", "map: b", "map: c",         "map: d",
                                       "map: e", "map: f", "map: out_scale", "map: y"};

static int count_inputs(const wk_map_desc *desc)
{
    int count = 0;
    while (count < WK_MAX_MAP_INPUTS && desc->inputs[count])
        count++;
    return count;
}

/* An axis of length 1 can be the packed one whatever its stride. */
static wk_status check_packing(const char *subject, const wk_tensor *tensor)
{
    int adjacent = 0, odd = 0, lone = tensor->rank == 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        lone += tensor->shape[axis] == 1;
        adjacent += tensor->shape[axis] > 1 && tensor->strides[axis] == 1;
        odd += tensor->shape[axis] > 1 && tensor->strides[axis] % 2;
    }
    char text[WK_SHAPE_TEXT_BYTES];
    if (odd > adjacent || adjacent > 1 || adjacent + lone == 0)
        return wk_fail(WK_ERR_INVALID, "%s is s4 with strides %s; one must be 1 and the others even", subject,
                       wk_shape_text(tensor->rank, tensor->strides, text));
    return WK_OK;
}

static wk_status check_tensor(int slot, const wk_tensor *tensor)
{
    WK_TRY(wk_tensor_check(subjects[slot], tensor));
    if (slot == WK_MAP_OUT_SCALE && tensor->dtype != WK_F32)
        return wk_fail(WK_ERR_INVALID, "map: out_scale is %s; it must be f32", wk_dtype_name(tensor->dtype));
    return tensor->dtype == WK_S4 && wk_tensor_elements(tensor) > 0 ? check_packing(subjects[slot], tensor)
                                                                    : WK_OK;
}

static wk_status read_op(const wk_map_desc *desc, wk_problem *problem)
{
    static const struct {
        const char *name;
        int inputs;
    } ops[] = {{"a copy", 1}, {"an addition", 2}, {"a multiplication", 2}, {"a square", 1}};
    if ((unsigned)desc->op > WK_MAP_EXPRESSION)
        return wk_fail(WK_ERR_INVALID,
                       "map: op is %d; it must be from WK_MAP_COPY (0) to WK_MAP_EXPRESSION (%d)",
                       (int)desc->op, WK_MAP_EXPRESSION);
    problem->map = desc->op;
    if (desc->op == WK_MAP_EXPRESSION) {
        WK_TRY(wk_check_given("map: expression", desc->expression));
        return wk_read_expression(desc->expression, problem);
    }
    if (desc->expression)
        return wk_fail(WK_ERR_INVALID,
                       "map: an expression is given, but op is %s; it must be WK_MAP_EXPRESSION",
                       ops[desc->op].name);
    if (count_inputs(desc) != ops[desc->op].inputs)
        return wk_fail(WK_ERR_INVALID, "map: %s takes %d input(s), but has %d", ops[desc->op].name,
                       ops[desc->op].inputs, count_inputs(desc));
    return WK_OK;
}

static wk_status read_operand(int slot, const wk_tensor *tensor, const wk_tensor *y, wk_problem *problem)
{
    wk_tensor view;
    WK_TRY(check_tensor(slot, tensor));
    WK_TRY(wk_broadcast(subjects[slot], tensor, y->rank, y->shape, &view));
    problem->operand[slot] = wk_canonical_tensor(&view, problem->is_empty);
    return WK_OK;
}

static wk_status make_problem(const void *given, wk_problem *problem)
{
    wk_map_desc desc = WK_MAP_DESC_INIT;
    WK_TRY(wk_read_struct("map: desc", given, &desc));
    problem->op = WK_OP_MAP;
    problem->signature = &signature;
    WK_TRY(wk_check_given(subjects[0], desc.inputs[0]));
    WK_TRY(read_op(&desc, problem));
    WK_TRY(wk_read_activation(desc.activation, desc.parameter, problem));
    WK_TRY(wk_check_zero_point("map: in_zero_point", desc.in_zero_point));
    WK_TRY(wk_check_zero_point("map: out_zero_point", desc.out_zero_point));
    problem->alpha = desc.alpha;
    problem->x_zero_point = desc.in_zero_point;
    problem->out_zero_point = desc.out_zero_point;

    WK_TRY(check_tensor(WK_Y, desc.y));
    WK_TRY(wk_tensor_check_writable(subjects[WK_Y], desc.y));
    problem->is_empty = wk_tensor_elements(desc.y) == 0;
    problem->operand[WK_Y] = wk_canonical_tensor(desc.y, problem->is_empty);
    for (int input = 0; input < count_inputs(&desc); input++)
        WK_TRY(read_operand(input, desc.inputs[input], desc.y, problem));
    return desc.out_scale ? read_operand(WK_MAP_OUT_SCALE, desc.out_scale, desc.y, problem) : WK_OK;
}

static wk_status read_args(const void *given, const wk_problem *problem, wk_buffers *buffers)
{
    wk_map_args args = WK_MAP_ARGS_INIT;
    WK_TRY(wk_read_struct("map: args", given, &args));
    const void *data[WK_OPERANDS] = {[WK_MAP_OUT_SCALE] = args.out_scale, [WK_Y] = args.y};
    for (int input = 0; input < WK_MAX_MAP_INPUTS; input++)
        data[input] = args.inputs[input];
    return wk_take_pointers(data, problem, buffers);
}

/* `joint` has the shape of the inputs before this one, at the end of its WK_MAX_RANK axes. */
static wk_status join_shape(int slot, const wk_tensor *input, int32_t *rank, int64_t joint[WK_MAX_RANK])
{
    char has[WK_SHAPE_TEXT_BYTES], before[WK_SHAPE_TEXT_BYTES];
    WK_TRY(wk_tensor_check(subjects[slot], input));
    wk_shape_text(*rank, joint + WK_MAX_RANK - *rank, before);
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t *length = &joint[WK_MAX_RANK - input->rank + axis];
        if (*length != 1 && input->shape[axis] != 1 && input->shape[axis] != *length)
            return wk_fail(
                WK_ERR_INVALID,
                "%s has shape %s, which does not broadcast with %s: its axis %d must be 1 or %" PRId64,
                subjects[slot], wk_shape_text(input->rank, input->shape, has), before, axis, *length);
        *length = *length == 1 ? input->shape[axis] : *length;
    }
    *rank = input->rank > *rank ? input->rank : *rank;
    return WK_OK;
}

wk_status wk_map_output_shape(const wk_map_desc *desc, int32_t *rank, int64_t *shape)
{
    wk_map_desc known = WK_MAP_DESC_INIT;
    int32_t joint_rank = 0;
    int64_t joint[WK_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    WK_TRY(wk_check_given("map: rank", rank));
    WK_TRY(wk_check_given("map: shape", shape));
    WK_TRY(wk_read_struct("map: desc", desc, &known));
    WK_TRY(wk_check_given(subjects[0], known.inputs[0]));
    for (int input = 0; input < count_inputs(&known); input++)
        WK_TRY(join_shape(input, known.inputs[input], &joint_rank, joint));
    *rank = joint_rank;
    memcpy(shape, joint + WK_MAX_RANK - joint_rank, (size_t)joint_rank * sizeof *shape);
    return WK_OK;
}

static const wk_entry entry = {"map", make_problem, read_args};

wk_status wk_map_plan(wk_device *device, const wk_map_desc *desc, const wk_plan_options *options,
                      wk_plan **plan)
{
    return wk_entry_plan(&entry, device, desc, options, plan);
}

wk_status wk_map_run(const wk_plan *plan, const wk_map_args *args, void *workspace, wk_stream stream)
{
    return wk_entry_run(&entry, plan, args, workspace, stream);
}

wk_status wk_map(wk_device *device, const wk_map_desc *desc, const wk_map_args *args,
                 const wk_plan_options *options, wk_stream stream)
{
    return wk_entry_plan_and_run(&entry, device, desc, args, options, stream);
}
