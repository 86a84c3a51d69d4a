/* What can be done with a finished plan. */
#include "plan/plan.h"

#include "core/status.h"
#include "core/tensor.h"
#include "plan/families.h"
#include "plan/invariance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
static bool overlaps(const wk_plan *plan, const wk_buffers *buffers, wk_operand output, wk_operand other)
{
    const void *written = buffers->operand[output], *data = buffers->operand[other];
    if (data == written)
        return !(plan->problem.signature->may_be_y >> other & 1) || output != WK_Y ||
               wk_dtype_bits(plan->problem.operand[other].dtype) !=
                   wk_dtype_bits(plan->problem.operand[WK_Y].dtype) ||
               !wk_tensor_same_layout(&plan->problem.operand[other], &plan->problem.operand[WK_Y]);
    return plan->extent[other].gapless && plan->extent[output].gapless &&
           ranges_meet(data, plan->extent[other].bytes, written, plan->extent[output].bytes);
}

static wk_status check_operands(const wk_plan *plan, const wk_buffers *buffers)
{
    const char *const *names = plan->problem.signature->operand;
    for (int operand = WK_OPERANDS - 1; operand >= 0; operand--) {
        if (plan->extent[operand].bytes == 0)
            continue;
        WK_TRY(check_pointer(names[operand], buffers->operand[operand], plan->extent[operand].alignment));
        for (int output = WK_OPERANDS - 1; output >= WK_Y && output > operand; output--)
            if (plan->extent[output].bytes > 0 &&
                overlaps(plan, buffers, (wk_operand)output, (wk_operand)operand))
                return wk_fail(
                    WK_ERR_INVALID, "%s overlaps %s; %s", names[output], names[operand],
                    output == WK_Y && plan->problem.signature->may_be_y >> operand & 1
                        ? "they may share memory only with the same address, layout and size of element"
                        : "they must not share memory");
    }
    return WK_OK;
}

static wk_status check_workspace(const wk_plan *plan, const wk_buffers *buffers)
{
    WK_TRY(check_pointer("workspace", buffers->workspace, WK_USEFUL_ALIGNMENT));
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (plan->extent[operand].gapless && plan->extent[operand].bytes > 0 &&
            ranges_meet(buffers->workspace, plan->workspace_bytes, buffers->operand[operand],
                        plan->extent[operand].bytes))
            return wk_fail(WK_ERR_INVALID, "workspace overlaps %s; it must be memory of its own",
                           plan->problem.signature->operand[operand]);
    return WK_OK;
}

wk_status wk_plan_check(const wk_plan *plan, const char *entry_point)
{
    if (!plan)
        return wk_fail(WK_ERR_INVALID, "%s: plan is NULL", entry_point);
    const char *maker = plan->problem.signature->name;
    if (strcmp(maker, entry_point) != 0)
        return wk_fail(WK_ERR_INVALID, "%s: the plan comes from wk_%s_plan, so only wk_%s_run runs it",
                       entry_point, maker, maker);
    return WK_OK;
}

wk_status wk_plan_run(const wk_plan *plan, const wk_buffers *buffers, wk_stream stream)
{
    if (plan->problem.is_empty)
        return WK_OK;
    WK_TRY(check_operands(plan, buffers));
    if (plan->workspace_bytes > 0)
        WK_TRY(check_workspace(plan, buffers));
    for (int index = 0; index < plan->parts.count; index++) {
        const wk_part *part = &plan->parts.items[index];
        const wk_choice *choice = &plan->choices[index];
        for (int64_t run = 0, runs = wk_part_runs(part); run < runs; run++) {
            const wk_buffers views = wk_part_buffers(part, buffers, run);
            WK_TRY(choice->config.family->run(choice->prepared.state, &views, stream));
        }
    }
    return WK_OK;
}

wk_status wk_pack_filter(const wk_plan *plan, const void *filter, void *packed, wk_stream stream)
{
    WK_TRY(wk_check_given("plan", plan));
    if (plan->packed_filter_bytes == 0)
        return wk_fail(WK_ERR_UNSUPPORTED,
                       "only the filter of a forward convolution that is not transposed is packed");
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
    const wk_choice *chief = &plan->choices[plan->main_part];
    const wk_plan_info known = {
        .size = sizeof known,
        .workspace_bytes = plan->workspace_bytes,
        .packed_filter_bytes = plan->packed_filter_bytes,
        .tensor_cores = chief->config.family->tensor_cores,
        .family = chief->config.family->name,
        .choice = plan->choice.bytes,
        .instruction = chief->prepared.instruction,
        .origin = chief->origin,
        .explanation = plan->explanation,
    };
    return wk_write_struct("info", info, &known);
}

void wk_plan_write_choice(const wk_plan *plan, const wk_config *main_config, wk_text *text)
{
    text->length = 0;
    if (plan->division.name)
        wk_text_print(text, "parts=%s ", plan->division.name);
    for (int index = 0; index < plan->parts.count; index++) {
        char choice[WK_CONFIG_TEXT_BYTES];
        wk_config_text(index == plan->main_part ? main_config : &plan->choices[index].config, choice);
        wk_text_print(text, "%s%s", index ? "; " : "", choice);
    }
}

wk_status wk_plan_list_choices(const wk_plan *plan, wk_choice_visitor *visit, void *context)
{
    WK_TRY(wk_check_given("plan", plan));
    if (!visit)
        return wk_fail(WK_ERR_INVALID, "visit is NULL");
    double others = 0;
    for (int index = 0; index < plan->parts.count; index++)
        if (index != plan->main_part)
            others +=
                (double)wk_part_runs(&plan->parts.items[index]) * plan->choices[index].config.microseconds;

    const wk_part *part = &plan->parts.items[plan->main_part];
    const wk_request request = {plan->device, &part->problem, "", plan->workspace_limit,
                                wk_has_invariant_order(&part->problem) ? &plan->choices[plan->main_part].order
                                                                       : NULL};
    wk_config_list list = {0};
    wk_text choice = {0};
    wk_status status = wk_list_candidates(&request, &list, NULL);
    wk_config_list_rank(&list, list.count);
    for (int index = 0; status == WK_OK && index < list.count; index++) {
        wk_plan_write_choice(plan, &list.items[index], &choice);
        if (choice.out_of_memory)
            status = wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for the text of a choice");
        else
            visit(context, choice.bytes,
                  others + (double)wk_part_runs(part) * list.items[index].microseconds);
    }
    wk_text_free(&choice);
    free(list.items);
    return status;
}

void wk_plan_destroy(wk_plan *plan)
{
    if (!plan)
        return;
    for (int index = 0; plan->choices && index < plan->parts.count; index++)
        free(plan->choices[index].prepared.state);
    free(plan->choices);
    free(plan->parts.items);
    wk_text_free(&plan->choice);
    free(plan->explanation);
    free(plan);
}
