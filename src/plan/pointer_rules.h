/* What a run's pointers must meet. It is worked out at planning, so that a run has only to compare. */
#pragma once

#include "core/device.h"

/* One block, which is released with free(). */
typedef struct wk_pointer_rules wk_pointer_rules;

wk_status wk_pointer_rules_create(const wk_device *device, const wk_problem *problem, int64_t workspace_bytes,
                                  wk_pointer_rules **rules);

/* Refuses pointers that are missing or misaligned, and memory that is written and shared. */
wk_status wk_pointer_rules_check(const wk_pointer_rules *rules, const wk_buffers *buffers);

wk_status wk_check_pointer(const char *name, const void *pointer, int64_t alignment);
