/* Chooses a configuration for a problem and makes the plan. */
#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "plan/families.h"
#include "plan/invariance.h"
#include "plan/plan.h"
#include "plan/preload.h"
#include "plan/records.h"
#include "plan/reuse.h"
#include "plan/tuner.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RANKS_EXPLAINED = 4 };

/* A record is only a pin, so whatever comes of it is a configuration that the family vouches for today. */
static bool choose_recorded(const wk_request *request, const char *problem_text, wk_config *config,
                            FILE *notes)
{
    char choice[WK_CONFIG_TEXT_BYTES];
    if (request->pin[0] || !wk_records_find(request->device, problem_text, choice))
        return false;
    wk_request pinned = *request;
    pinned.pin = choice;
    wk_config_list list = {0};
    const bool usable = wk_list_candidates(&pinned, &list, NULL) == WK_OK;
    if (usable) {
        wk_config_list_rank(&list, 1);
        *config = list.items[0];
    } else
        (void)fprintf(notes, "ignored the tuning record: %s\n", wk_last_error());
    free(list.items);
    return usable;
}

/* Models err more between families than within one. So up to a quarter of the places go to the best of other
 * families, unless they are modelled to be far slower. */
static void pick_contestants(wk_config_list *list, int count)
{
    static const double slowdown_limit = 3;
    int picked = count - count / 4;
    wk_config_list_rank(list, picked);
    const int64_t end = wk_min(wk_config_list_rank_other_families(list, picked), count);
    while (picked < end && list->items[picked].microseconds < slowdown_limit * list->items[0].microseconds)
        picked++;
    wk_config_list_rank_after(list, picked, count - picked);
}

static wk_status choose_by_tuning(const wk_request *request, const char *problem_text, int count,
                                  wk_config_list *list, wk_config *config, FILE *notes)
{
    double microseconds = 0;
    count = (int)wk_min(count, list->count);
    pick_contestants(list, count);
    WK_TRY(wk_tune(request->device, request->problem, list->items, count, notes, config, &microseconds));
    if (list->is_narrowed)
        return WK_OK;
    char choice[WK_CONFIG_TEXT_BYTES];
    wk_config_text(config, choice);
    if (wk_records_keep(request->device, problem_text, choice, microseconds) != WK_OK)
        (void)fprintf(notes, "the tuning record was not saved: %s\n", wk_last_error());
    return WK_OK;
}

static wk_status list_invariant_candidates(wk_plan *plan, const wk_request *request, wk_config_list *list,
                                           FILE *notes)
{
    char order[WK_CONFIG_TEXT_BYTES];
    WK_TRY(wk_choose_invariant_order(plan->device, &plan->problem, &plan->order));
    wk_config_text(&plan->order, order);
    (void)fprintf(notes, "batch_invariant: %s\n", order);
    const wk_status status = wk_list_candidates(request, list, notes);
    return status == WK_ERR_UNSUPPORTED
               ? wk_fail(status, "batch_invariant needs %s, and then %s", order, wk_last_error())
               : status;
}

static void rank_and_explain(wk_config_list *list, FILE *notes)
{
    const int ranks = (int)wk_min(RANKS_EXPLAINED, list->count);
    wk_config_list_rank(list, ranks);
    const int count = wk_config_list_rank_other_families(list, ranks);
    for (int index = 0; index < count; index++) {
        char choice[WK_CONFIG_TEXT_BYTES];
        wk_config_text(&list->items[index], choice);
        (void)fprintf(notes, "modelled: %.2f us, ", list->items[index].microseconds);
        if (index < ranks)
            (void)fprintf(notes, "rank %d of %d: %s\n", index + 1, list->count, choice);
        else
            (void)fprintf(notes, "its family's best: %s\n", choice);
    }
}

static wk_status choose(wk_plan *plan, const wk_plan_options *options, wk_config_list *list, FILE *notes)
{
    const wk_request request = wk_plan_request(plan, options->pin, options->workspace_limit);
    char problem_text[WK_PROBLEM_TEXT_BYTES];
    wk_problem_text(&plan->problem, &plan->device->info, problem_text);
    (void)fprintf(notes, "problem: %s\n", problem_text);

    WK_TRY(request.order ? list_invariant_candidates(plan, &request, list, notes)
                         : wk_list_candidates(&request, list, notes));
    rank_and_explain(list, notes);

    if (choose_recorded(&request, problem_text, &plan->config, notes))
        plan->origin = "record";
    else if (options->effort == WK_EFFORT_TUNE) {
        plan->origin = "tuner";
        WK_TRY(
            choose_by_tuning(&request, problem_text, options->tune_candidates, list, &plan->config, notes));
    } else if (options->effort == WK_EFFORT_REUSE && wk_reuse_choose(&request, list, &plan->config))
        plan->origin = "reuse";
    else {
        plan->origin = "model";
        plan->config = list->items[0];
    }
    wk_config_text(&plan->config, plan->choice);
    return WK_OK;
}

static void measure_operands(wk_plan *plan)
{
    plan->packed_filter_bytes = plan->device->backend->packed_filter_bytes(plan->device, &plan->problem);
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (!wk_problem_has(&plan->problem, operand))
            continue;
        const wk_tensor *tensor = &plan->problem.operand[operand];
        const bool packed = operand == WK_W && plan->problem.filter_is_packed;
        plan->extent[operand].bytes = packed ? plan->packed_filter_bytes : wk_tensor_bytes(tensor);
        plan->extent[operand].alignment = packed ? WK_USEFUL_ALIGNMENT : tensor->alignment;
        plan->extent[operand].gapless = packed || wk_tensor_is_gapless(tensor);
    }
}

static wk_status build(wk_plan *plan, const wk_plan_options *options, FILE *notes)
{
    wk_config_list list = {0};
    const wk_status status = choose(plan, options, &list, notes);
    free(list.items);
    WK_TRY(status);
    wk_preload_kernels(plan->device, &plan->problem, &plan->config, 1);
    WK_TRY(plan->config.family->prepare(&plan->problem, plan->device, &plan->config, &plan->prepared));
    wk_reuse_remember(plan->device, &plan->config);
    measure_operands(plan);
    (void)fprintf(notes, "choice: %s\norigin: %s\ninstruction: %s\nworkspace: %" PRId64 " bytes\n",
                  plan->choice, plan->origin, plan->prepared.instruction, plan->config.workspace_bytes);
    return WK_OK;
}

wk_status wk_plan_create(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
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
