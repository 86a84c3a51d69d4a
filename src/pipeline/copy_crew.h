/* Threads that share large copies on the host, since one thread copies several times slower than PCIe 5. They
 * last for a run: starting them for each chunk would take as long as copying it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { WK_COPY_PIECE_BYTES = 256 << 10, WK_MAX_COPY_HELPERS = 64 };

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_finished;
    struct wk_copy_job *waiting; /* those with pieces that nobody has taken, the oldest first */
    bool is_dismissed;
    int helpers;
    pthread_t threads[WK_MAX_COPY_HELPERS];
} wk_copy_crew;

/* It can copy at once, without helpers. */
#define WK_COPY_CREW_INIT                                                        \
    {                                                                            \
        .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER, \
        .has_finished = PTHREAD_COND_INITIALIZER                                 \
    }

/* With as many of the helpers as the system grants, which may be none. */
void wk_copy_crew_start(wk_copy_crew *crew, int helpers);
void wk_copy_crew_stop(wk_copy_crew *crew);

/* As memcpy. Several threads may call it at once. */
void wk_copy_crew_copy(wk_copy_crew *crew, void *to, const void *from, int64_t bytes);
