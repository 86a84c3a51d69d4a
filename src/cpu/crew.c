#include "cpu/crew.h"

#include "core/clock.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

/* A thread stays awake this long, which bridges the gap between two layers. Waking it would take longer than
 * many layers do. */
enum { AWAKE_NANOSECONDS = 200000, LOCK_TRIES = 100 };

/* On its caller's stack. */
typedef struct offer {
    wk_crew_work *work;
    void *context;
    fenv_t arithmetic; /* the caller's rounding and flushing, or the bits would depend on who takes a task */
    int seats, taken;
    _Atomic int working;
    struct offer *next;
} offer;

/* Guarded by `lock`, but for `news`. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    offer *offers;
    _Atomic unsigned news; /* changes after an offer or a dismissal */
    int count, asleep, devices;
    uintptr_t shift; /* a thread ends once this is not the one that it was hired for */
    pthread_t threads[WK_MAX_THREADS];
} crew = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .offered = PTHREAD_COND_INITIALIZER,
          .finished = PTHREAD_COND_INITIALIZER};

static bool forks_are_heard;

/* It is held so briefly that sleeping for it rarely pays. */
static void lock(void)
{
    for (int tries = 0; tries < LOCK_TRIES; tries++)
        if (pthread_mutex_trylock(&crew.lock) == 0)
            return;
    pthread_mutex_lock(&crew.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&crew.lock);
}

static bool stays_awake(int64_t since)
{
    return wk_nanoseconds() - since < AWAKE_NANOSECONDS;
}

/* ---- A thread of the crew. Both functions start and end with the lock held. ---- */

static void help(offer *one)
{
    const int seat = ++one->taken;
    one->working++;
    unlock();
    fesetenv(&one->arithmetic);
    one->work(one->context, seat);
    lock();
    one->seats = one->taken; /* nothing is left for another */
    one->working--;          /* after which the offer may be gone */
    pthread_cond_broadcast(&crew.finished);
}

static void await_news(void)
{
    const unsigned known = crew.news;
    unlock();
    for (const int64_t since = wk_nanoseconds(); crew.news == known && stays_awake(since);)
        sched_yield();
    lock();
}

static void *serve(void *shift)
{
    bool is_rested = false;
    lock();
    while (crew.shift == (uintptr_t)shift) {
        offer *one = crew.offers;
        while (one && one->taken == one->seats)
            one = one->next;
        if (one) {
            help(one);
        } else if (!is_rested) {
            await_news();
        } else {
            crew.asleep++;
            pthread_cond_wait(&crew.offered, &crew.lock);
            crew.asleep--;
        }
        is_rested = !one && !is_rested;
    }
    unlock();
    return NULL;
}

/* ---- Hiring and dismissing ------------------------------------------------------------------------- */

/* The threads block signals, which are the program's to handle, but for those of their own faults. */
static void hire(int wanted)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++)
        sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    while (crew.count < wanted &&
           pthread_create(&crew.threads[crew.count], NULL, serve, (void *)crew.shift) == 0)
        crew.count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Also before the library's code is unmapped. A later run hires others. */
__attribute__((destructor)) static void dismiss(void)
{
    pthread_t leaving[WK_MAX_THREADS];
    lock();
    const int count = crew.count;
    memcpy(leaving, crew.threads, (size_t)count * sizeof *leaving);
    crew.count = 0;
    crew.shift++;
    crew.news++;
    pthread_cond_broadcast(&crew.offered);
    unlock();
    for (int index = 0; index < count; index++)
        pthread_join(leaving[index], NULL);
}

/* A child has none of the threads, and none of the callers that may have held the lock or made offers. */
static void forget_after_fork(void)
{
    pthread_mutex_init(&crew.lock, NULL);
    pthread_cond_init(&crew.offered, NULL);
    pthread_cond_init(&crew.finished, NULL);
    crew.offers = NULL;
    crew.count = crew.asleep = 0;
}

__attribute__((constructor)) static void listen_for_forks(void)
{
    forks_are_heard = pthread_atfork(NULL, NULL, forget_after_fork) == 0;
}

void wk_crew_retain(void)
{
    lock();
    crew.devices++;
    unlock();
}

void wk_crew_release(void)
{
    lock();
    const bool is_last = --crew.devices == 0;
    unlock();
    if (is_last)
        dismiss();
}

/* ---- A caller -------------------------------------------------------------------------------------- */

static void publish(offer *mine)
{
    lock();
    mine->next = crew.offers;
    crew.offers = mine;
    if (crew.count < mine->seats)
        hire(mine->seats);
    /* Other callers may keep those that are awake. */
    const int lacking = mine->seats - (mine->next ? 0 : crew.count - crew.asleep);
    const int to_wake = lacking < crew.asleep ? lacking : crew.asleep;
    unlock();
    crew.news++;
    for (int woken = 0; woken < to_wake; woken++)
        pthread_cond_signal(&crew.offered);
}

static void withdraw(offer *mine)
{
    lock();
    offer **link = &crew.offers;
    while (*link != mine)
        link = &(*link)->next;
    *link = mine->next;
    unlock();

    /* It does not yield: on a busy machine that would cost a whole time slice. */
    for (const int64_t since = wk_nanoseconds(); mine->working > 0 && stays_awake(since);)
        continue;
    if (mine->working == 0)
        return;
    lock();
    while (mine->working > 0)
        pthread_cond_wait(&crew.finished, &crew.lock);
    unlock();
}

void wk_crew_share(wk_crew_work *work, void *context, int helpers)
{
    if (helpers < 1 || !forks_are_heard) {
        work(context, 0);
        return;
    }
    /* A cancelled caller would leave its stack to the helpers. */
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    offer mine = {.work = work, .context = context, .seats = helpers};
    fegetenv(&mine.arithmetic);
    publish(&mine);
    work(context, 0);
    withdraw(&mine);
    pthread_setcancelstate(cancellation, NULL);
}
