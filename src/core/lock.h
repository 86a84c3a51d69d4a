/* A mutex that a forked child never finds locked, since a fork waits for it. So it must be held only briefly,
 * and never around a callback or the taking of another lock. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct wk_lock {
    pthread_mutex_t mutex;
    struct wk_lock *next;
} wk_lock;

/* False if the host has no memory. */
bool wk_lock_create(wk_lock *lock);
void wk_lock_destroy(wk_lock *lock);
