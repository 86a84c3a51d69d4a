/* What a kernel's readings mean. docs/tensor-cores.md lists the rules. */
#pragma once

#include "inspect/ncu_log.h"

typedef struct {
    answer used;
    double busy;      /* percent of the time; NAN if it is not known */
    char caveat[256]; /* where ncu's own tensor counters would mislead; may be empty */
} tensor_core_use;

tensor_core_use judge_tensor_cores(const kernel_profile *kernel);

typedef struct {
    const char *limit; /* what holds the kernel back, as a word for scripts, such as bank-conflicts */
    char advice[320];  /* the evidence, and the cure */
} diagnosis;

diagnosis diagnose(const kernel_profile *kernel);
