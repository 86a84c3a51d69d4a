/* The three calls of every operation: plan, run, and both at once. */
#pragma once

#include "core/problem.h"

typedef struct {
    const char *name; /* that of its problems' signature */
    /* Checks a descriptor and fills a problem that starts zeroed. */
    wk_status (*make_problem)(const void *desc, wk_problem *problem);
    wk_status (*read_args)(const void *args, const wk_problem *problem, wk_buffers *buffers);
} wk_entry;

wk_status wk_entry_plan(const wk_entry *entry, wk_device *device, const void *desc,
                        const wk_plan_options *options, wk_plan **plan);
wk_status wk_entry_run(const wk_entry *entry, const wk_plan *plan, const void *args, void *workspace,
                       wk_stream stream);
wk_status wk_entry_plan_and_run(const wk_entry *entry, wk_device *device, const void *desc, const void *args,
                                const wk_plan_options *options, wk_stream stream);
