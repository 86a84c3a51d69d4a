/* Makes a plan: divides the problem into parts, and has a configuration chosen for each. */
#include "core/arithmetic.h"
#include "core/problem_text.h"
#include "core/status.h"
#include "core/tensor.h"
#include "plan/plan.h"
#include "plan/rivals.h"

#include <inttypes.h>
#include <stdlib.h>

/* Views of operands can make a family's repacking outgrow them. It may take twice their size, or this. */
static const int64_t least_workspace_limit = 64000000;

static void measure_operands(wk_plan *plan)
{
    const wk_problem *problem = &plan->problem;
    int64_t total = 0;
    const bool is_forward = problem->op == WK_OP_CONV_FORWARD && !problem->is_gradient;
    if (is_forward)
        plan->packed_filter_bytes = plan->device->backend->packed_filter_bytes(plan->device, problem);
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        const wk_tensor tensor = wk_operand_elements(problem, operand);
        if (wk_problem_has(problem, operand) && !(operand == WK_ADDEND && problem->addend_defaults_to_y))
            total += wk_tensor_bytes(&tensor);
    }
    plan->workspace_limit = is_forward ? INT64_MAX : wk_max(2 * total, least_workspace_limit);
}

static void introduce_part(const wk_plan *plan, int index, FILE *notes)
{
    const int64_t runs = wk_part_runs(&plan->parts.items[index]);
    if (plan->parts.count > 1 || runs > 1)
        (void)fprintf(notes, "part: %d of %d, with %" PRId64 " run(s)\n", index + 1, plan->parts.count, runs);
}

static wk_status choose_for_parts(wk_plan *plan, const wk_pin *pin, const wk_plan_options *options,
                                  FILE *notes)
{
    const int64_t interim_bytes = plan->parts.interim_bytes;
    double longest = 0;
    plan->choices = calloc((size_t)plan->parts.count, sizeof *plan->choices);
    if (!plan->choices)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for the %d parts of a plan", plan->parts.count);
    for (int index = 0; index < plan->parts.count; index++) {
        const wk_part *part = &plan->parts.items[index];
        const wk_config *config = &plan->choices[index].config;
        const wk_request request = {plan->device, &part->problem, wk_pin_of_part(pin, index, &part->problem),
                                    options->workspace_limit - interim_bytes, NULL};
        introduce_part(plan, index, notes);
        WK_TRY(wk_choose_and_prepare(&request, plan->workspace_limit - interim_bytes, options,
                                     &plan->choices[index], notes));
        plan->workspace_bytes = wk_max(plan->workspace_bytes, interim_bytes + config->workspace_bytes);
        const double microseconds = (double)wk_part_runs(part) * config->microseconds;
        if (microseconds > longest && !wk_only_finishes(part->problem.op)) {
            longest = microseconds;
            plan->main_part = index;
        }
    }
    wk_plan_write_choice(plan, &plan->choices[plan->main_part].config, &plan->choice);
    return plan->choice.out_of_memory ? wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan") : WK_OK;
}

static wk_status build(wk_plan *plan, const wk_plan_options *options, FILE *notes)
{
    measure_operands(plan);
    if (!wk_has_families(plan->problem.op, plan->device)) { /* or else a part is likely to say the same */
        char text[WK_PROBLEM_TEXT_BYTES];
        wk_problem_text(&plan->problem, &plan->device->info, text);
        (void)fprintf(notes, "whole: %s\n", text);
    }
    const wk_request request = {plan->device, &plan->problem, options->pin,
                                wk_min(options->workspace_limit, plan->workspace_limit), NULL};
    wk_pin pin;
    wk_status status = wk_pin_read(options->pin, &pin);
    if (status == WK_OK)
        status = wk_choose_division(&request, &pin, options->effort == WK_EFFORT_TUNE, &plan->parts,
                                    &plan->division, notes);
    if (status == WK_OK)
        status = choose_for_parts(plan, &pin, options, notes);
    free(pin.choices);
    WK_TRY(status);
    return wk_pointer_rules_create(plan->device, &plan->problem, plan->workspace_bytes, &plan->rules);
}

wk_status wk_plan_build(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
                        wk_plan **plan)
{
    size_t length = 0;
    wk_plan *made = calloc(1, sizeof *made);
    FILE *notes = made ? open_memstream(&made->explanation, &length) : NULL;
    if (!notes) {
        free(made);
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    }
    made->device = device;
    made->problem = *problem;
    wk_status status = build(made, options, notes);
    if ((fclose(notes) != 0 || !made->explanation) && status == WK_OK)
        status = wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan's explanation");
    if (status == WK_OK)
        *plan = made;
    else
        wk_plan_destroy(made);
    return status;
}

wk_status wk_plan_create(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
                         wk_plan **plan)
{
    wk_plan *made = NULL;
    WK_TRY(wk_plan_build(device, problem, options, &made));
    const wk_status status =
        made->division.rivals[0] && !problem->is_empty ? wk_time_rivals(&made, options) : WK_OK;
    if (status == WK_OK)
        *plan = made;
    else
        wk_plan_destroy(made);
    return status;
}
