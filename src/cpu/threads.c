#include "cpu/threads.h"

#include "core/status.h"
#include "cpu/crew.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { CACHE_LINE = 64 };

typedef struct {
    wk_task *task;
    const void *context;
    int64_t count;
    char *scratch;
    size_t spacing; /* from one thread's scratch memory to the next */
    _Atomic int64_t next;
} task_queue;

wk_status wk_count_threads(int32_t *threads)
{
    const char *text = getenv("WARPKNIT_THREADS");
    if (text && *text) {
        char *end;
        const long count = strtol(text, &end, 10);
        if (*end || count < 1 || count > WK_MAX_THREADS)
            return wk_fail(WK_ERR_INVALID, "WARPKNIT_THREADS is \"%s\"; it must be a number from 1 to %d",
                           text, WK_MAX_THREADS);
        *threads = (int32_t)count;
        return WK_OK;
    }

    cpu_set_t allowed[8]; /* one is too small for the kernel of a very large machine */
    const int count =
        sched_getaffinity(0, sizeof allowed, allowed) ? 1 : CPU_COUNT_S(sizeof allowed, allowed);
    *threads = count < WK_MAX_THREADS ? count : WK_MAX_THREADS;
    return WK_OK;
}

static void take_tasks(void *context, int seat)
{
    task_queue *queue = context;
    for (int64_t index = queue->next++; index < queue->count; index = queue->next++)
        queue->task(queue->context, index, queue->scratch + (size_t)seat * queue->spacing);
}

wk_status wk_run_tasks(wk_task *task, const void *context, int64_t count, int threads, int64_t scratch_bytes)
{
    const size_t spacing = ((size_t)scratch_bytes / CACHE_LINE + 1) * CACHE_LINE;
    const size_t bytes = (size_t)threads * spacing;
    task_queue queue = {task, context, count, aligned_alloc(CACHE_LINE, bytes), spacing, 0};
    if (!queue.scratch)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes of scratch memory for %d threads",
                       bytes, threads);
    wk_crew_share(take_tasks, &queue, threads - 1);
    free(queue.scratch);
    return WK_OK;
}
