/* The kernels that configurations need, for any family. */
#pragma once

#include "core/family.h"

/* Compiles and loads in parallel. A failure shows, with its message, when the configuration is prepared. */
void wk_preload_kernels(wk_device *device, const wk_problem *problem, const wk_config *configs, int count);

/* False for a family that compiles nothing. */
bool wk_kernels_are_loaded(wk_device *device, const wk_problem *problem, const wk_config *config);
