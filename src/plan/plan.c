/* What can be done with a finished plan. */
#include "plan/plan.h"

#include "core/status.h"
#include "core/tensor.h"
#include "plan/families.h"
#include "plan/invariance.h"

#include <stdlib.h>
#include <string.h>

static bool ranges_meet(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + (uintptr_t)b_bytes &&
           (uintptr_t)b < (uintptr_t)a + (uintptr_t)a_bytes;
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
    WK_TRY(wk_pointer_rules_check(plan->rules, buffers));
    for (int index = 0; index < plan->parts.count; index++) {
        const wk_part *part = &plan->parts.items[index];
        const wk_choice *choice = &plan->choices[index];
        for (int64_t run = 0, runs = wk_part_runs(part); run < runs; run++) {
            const wk_buffers views = wk_part_buffers(&plan->parts, part, buffers, run);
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
    WK_TRY(wk_check_pointer("filter", filter, w->alignment));
    WK_TRY(wk_check_pointer("packed", packed, WK_USEFUL_ALIGNMENT));
    if (ranges_meet(filter, wk_tensor_bytes(w), packed, plan->packed_filter_bytes))
        return wk_fail(WK_ERR_INVALID, "packed overlaps filter; a filter cannot be packed in place");
    return plan->device->backend->pack_filter(plan->device, &plan->problem, filter, packed, stream);
}

static const char *first_record_error(const wk_plan *plan)
{
    for (int index = 0; index < plan->parts.count; index++)
        if (plan->choices[index].record_error)
            return plan->choices[index].record_error;
    return NULL;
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
        .record_error = first_record_error(plan),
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
    const wk_request request = {
        plan->device, &part->problem, "", plan->workspace_limit - plan->parts.interim_bytes,
        wk_has_invariant_order(&part->problem) ? &plan->choices[plan->main_part].order : NULL};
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
    for (int index = 0; plan->choices && index < plan->parts.count; index++) {
        free(plan->choices[index].prepared.state);
        free(plan->choices[index].record_error);
    }
    free(plan->choices);
    free(plan->rules);
    free(plan->parts.items);
    wk_text_free(&plan->choice);
    free(plan->explanation);
    free(plan);
}
