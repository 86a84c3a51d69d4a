#include "ops/entry.h"

#include "core/status.h"
#include "ops/options.h"
#include "plan/plan.h"
#include "plan/plan_cache.h"

#include <string.h>

static wk_status check_given(const wk_entry *entry, const char *name, const void *pointer)
{
    return pointer ? WK_OK : wk_fail(WK_ERR_INVALID, "%s: %s is NULL", entry->name, name);
}

static wk_status make_problem(const wk_entry *entry, const void *desc, wk_problem *problem)
{
    memset(problem, 0, sizeof *problem);
    return entry->make_problem(desc, problem);
}

wk_status wk_entry_plan(const wk_entry *entry, wk_device *device, const void *desc,
                        const wk_plan_options *options, wk_plan **plan)
{
    wk_problem problem;
    wk_plan_options known;
    WK_TRY(check_given(entry, "device", device));
    WK_TRY(check_given(entry, "plan", plan));
    WK_TRY(make_problem(entry, desc, &problem));
    WK_TRY(wk_read_options(device, options, WK_EFFORT_MODEL, &known, &problem));
    return wk_plan_create(device, &problem, &known, plan);
}

wk_status wk_entry_run(const wk_entry *entry, const wk_plan *plan, const void *args, void *workspace,
                       wk_stream stream)
{
    wk_buffers buffers = {.workspace = workspace};
    WK_TRY(wk_plan_check(plan, entry->name));
    WK_TRY(entry->read_args(args, &plan->problem, &buffers));
    return wk_plan_run(plan, &buffers, stream);
}

wk_status wk_entry_plan_and_run(const wk_entry *entry, wk_device *device, const void *desc, const void *args,
                                const wk_plan_options *options, wk_stream stream)
{
    wk_problem problem;
    wk_buffers buffers = {0};
    wk_plan_options known;
    WK_TRY(check_given(entry, "device", device));
    WK_TRY(make_problem(entry, desc, &problem));
    WK_TRY(entry->read_args(args, &problem, &buffers));
    WK_TRY(wk_read_options(device, options, WK_EFFORT_REUSE, &known, &problem));
    return wk_plan_and_run(device, &problem, &known, &buffers, stream);
}
