/* Sharing tasks among threads. */
#pragma once

#include "warpknit.h"

/* WARPKNIT_THREADS, or else the number of processors that the calling thread may run on. */
wk_status wk_count_threads(int32_t *threads);

/* `scratch` is uninitialised, aligned to a cache line, and used by no other task at the same time. */
typedef void wk_task(const void *context, int64_t index, void *scratch);

/* Runs tasks 0 to count - 1, in any order, on the calling thread and up to threads - 1 more. A failure comes
 * before the first task. */
wk_status wk_run_tasks(wk_task *task, const void *context, int64_t count, int threads, int64_t scratch_bytes);
