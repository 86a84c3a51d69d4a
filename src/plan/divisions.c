#include "plan/divisions.h"

#include "core/arithmetic.h"
#include "core/status.h"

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
    {WK_OP_WEIGHT_GRADIENT, "forward", wk_divide_weight_gradient, false},
    {WK_OP_WEIGHT_GRADIENT, "forward_by_group", wk_divide_weight_gradient, true},
    {WK_OP_GEMM, "batched", wk_divide_gemm, false},
    {WK_OP_GEMM, "one_by_one", wk_divide_gemm, true},
};
static const division without_terms = {0, "blank", wk_divide_without_terms, false};

enum { DIVISIONS = WK_COUNT(divisions) };

typedef struct {
    const division *way;
    wk_parts parts;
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
            offers[(*count)++] = (offer){way, parts};
        else
            free(parts.items);
        if (parts.out_of_memory)
            return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for the parts of a plan");
    }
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
    for (int index = 0; index < one->parts.count && *microseconds < enough; index++) {
        const wk_part *part = &one->parts.items[index];
        wk_config_list list = {0};
        request.problem = &part->problem;
        request.pin = wk_pin_of_part(pin, index, &part->problem);
        const wk_status status = wk_list_candidates(&request, &list, NULL);
        wk_config_list_rank(&list, 1);
        if (status == WK_OK)
            *microseconds += (double)wk_part_runs(part) * list.items[0].microseconds;
        free(list.items);
        WK_TRY(status);
    }
    return WK_OK;
}

static wk_status find_fastest(const wk_request *request, const wk_pin *pin, const offer *offers, int count,
                              int *fastest, FILE *notes)
{
    char reasons[WK_MESSAGE_BYTES] = "";
    double least = INFINITY;
    for (int index = 0; index < count; index++) {
        const char *name = offers[index].way->name;
        const size_t length = strlen(reasons);
        double microseconds = 0;
        const wk_status status = model(*request, pin, &offers[index], least, &microseconds);
        if (status == WK_ERR_UNSUPPORTED) {
            (void)fprintf(notes, "not divided: parts=%s: %s\n", name, wk_last_error());
            (void)snprintf(reasons + length, sizeof reasons - length, "%sas parts=%s, %s", length ? "; " : "",
                           name, wk_last_error());
            continue;
        }
        WK_TRY(status);
        (void)fprintf(notes, "divided: %s%.2f us as parts=%s\n", microseconds < least ? "" : "at least ",
                      microseconds, name);
        *fastest = microseconds < least ? index : *fastest;
        least = fmin(least, microseconds);
    }
    return isinf(least) ? wk_fail(WK_ERR_UNSUPPORTED, "%s", reasons) : WK_OK;
}

wk_status wk_choose_division(const wk_request *request, const wk_pin *pin, wk_parts *parts, const char **name,
                             FILE *notes)
{
    offer offers[DIVISIONS] = {0};
    int count = 0, chosen = 0;
    wk_status status = list_offers(request, offers, &count);
    if (status == WK_OK)
        status = count == 1 ? check_pin(pin, &offers[0])
                            : find_fastest(request, pin, offers, count, &chosen, notes);
    *parts = offers[chosen].parts;
    *name = count > 1 ? offers[chosen].way->name : NULL;
    for (int index = 0; index < count; index++)
        if (index != chosen)
            free(offers[index].parts.items);
    return status;
}
