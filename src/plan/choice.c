#include "plan/choice.h"

#include "core/arithmetic.h"
#include "core/problem_text.h"
#include "core/status.h"
#include "plan/at_hand.h"
#include "plan/bundle.h"
#include "plan/invariance.h"
#include "plan/preload.h"
#include "plan/records.h"
#include "plan/reuse.h"
#include "plan/spot_check.h"
#include "plan/tuner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { RANKS_EXPLAINED = 4 };

/* A record is only a pin, so whatever comes of it is a configuration that the family vouches for today. */
static bool follow_record(const wk_request *request, const char *choice, wk_config *config, FILE *notes)
{
    wk_request pinned = *request;
    pinned.pin = choice;
    wk_config_list list = {0};
    const bool usable = wk_list_obtainable(&pinned, &list, NULL) == WK_OK;
    if (usable) {
        wk_config_list_rank(&list, 1);
        *config = list.items[0];
    } else
        (void)fprintf(notes, "ignored the tuning record: %s\n", wk_last_error());
    free(list.items);
    return usable;
}

static bool choose_recorded(const wk_request *request, const char *problem_text, wk_config *config,
                            FILE *notes)
{
    char choice[WK_CONFIG_TEXT_BYTES];
    for (wk_record_source source = 0; source < WK_RECORD_SOURCES && !request->pin[0]; source++)
        if (wk_records_find(request->device, problem_text, source, choice) &&
            follow_record(request, choice, config, notes)) {
            (void)wk_records_hold(request->device, problem_text, choice, source);
            return true;
        }
    return false;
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

/* So that the tuner's losers stay out of bundles. */
static void set_trying(const wk_device *device, bool trying)
{
    if (device->backend->set_trying)
        device->backend->set_trying(trying);
}

wk_status wk_choice_set_record_error(wk_choice *choice)
{
    free(choice->record_error);
    choice->record_error = strdup(wk_last_error());
    return choice->record_error ? WK_OK : wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
}

static wk_status choose_by_tuning(const wk_request *request, const char *problem_text, int count,
                                  wk_config_list *list, wk_choice *choice, FILE *notes)
{
    wk_config *config = &choice->config;
    double microseconds = 0;
    count = (int)wk_min(count, list->count);
    pick_contestants(list, count);
    set_trying(request->device, true);
    const wk_status status =
        wk_tune(request->device, request->problem, list->items, count, notes, config, &microseconds);
    set_trying(request->device, false);
    WK_TRY(status);
    if (list->is_narrowed)
        return WK_OK;
    char text[WK_CONFIG_TEXT_BYTES];
    wk_config_text(config, text);
    if (wk_records_keep(request->device, problem_text, text, microseconds) == WK_OK)
        return WK_OK;
    return wk_choice_set_record_error(choice);
}

static wk_status list_invariant_candidates(wk_request *request, wk_config *chosen, wk_config_list *list,
                                           FILE *notes)
{
    char order[WK_CONFIG_TEXT_BYTES];
    WK_TRY(wk_choose_invariant_order(request->device, request->problem, chosen));
    request->order = chosen;
    wk_config_text(chosen, order);
    (void)fprintf(notes, "batch_invariant: %s\n", order);
    const wk_status status = wk_list_obtainable(request, list, notes);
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

static wk_status choose(wk_request request, int64_t own_limit, const wk_plan_options *options,
                        wk_config_list *list, wk_choice *choice, FILE *notes)
{
    char problem_text[WK_PROBLEM_TEXT_BYTES];
    wk_problem_text(request.problem, &request.device->info, problem_text);
    (void)fprintf(notes, "problem: %s\n", problem_text);
    const char *misfit = request.device->info.is_gpu ? wk_bundle_misfit(request.device) : NULL;
    if (misfit)
        (void)fprintf(notes, "bundle: %s\n", misfit);

    const bool caller_limits = request.workspace_limit < own_limit;
    request.workspace_limit = wk_min(request.workspace_limit, own_limit);
    if (options->effort == WK_EFFORT_REUSE && wk_reuse_at_once(&request, &choice->config)) {
        choice->origin = choose_recorded(&request, problem_text, &choice->config, notes) ? "record" : "reuse";
        wk_note_declines(&request, notes);
        return WK_OK;
    }
    WK_TRY(wk_has_invariant_order(request.problem)
               ? list_invariant_candidates(&request, &choice->order, list, notes)
               : wk_list_obtainable(&request, list, notes));
    list->is_narrowed &= caller_limits || request.pin[0];
    rank_and_explain(list, notes);

    if (choose_recorded(&request, problem_text, &choice->config, notes))
        choice->origin = "record";
    else if (wk_only_kernels_at_hand(request.device)) {
        choice->origin = "bundle";
        choice->config = list->items[0];
    } else if (options->effort == WK_EFFORT_TUNE && wk_spot_check_knows(request.problem->op)) {
        choice->origin = "tuner";
        WK_TRY(choose_by_tuning(&request, problem_text, options->tune_candidates, list, choice, notes));
    } else if (options->effort == WK_EFFORT_REUSE && wk_reuse_choose(&request, list, &choice->config))
        choice->origin = "reuse";
    else {
        choice->origin = "model";
        choice->config = list->items[0];
    }
    return WK_OK;
}

wk_status wk_choose_and_prepare(const wk_request *request, int64_t own_limit, const wk_plan_options *options,
                                wk_choice *choice, FILE *notes)
{
    wk_config_list list = {0};
    const wk_status status = choose(*request, own_limit, options, &list, choice, notes);
    free(list.items);
    WK_TRY(status);
    const wk_config *config = &choice->config;
    wk_preload_kernels(request->device, request->problem, config, 1);
    WK_TRY(config->family->prepare(request->problem, request->device, config, &choice->prepared));
    wk_reuse_remember(request->device, config);

    char text[WK_CONFIG_TEXT_BYTES];
    wk_config_text(config, text);
    (void)fprintf(notes, "choice: %s\norigin: %s\ninstruction: %s\nworkspace: %" PRId64 " bytes\n", text,
                  choice->origin, choice->prepared.instruction, config->workspace_bytes);
    return WK_OK;
}
