/* What can be done with a finished plan. */
#include "plan/plan.h"

#include "core/status.h"
#include "core/tensor.h"
#include "plan/families.h"

#include <inttypes.h>
#include <stdlib.h>

static wk_status check_pointer(const char *name, const void *pointer, int64_t alignment)
{
    WK_TRY(wk_check_given(name, pointer));
    if (((uintptr_t)pointer & (uintptr_t)(alignment - 1)) != 0)
        return wk_fail(WK_ERR_INVALID, "%s is at %p, but the plan needs it aligned to %" PRId64 " bytes",
                       name, pointer, alignment);
    return WK_OK;
}

static bool ranges_meet(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + (uintptr_t)b_bytes &&
           (uintptr_t)b < (uintptr_t)a + (uintptr_t)a_bytes;
}

/* Only what is certain: views with gaps may interleave, as slices of one tensor's channels do. */
static bool overlaps_y(const wk_plan *plan, const wk_buffers *buffers, wk_operand input)
{
    const void *y = buffers->operand[WK_Y], *data = buffers->operand[input];
    if (data == y)
        return input != WK_ADDEND ||
               !wk_tensor_same_layout(&plan->problem.operand[input], &plan->problem.operand[WK_Y]);
    return plan->extent[input].gapless && plan->extent[WK_Y].gapless &&
           ranges_meet(data, plan->extent[input].bytes, y, plan->extent[WK_Y].bytes);
}

static wk_status check_workspace(const wk_plan *plan, const wk_buffers *buffers)
{
    WK_TRY(check_pointer("workspace", buffers->workspace, WK_USEFUL_ALIGNMENT));
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (plan->extent[operand].gapless &&
            ranges_meet(buffers->workspace, plan->config.workspace_bytes, buffers->operand[operand],
                        plan->extent[operand].bytes))
            return wk_fail(WK_ERR_INVALID, "workspace overlaps %s; it must be memory of its own",
                           wk_operand_name(operand));
    return WK_OK;
}

wk_status wk_plan_run(const wk_plan *plan, const wk_buffers *buffers, wk_stream stream)
{
    if (plan->problem.is_empty)
        return WK_OK;
    WK_TRY(check_pointer("y", buffers->operand[WK_Y], plan->extent[WK_Y].alignment));
    for (wk_operand input = 0; input < WK_Y; input++) {
        if (!wk_problem_has(&plan->problem, input))
            continue;
        WK_TRY(check_pointer(wk_operand_name(input), buffers->operand[input], plan->extent[input].alignment));
        if (overlaps_y(plan, buffers, input))
            return wk_fail(WK_ERR_INVALID,
                           "y overlaps %s; only an addend that is y itself may share its memory",
                           wk_operand_name(input));
    }
    if (plan->config.workspace_bytes > 0)
        WK_TRY(check_workspace(plan, buffers));
    return plan->config.family->run(plan->prepared.state, buffers, stream);
}

wk_status wk_pack_filter(const wk_plan *plan, const void *filter, void *packed, wk_stream stream)
{
    WK_TRY(wk_check_given("plan", plan));
    const wk_tensor *w = &plan->problem.operand[WK_W];
    WK_TRY(check_pointer("filter", filter, w->alignment));
    WK_TRY(check_pointer("packed", packed, WK_USEFUL_ALIGNMENT));
    if (ranges_meet(filter, wk_tensor_bytes(w), packed, plan->packed_filter_bytes))
        return wk_fail(WK_ERR_INVALID, "packed overlaps filter; a filter cannot be packed in place");
    return plan->device->backend->pack_filter(plan->device, &plan->problem, filter, packed, stream);
}

wk_status wk_plan_get_info(const wk_plan *plan, wk_plan_info *info)
{
    WK_TRY(wk_check_given("plan", plan));
    const wk_plan_info known = {
        .size = sizeof known,
        .workspace_bytes = plan->config.workspace_bytes,
        .packed_filter_bytes = plan->packed_filter_bytes,
        .tensor_cores = plan->config.family->tensor_cores,
        .family = plan->config.family->name,
        .choice = plan->choice,
        .instruction = plan->prepared.instruction,
        .origin = plan->origin,
        .explanation = plan->explanation,
    };
    return wk_write_struct("info", info, &known);
}

wk_status wk_plan_list_choices(const wk_plan *plan, wk_choice_visitor *visit, void *context)
{
    WK_TRY(wk_check_given("plan", plan));
    if (!visit)
        return wk_fail(WK_ERR_INVALID, "visit is NULL");
    const wk_request request = wk_plan_request(plan, "", INT64_MAX);
    wk_config_list list = {0};
    const wk_status status = wk_list_candidates(&request, &list, NULL);
    wk_config_list_rank(&list, list.count);
    for (int index = 0; status == WK_OK && index < list.count; index++) {
        char choice[WK_CONFIG_TEXT_BYTES];
        wk_config_text(&list.items[index], choice);
        visit(context, choice, list.items[index].microseconds);
    }
    free(list.items);
    return status;
}

void wk_plan_destroy(wk_plan *plan)
{
    if (!plan)
        return;
    free(plan->prepared.state);
    free(plan->explanation);
    free(plan);
}
