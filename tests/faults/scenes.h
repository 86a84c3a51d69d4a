/* Uses of the library that go beyond one operation. Each checks its own result. */
#pragma once

#include "rig.h"

/* Runs a map over a batch in pageable memory. With `is_large`, several threads copy each chunk. */
void use_pipeline(wk_device *const *devices, int count, bool is_large);

/* A product that is large enough for the CPU to share among its threads. */
void use_all_threads(wk_device *cpu);

/* Source with the kernels "store" and "add<2>". */
wk_module_desc own_module(void);

/* Loads source from a file, and finds, describes and launches its kernels. */
void use_launcher(wk_device *device);

void tune_own_kernel(wk_device *device);
