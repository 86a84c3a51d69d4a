#include "cpu/threads.h"

#include "core/status.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { CACHE_LINE = 64 };

typedef struct {
    wk_task *task;
    const void *context;
    int64_t count;
    _Atomic int64_t next;
} task_queue;

/* Lies just before the thread's scratch memory. */
typedef struct {
    _Alignas(CACHE_LINE) task_queue *queue;
    pthread_t handle;
} worker;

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

static void *work(void *argument)
{
    worker *self = argument;
    task_queue *queue = self->queue;
    for (int64_t index = queue->next++; index < queue->count; index = queue->next++)
        queue->task(queue->context, index, self + 1);
    return NULL;
}

wk_status wk_run_tasks(wk_task *task, const void *context, int64_t count, int threads, int64_t scratch_bytes)
{
    const size_t spacing = 2 + (size_t)scratch_bytes / sizeof(worker);
    const size_t bytes = (size_t)threads * spacing * sizeof(worker);
    worker *workers = aligned_alloc(CACHE_LINE, bytes);
    if (!workers)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "cannot allocate %zu bytes of scratch memory for %d threads",
                       bytes, threads);

    /* If the system refuses a thread, the others take its tasks. */
    task_queue queue = {task, context, count, 0};
    size_t started = 1;
    for (; started < (size_t)threads; started++) {
        worker *helper = &workers[started * spacing];
        helper->queue = &queue;
        if (pthread_create(&helper->handle, NULL, work, helper) != 0)
            break;
    }
    workers->queue = &queue;
    work(workers);
    for (size_t i = 1; i < started; i++)
        pthread_join(workers[i * spacing].handle, NULL);
    free(workers);
    return WK_OK;
}
