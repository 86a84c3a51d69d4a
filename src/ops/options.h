/* A plan's options, which every operation shares. */
#pragma once

#include "core/device.h"
#include "core/problem.h"

/* Checks `given` and copies it over the defaults in `options`, unless it is NULL. The pin is then never NULL.
 * Completes the problem with the options that decide what may run. */
wk_status wk_read_options(const wk_device *device, const wk_plan_options *given, wk_plan_options *options,
                          wk_problem *problem);
