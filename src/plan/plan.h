/* Plans, for the operations' entry points. */
#pragma once

#include "core/parts.h"
#include "core/text.h"
#include "plan/choice.h"
#include "plan/divisions.h"
#include "plan/pointer_rules.h"

/* Most problems are their own only part. */
struct wk_plan {
    wk_device *device;
    wk_problem problem;
    wk_division division;
    wk_parts parts;
    wk_choice *choices;      /* for each part */
    int main_part;           /* the one that is modelled to take longest */
    int64_t workspace_limit; /* that the library sets itself */
    int64_t workspace_bytes, packed_filter_bytes;
    wk_pointer_rules *rules;
    wk_text choice;
    char *explanation;
};

/* The options have been checked, and their pin is not NULL. */
wk_status wk_plan_create(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
                         wk_plan **plan);

/* Likewise, but with no tuning between the ways to divide the problem. */
wk_status wk_plan_build(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
                        wk_plan **plan);

/* Fails unless there is a plan, and this entry point made it. */
wk_status wk_plan_check(const wk_plan *plan, const char *entry_point);

wk_status wk_plan_run(const wk_plan *plan, const wk_buffers *buffers, wk_stream stream);

/* Replaces `text` by the pin that gives the plan again, but with `main_config` for its main part. */
void wk_plan_write_choice(const wk_plan *plan, const wk_config *main_config, wk_text *text);
