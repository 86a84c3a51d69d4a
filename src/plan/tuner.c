#include "plan/tuner.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "plan/preload.h"
#include "plan/scratch.h"
#include "plan/spot_check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A quick heat for all, then a longer final, since the best few often differ by less than a heat's noise. */
enum { HEAT_ROUNDS = 3, FINAL_ROUNDS = WK_MOST_ROUNDS, FINALISTS = 4, MAX_CALLS = 24 };
static const double round_microseconds = 250; /* long enough to hide the start of a round */

typedef struct {
    const wk_config *config;
    const wk_scratch *scratch;
    wk_prepared prepared;
    bool right;
    double microseconds; /* infinite until it is timed, which takes a right result */
} trial;

typedef struct {
    wk_device *device;
    wk_problem problem;
    trial *trials;
    int count;
    wk_spot_check check;
    wk_scratch scratch;
} contest;

/* A bad expression fails in every candidate, so it is tried in one before all are compiled. */
static wk_status try_expression(const contest *all)
{
    if (!all->problem.expression[0])
        return WK_OK;
    const wk_config *config = all->trials[0].config;
    wk_prepared prepared = {0};
    const wk_status status = config->family->prepare(&all->problem, all->device, config, &prepared);
    free(prepared.state);
    return status;
}

/* Drops the candidates that this compiler cannot build, unless that is all of them. */
static wk_status prepare_all(contest *all, FILE *notes)
{
    for (int index = 0; index < all->count;) {
        trial *each = &all->trials[index];
        const wk_status status =
            each->config->family->prepare(&all->problem, all->device, each->config, &each->prepared);
        if (status == WK_OK) {
            index++;
            continue;
        }
        if (status != WK_ERR_COMPILE || all->count == 1)
            return status;
        (void)fprintf(notes, "not compiled: %s\n", wk_last_error());
        free(each->prepared.state);
        memmove(each, each + 1, (size_t)(--all->count - index) * sizeof *each);
    }
    return WK_OK;
}

static wk_status run_trial(void *context, int index, wk_stream stream)
{
    const trial *one = context;
    const wk_buffers buffers = wk_scratch_set(one->scratch, index);
    return one->config->family->run(one->prepared.state, &buffers, stream);
}

static int compare_trials(const void *a, const void *b)
{
    const trial *first = a, *second = b;
    const int order =
        (first->microseconds > second->microseconds) - (first->microseconds < second->microseconds);
    return order ? order : (first->config > second->config) - (first->config < second->config);
}

static wk_status time_trial(contest *all, trial *one, int rounds)
{
    const int64_t wanted =
        (int64_t)fmin(ceil(round_microseconds / all->trials[0].config->microseconds), MAX_CALLS);
    const int calls = (int)wk_round_up(wk_max(wanted, 1), all->scratch.sets);
    return wk_scratch_time(&all->scratch, run_trial, one, calls, rounds, &one->microseconds);
}

static wk_status fill_scratch(contest *all, bool whole_numbers)
{
    WK_TRY(wk_scratch_fill(&all->scratch, whole_numbers));
    if (!all->problem.filter_is_packed)
        return WK_OK;
    return wk_scratch_pack_filters(&all->scratch);
}

static wk_status all_are_wrong(const contest *all)
{
    return wk_fail(WK_ERR_DEVICE, "tuning: all %d candidates gave wrong results on %s", all->count,
                   all->device->info.name);
}

static wk_status run_once(trial *one)
{
    WK_TRY(wk_scratch_poison_outputs(one->scratch));
    return run_trial(one, 0, one->scratch->stream);
}

static wk_status check(const contest *all, trial *one)
{
    WK_TRY(run_once(one));
    return wk_spot_check_run(&all->check, &all->scratch, &one->right);
}

