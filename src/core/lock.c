#include "core/lock.h"

static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static wk_lock *locks;
static bool forks_are_watched;

static void take_all(void)
{
    pthread_mutex_lock(&listing);
    for (wk_lock *lock = locks; lock; lock = lock->next)
        pthread_mutex_lock(&lock->mutex);
}

static void release_all(void)
{
    for (wk_lock *lock = locks; lock; lock = lock->next)
        pthread_mutex_unlock(&lock->mutex);
    pthread_mutex_unlock(&listing);
}

/* On loading, since a fork that is under way ignores handlers that are added meanwhile. */
__attribute__((constructor)) static void watch_forks(void)
{
    forks_are_watched = pthread_atfork(take_all, release_all, release_all) == 0;
}

bool wk_lock_create(wk_lock *lock)
{
    if (!forks_are_watched)
        return false;
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_mutex_lock(&listing);
    lock->next = locks;
    locks = lock;
    pthread_mutex_unlock(&listing);
    return true;
}

void wk_lock_destroy(wk_lock *lock)
{
    pthread_mutex_lock(&listing);
    wk_lock **link = &locks;
    while (*link != lock)
        link = &(*link)->next;
    *link = lock->next;
    pthread_mutex_unlock(&listing);
    pthread_mutex_destroy(&lock->mutex);
}
