/* The one-call form: each device keeps its latest plans. */
#pragma once

#include "core/device.h"
#include "core/problem.h"

wk_status wk_plan_cache_create(wk_device *device);
void wk_plan_cache_destroy(wk_device *device);

/* Sets the problem's alignments from the pointers, and the workspace in `buffers`. */
wk_status wk_plan_and_run(wk_device *device, wk_problem *problem, const wk_plan_options *options,
                          wk_buffers *buffers, wk_stream stream);
