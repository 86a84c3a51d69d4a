/* A plan's options, which every operation shares. */
#pragma once

#include "core/device.h"
#include "core/problem.h"

/* Checks `given`, which may be NULL, and copies it to `options` with every default spelled out, so the
 * planner never meets WK_EFFORT_DEFAULT, 0 candidates or a NULL pin.
 * Completes the problem with the options that decide what may run. */
wk_status wk_read_options(const wk_device *device, const wk_plan_options *given, wk_effort default_effort,
                          wk_plan_options *options, wk_problem *problem);
