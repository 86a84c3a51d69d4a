#include "plan/divisions.h"

#include "core/arithmetic.h"
#include "core/problem_text.h"
#include "core/status.h"
#include "plan/at_hand.h"
#include "plan/records.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    wk_op op; /* 0 for any that has families */
    const char *name;
    wk_divider *divide;
    bool loops_over_groups; /* where they have skews */
} division;

static void keep_whole(const wk_problem *problem, wk_parts *parts)
{
    wk_parts_add(parts, &(wk_part){.problem = *problem});
}

/* Those with few parts come first: their time lets the modelling of the others stop early. */
static const division divisions[] = {
    {0, "whole", keep_whole, false},
    {WK_OP_CONV_TRANSPOSED, "patches", wk_divide_into_patches, false},
    {WK_OP_CONV_TRANSPOSED, "patches_by_group", wk_divide_into_patches, true},
    {WK_OP_CONV_TRANSPOSED, "phases", wk_divide_into_phases, false},
    {WK_OP_CONV_TRANSPOSED, "phases_by_group", wk_divide_into_phases, true},
    {WK_OP_CONV_TRANSPOSED, "columns", wk_divide_into_columns, false},
    {WK_OP_WEIGHT_GRADIENT, "forward", wk_divide_weight_gradient, false},
    {WK_OP_WEIGHT_GRADIENT, "forward_by_group", wk_divide_weight_gradient, true},
    {WK_OP_GEMM, "batched", wk_divide_gemm, false},
    {WK_OP_GEMM, "one_by_one", wk_divide_gemm, true},
    {WK_OP_POOL, "axes", wk_divide_pool_by_axes, false},
};
static const division without_terms = {0, "blank", wk_divide_without_terms, false};

enum { DIVISIONS = WK_COUNT(divisions) };

/* A way that is modelled to be this much slower than the best is not timed. */
static const double rival_slack = 2.5;

typedef struct {
    const division *way;
    wk_parts parts;
    double microseconds; /* modelled, or at least so many; infinite if it cannot run */
} offer;

/* Two groups may share a byte of s4, which two runs cannot both write. */
static bool groups_can_loop(const wk_problem *problem)
{
    return wk_problem_has_group_skews(problem) &&
           (problem->operand[WK_Y].dtype != WK_S4 || problem->conv.k / problem->conv.groups % 2 == 0);
}

/* Gives no parts if the way does not suit the problem. */
static wk_parts divide(const division *way, const wk_problem *problem)
{
    wk_parts parts = {0};
    way->divide(problem, &parts);
    int looped = 0;
    for (int index = 0; way->loops_over_groups && index < parts.count; index++)
        if (groups_can_loop(&parts.items[index].problem)) {
            wk_part_loop_over_groups(&parts.items[index]);
            looped++;
        }
    if (way->loops_over_groups && looped == 0)
        parts.count = 0;
    return parts;
}

static wk_status list_offers(const wk_request *request, offer *offers, int *count)
{
    const wk_problem *problem = request->problem;
    const bool lacks_terms = wk_problem_lacks_terms(problem);
    for (int index = 0; index < DIVISIONS && !(*count > 0 && (problem->batch_invariant || lacks_terms));
         index++) {
        const division *way = lacks_terms ? &without_terms : &divisions[index];
        if (!lacks_terms &&
            (way->op ? way->op != problem->op : !wk_has_families(problem->op, request->device)))
            continue;
        const wk_parts parts = divide(way, problem);
        if (parts.count > 0 && !parts.out_of_memory)
            offers[(*count)++] = (offer){way, parts, 0};
        else
            free(parts.items);
        if (parts.out_of_memory)
            return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for the parts of a plan");
    }
    if (*count == 0 && problem->op == WK_OP_CONV_TRANSPOSED)
        return wk_fail(WK_ERR_UNSUPPORTED,
                       "the filter and the stride divide the output into more than %d phases; one of them "
                       "must be smaller",
                       WK_MOST_PHASES);
    return *count > 0 ? WK_OK
                      : wk_fail(WK_ERR_UNSUPPORTED, "%s has no kernel for this operation",
                                request->device->info.name);
}

static wk_status check_pin(const wk_pin *pin, const offer *one)
{
    if (pin->division[0] && strcmp(pin->division, one->way->name) != 0)
        return wk_fail(WK_ERR_UNSUPPORTED, "the pin asks for parts=%s, not %s", pin->division,
                       one->way->name);
    if (pin->count > 1 && pin->count != one->parts.count)
        return wk_fail(WK_ERR_UNSUPPORTED, "the pin has %d choices for %d part(s)", pin->count,
                       one->parts.count);
    return WK_OK;
}

/* Stops once the time has reached `enough`. */
static wk_status model(wk_request request, const wk_pin *pin, const offer *one, double enough,
                       double *microseconds)
{
    WK_TRY(check_pin(pin, one));
    if (one->parts.interim_bytes > request.workspace_limit)
        return wk_fail(WK_ERR_UNSUPPORTED, "needs %" PRId64 " bytes of workspace, but the limit is %" PRId64,
                       one->parts.interim_bytes, request.workspace_limit);
    request.workspace_limit -= one->parts.interim_bytes;
    for (int index = 0; index < one->parts.count && *microseconds < enough; index++) {
        const wk_part *part = &one->parts.items[index];
        wk_config_list list = {0};
        request.problem = &part->problem;
        request.pin = wk_pin_of_part(pin, index, &part->problem);
        const wk_status status = wk_list_obtainable(&request, &list, NULL);
        wk_config_list_rank(&list, 1);
        if (status == WK_OK)
            *microseconds += (double)wk_part_runs(part) * list.items[0].microseconds;
        free(list.items);
        WK_TRY(status);
    }
    return WK_OK;
}

