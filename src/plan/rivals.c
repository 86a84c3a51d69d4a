#include "plan/rivals.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "plan/scratch.h"

#include <stdlib.h>

enum { ROUNDS = 5, MOST_PLANS = 1 + WK_MAX_RIVALS };

typedef struct {
    wk_plan *plan;
    const wk_scratch *scratch;
    double microseconds;
} rival;

static wk_status plan_rival(const wk_plan *first, const wk_plan_options *options, const char *name,
                            rival *made)
{
    wk_text pin = {0};
    wk_text_print(&pin, "parts=%s %s", name, options->pin);
    if (pin.out_of_memory) {
        wk_text_free(&pin);
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a pin");
    }
    wk_plan_options pinned = *options;
    pinned.pin = pin.bytes;
    const wk_status status = wk_plan_build(first->device, &first->problem, &pinned, &made->plan);
    wk_text_free(&pin);
    return status;
}

static wk_status run_rival(void *context, int index, wk_stream stream)
{
    const rival *one = context;
    const wk_buffers buffers = wk_scratch_set(one->scratch, index);
    return wk_plan_run(one->plan, &buffers, stream);
}

static wk_status time_all(rival *rivals, int count, wk_scratch *scratch)
{
    wk_device *device = rivals[0].plan->device;
    int64_t workspace_bytes = 0;
    for (int index = 0; index < count; index++)
        workspace_bytes = wk_max(workspace_bytes, rivals[index].plan->workspace_bytes);
    WK_TRY(wk_scratch_create(scratch, device, &rivals[0].plan->problem, workspace_bytes));
    WK_TRY(wk_scratch_fill(scratch, false));
    for (rival *each = rivals; each < rivals + count; each++) {
        each->scratch = scratch;
        WK_TRY(wk_scratch_time(scratch, run_rival, each, scratch->sets, ROUNDS, &each->microseconds));
    }
    return WK_OK;
}

/* Adds the times to the winner's explanation, and records it unless the caller narrowed the choice. */
static wk_status announce(const rival *rivals, int count, const rival *winner, const wk_plan_options *options)
{
    wk_plan *plan = winner->plan;
    wk_text text = {0};
    wk_text_print(&text, "%s", plan->explanation);
    for (const rival *each = rivals; each < rivals + count; each++)
        wk_text_print(&text, "timed whole: %.2f us: %s\n", each->microseconds, each->plan->choice.bytes);
    free(plan->explanation);
    plan->explanation = text.bytes;
    if (text.out_of_memory)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan's explanation");
    if (!options->pin[0] && options->workspace_limit >= plan->workspace_limit &&
        wk_record_division(plan->device, &plan->problem, plan->division.name, winner->microseconds) != WK_OK)
        return wk_choice_set_record_error(&plan->choices[plan->main_part]);
    return WK_OK;
}

wk_status wk_time_rivals(wk_plan **plan, const wk_plan_options *options)
{
    rival rivals[MOST_PLANS] = {{.plan = *plan}}, *winner = rivals;
    wk_scratch scratch = {0};
    wk_status status = WK_OK;
    int count = 1;
    for (; status == WK_OK && count < MOST_PLANS && (*plan)->division.rivals[count - 1]; count++)
        status = plan_rival(*plan, options, (*plan)->division.rivals[count - 1], &rivals[count]);
    if (status == WK_OK) {
        status = time_all(rivals, count, &scratch);
        wk_scratch_destroy(&scratch);
    }
    for (rival *each = rivals; status == WK_OK && each < rivals + count; each++)
        winner = each->microseconds < winner->microseconds ? each : winner;
    if (status == WK_OK)
        status = announce(rivals, count, winner, options);
    for (const rival *each = rivals; each < rivals + count; each++)
        if (each != winner)
            wk_plan_destroy(each->plan);
    *plan = winner->plan;
    return status;
}