static wk_status check_without_expression(const contest *all, const trial *one, bool *right)
{
    wk_problem plain = all->problem;
    memset(plain.expression, 0, sizeof plain.expression);
    trial witness = {.config = one->config, .scratch = one->scratch};
    wk_status status = one->config->family->prepare(&plain, all->device, one->config, &witness.prepared);
    if (status == WK_OK)
        status = check(all, &witness);
    free(witness.prepared.state);
    *right = witness.right;
    return status;
}

/* The host cannot evaluate an expression. But its argument is exact, so every right candidate gives the same
 * values, and the first that is right without the expression shows what they are. */
static wk_status learn_expression(contest *all)
{
    for (trial *each = all->trials; each < all->trials + all->count; each++) {
        bool right = false;
        WK_TRY(check_without_expression(all, each, &right));
        if (!right)
            continue;
        WK_TRY(run_once(each));
        return wk_spot_check_adopt(&all->check, &all->scratch);
    }
    return all_are_wrong(all);
}

static wk_status check_all(contest *all)
{
    WK_TRY(fill_scratch(all, true));
    if (all->problem.expression[0])
        WK_TRY(learn_expression(all));
    for (trial *each = all->trials; each < all->trials + all->count; each++)
        WK_TRY(check(all, each));
    return WK_OK;
}

static wk_status hold_heats(contest *all)
{
    WK_TRY(fill_scratch(all, false));
    for (trial *each = all->trials; each < all->trials + all->count; each++)
        if (each->right)
            WK_TRY(time_trial(all, each, HEAT_ROUNDS));
    qsort(all->trials, (size_t)all->count, sizeof *all->trials, compare_trials);
    return isinf(all->trials[0].microseconds) ? all_are_wrong(all) : WK_OK;
}

static wk_status hold_contest(contest *all, FILE *notes)
{
    int64_t workspace_bytes = 0;
    for (int index = 0; index < all->count; index++)
        workspace_bytes = wk_max(workspace_bytes, all->trials[index].config->workspace_bytes);
    WK_TRY(prepare_all(all, notes));
    WK_TRY(wk_scratch_create(&all->scratch, all->device, &all->problem, workspace_bytes));
    WK_TRY(check_all(all));
    WK_TRY(hold_heats(all));

    int finalists = 0;
    for (; finalists < wk_min(FINALISTS, all->count) && !isinf(all->trials[finalists].microseconds);
         finalists++)
        WK_TRY(time_trial(all, &all->trials[finalists], FINAL_ROUNDS));
    qsort(all->trials, (size_t)finalists, sizeof *all->trials, compare_trials);
    return WK_OK;
}

static void write_note(const trial *one, FILE *notes)
{
    char choice[WK_CONFIG_TEXT_BYTES];
    wk_config_text(one->config, choice);
    if (isinf(one->microseconds))
        (void)fprintf(notes, "wrong result: %s\n", choice);
    else
        (void)fprintf(notes, "timed: %.2f us, modelled %.2f us: %s\n", one->microseconds,
                      one->config->microseconds, choice);
}

wk_status wk_tune(wk_device *device, const wk_problem *problem, const wk_config *candidates, int count,
                  FILE *notes, wk_config *winner, double *microseconds)
{
    contest all = {.device = device,
                   .problem = *problem,
                   .count = count,
                   .trials = calloc((size_t)count, sizeof(trial))};
    if (!all.trials)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "tuning: no host memory for %d candidates", count);
    wk_spot_check_prepare(&all.check, &all.problem);
    for (int index = 0; index < count; index++)
        all.trials[index] =
            (trial){.config = &candidates[index], .scratch = &all.scratch, .microseconds = INFINITY};

    wk_status status = try_expression(&all);
    if (status == WK_OK) {
        wk_preload_kernels(device, &all.problem, candidates, count);
        status = hold_contest(&all, notes);
    }
    *winner = *all.trials[0].config;
    *microseconds = all.trials[0].microseconds;
    wk_scratch_destroy(&all.scratch);
    for (int index = 0; index < all.count; index++) {
        write_note(&all.trials[index], notes);
        free(all.trials[index].prepared.state);
    }
    free(all.trials);
    return status;
}