static wk_status find_fastest(const wk_request *request, const wk_pin *pin, offer *offers, int count,
                              double slack, int *fastest, FILE *notes)
{
    char reasons[WK_MESSAGE_BYTES] = "", missing[WK_MESSAGE_BYTES] = "";
    double least = INFINITY;
    for (int index = 0; index < count; index++) {
        const char *name = offers[index].way->name;
        const size_t length = strlen(reasons);
        double *microseconds = &offers[index].microseconds;
        const wk_status status = model(*request, pin, &offers[index], slack * least, microseconds);
        if (status == WK_ERR_MISSING && !missing[0])
            (void)snprintf(missing, sizeof missing, "%s", wk_last_error());
        if (status == WK_ERR_UNSUPPORTED || status == WK_ERR_MISSING) {
            *microseconds = INFINITY;
            (void)fprintf(notes, "not divided: parts=%s: %s\n", name, wk_last_error());
            (void)snprintf(reasons + length, sizeof reasons - length, "%sas parts=%s, %s", length ? "; " : "",
                           name, wk_last_error());
            continue;
        }
        WK_TRY(status);
        (void)fprintf(notes, "divided: %s%.2f us as parts=%s\n",
                      *microseconds < slack * least ? "" : "at least ", *microseconds, name);
        *fastest = *microseconds < least ? index : *fastest;
        least = fmin(least, *microseconds);
    }
    if (!isinf(least))
        return WK_OK;
    return missing[0] ? wk_fail(WK_ERR_MISSING, "%s", missing) : wk_fail(WK_ERR_UNSUPPORTED, "%s", reasons);
}

/* The whole problem may be a part too, with a record of its own. */
static void write_record_key(const wk_device *device, const wk_problem *problem,
                             char key[WK_PROBLEM_TEXT_BYTES])
{
    wk_problem_text(problem, &device->info, key);
    (void)snprintf(key + strlen(key), WK_PROBLEM_TEXT_BYTES - strlen(key), " divided");
}

wk_status wk_record_division(wk_device *device, const wk_problem *problem, const char *name,
                             double microseconds)
{
    char key[WK_PROBLEM_TEXT_BYTES], choice[WK_CONFIG_TEXT_BYTES];
    write_record_key(device, problem, key);
    (void)snprintf(choice, sizeof choice, "parts=%s", name);
    return wk_records_keep(device, key, choice, microseconds);
}

/* A record counts only if that way can still run. */
static bool follow_record(const wk_request *request, const wk_pin *pin, const offer *offers, int count,
                          const char *choice, int *recorded, FILE *notes)
{
    for (int index = 0; index < count; index++) {
        double microseconds = 0;
        const char *name = strchr(choice, '=');
        if (name && strcmp(name + 1, offers[index].way->name) == 0 &&
            model(*request, pin, &offers[index], INFINITY, &microseconds) == WK_OK) {
            (void)fprintf(notes, "divided: by the tuning record as %s\n", choice);
            *recorded = index;
            return true;
        }
    }
    (void)fprintf(notes, "ignored the tuning record: %s\n", choice);
    return false;
}

static bool find_recorded(const wk_request *request, const wk_pin *pin, const offer *offers, int count,
                          int *recorded, FILE *notes)
{
    char key[WK_PROBLEM_TEXT_BYTES], choice[WK_CONFIG_TEXT_BYTES];
    write_record_key(request->device, request->problem, key);
    for (wk_record_source source = 0; source < WK_RECORD_SOURCES && !request->pin[0]; source++)
        if (wk_records_find(request->device, key, source, choice) &&
            follow_record(request, pin, offers, count, choice, recorded, notes)) {
            (void)wk_records_hold(request->device, key, choice, source);
            return true;
        }
    return false;
}

wk_status wk_choose_division(const wk_request *request, const wk_pin *pin, bool wants_rivals, wk_parts *parts,
                             wk_division *chosen, FILE *notes)
{
    const double slack = wants_rivals && !wk_only_kernels_at_hand(request->device) ? rival_slack : 1;
    offer offers[DIVISIONS] = {0};
    int count = 0, best = 0, rivals = 0;
    wk_status status = list_offers(request, offers, &count);
    if (status == WK_OK && count == 1)
        status = check_pin(pin, &offers[0]);
    else if (status == WK_OK && !find_recorded(request, pin, offers, count, &best, notes))
        status = find_fastest(request, pin, offers, count, slack, &best, notes);
    *parts = offers[best].parts;
    *chosen = (wk_division){.name = count > 1 ? offers[best].way->name : NULL};
    for (int index = 0; index < count; index++) {
        if (index == best)
            continue;
        if (offers[index].microseconds < slack * offers[best].microseconds && rivals < WK_MAX_RIVALS)
            chosen->rivals[rivals++] = offers[index].way->name;
        free(offers[index].parts.items);
    }
    return status;
}
