/* Plans, for the operations' entry points. */
#pragma once

#include "plan/families.h"

struct wk_plan {
    wk_device *device;
    wk_problem problem;
    wk_config order; /* with batch_invariant: see plan/invariance.h */
    wk_config config;
    wk_prepared prepared;
    int64_t packed_filter_bytes;
    /* What a run's pointers are checked against. With a packed filter, WK_W is the packed one. */
    struct {
        int64_t bytes, alignment;
        bool gapless;
    } extent[WK_OPERANDS];
    const char *origin;
    char choice[WK_CONFIG_TEXT_BYTES];
    char *explanation;
};

static inline wk_request wk_plan_request(const wk_plan *plan, const char *pin, int64_t workspace_limit)
{
    return (wk_request){plan->device, &plan->problem, pin, workspace_limit,
                        plan->problem.batch_invariant ? &plan->order : NULL};
}

/* The options have been checked, and their pin is not NULL. */
wk_status wk_plan_create(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
                         wk_plan **plan);

wk_status wk_plan_run(const wk_plan *plan, const wk_buffers *buffers, wk_stream stream);
