#include "pipeline/copy_crew.h"

#include "core/arithmetic.h"

#include <string.h>

typedef struct wk_copy_job {
    struct wk_copy_job *next;
    char *to;
    const char *from;
    int64_t bytes, taken, copied;
} copy_job;

/* The link that points to `job`, or with NULL the end of the list. */
static copy_job **link_to(wk_copy_crew *crew, const copy_job *job)
{
    copy_job **link = &crew->waiting;
    while (*link && *link != job)
        link = &(*link)->next;
    return link;
}

/* Called with the lock, which it lets go of while it copies. */
static void copy_piece(wk_copy_crew *crew, copy_job *job)
{
    const int64_t start = job->taken, bytes = wk_min(WK_COPY_PIECE_BYTES, job->bytes - start);
    job->taken += bytes;
    if (job->taken == job->bytes)
        *link_to(crew, job) = job->next;
    pthread_mutex_unlock(&crew->lock);
    memcpy(job->to + start, job->from + start, (size_t)bytes);
    pthread_mutex_lock(&crew->lock);
    job->copied += bytes;
    if (job->copied == job->bytes)
        pthread_cond_broadcast(&crew->has_finished);
}

static void *help(void *argument)
{
    wk_copy_crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    while (!crew->is_dismissed) {
        if (crew->waiting)
            copy_piece(crew, crew->waiting);
        else
            pthread_cond_wait(&crew->has_work, &crew->lock);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

void wk_copy_crew_start(wk_copy_crew *crew, int helpers)
{
    while (crew->helpers < wk_min(helpers, WK_MAX_COPY_HELPERS) &&
           pthread_create(&crew->threads[crew->helpers], NULL, help, crew) == 0)
        crew->helpers++;
}

void wk_copy_crew_stop(wk_copy_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    crew->is_dismissed = true;
    pthread_cond_broadcast(&crew->has_work);
    pthread_mutex_unlock(&crew->lock);
    for (int i = 0; i < crew->helpers; i++)
        pthread_join(crew->threads[i], NULL);
}

void wk_copy_crew_copy(wk_copy_crew *crew, void *to, const void *from, int64_t bytes)
{
    if (bytes <= WK_COPY_PIECE_BYTES) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
    copy_job job = {.to = to, .from = from, .bytes = bytes};
    pthread_mutex_lock(&crew->lock);
    *link_to(crew, NULL) = &job;
    pthread_cond_broadcast(&crew->has_work);
    while (job.taken < bytes)
        copy_piece(crew, &job);
    while (job.copied < bytes)
        pthread_cond_wait(&crew->has_finished, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
}
