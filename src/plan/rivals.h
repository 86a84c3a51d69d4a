/* Tuning between the ways to divide a problem. Each has its parts tuned, and is then timed as a whole. */
#pragma once

#include "plan/plan.h"

/* Plans each rival of the plan's division, and leaves the fastest of them all in `plan`. Whatever the status,
 * that is a plan which the caller owns. */
wk_status wk_time_rivals(wk_plan **plan, const wk_plan_options *options);
