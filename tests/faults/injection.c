#include "injection.h"

#include "controls.h"
#include "core/hash.h"
#include "core/status.h"
#include "rig.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHAINS = 1 << 13, MOST_FRAMES = 48 };

typedef struct {
    uint64_t hash;
    long step;
    int calls, failed; /* in that step; in the sweep */
} chain;

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static chain chains[CHAINS];
static int chain_count, repeats;
static long step, faults;
static atomic_bool is_armed;
static const char *fault; /* in this step, or else NULL */
static char latest[64];
static wk_status expected;
static _Thread_local void (*pause_here)(void);

static chain *this_chain(void)
{
    void *frames[MOST_FRAMES];
    const int count = backtrace(frames, MOST_FRAMES);
    const uint64_t hash = wk_hash(0, (const void *)frames, (size_t)count * sizeof *frames) | 1;
    size_t index = hash / 2 % CHAINS;
    while (chains[index].hash && chains[index].hash != hash)
        index = (index + 1) % CHAINS;
    chain_count += !chains[index].hash;
    REQUIRE(chain_count < CHAINS, "too many chains of calls");
    chains[index].hash = hash;
    return &chains[index];
}

static bool should_fail(const char *function, wk_status status)
{
    if (!is_armed)
        return false;
    __real_pthread_mutex_lock(&lock);
    chain *own = this_chain();
    own->calls = own->step == step ? own->calls + 1 : 1;
    own->step = step;
    const bool fails = is_armed && own->calls > own->failed && own->failed < repeats;
    if (fails) {
        own->failed++;
        faults++;
        snprintf(latest, sizeof latest, "%s", function);
        fault = latest;
        expected = status;
        is_armed = false;
    }
    pthread_mutex_unlock(&lock);
    return fails;
}

void begin_sweep(int count)
{
    memset(chains, 0, sizeof chains);
    chain_count = 0;
    repeats = count;
    is_armed = true;
}

void end_sweep(void)
{
    repeats = 0;
    is_armed = false;
}

long injected_faults(void)
{
    return faults;
}

const char *latest_fault(void)
{
    return latest;
}

/* ---- Steps ----------------------------------------------------------------------------------------- */

void begin_step(void)
{
    if (repeats == 0)
        return;
    wk_set_error("%s", "");
    step++;
    fault = NULL;
    is_armed = true;
}

static bool message_names_cause(void)
{
    const char *message = wk_last_error();
    if (expected == WK_ERR_OUT_OF_MEMORY)
        return strstr(message, "memory") || strstr(message, "cannot allocate");
    if (expected == WK_ERR_COMPILE)
        return strcasestr(message, "nvrtc");
    return strstr(message, strcmp(fault, "pthread_create") == 0 ? "thread" : "CUDA_ERROR_UNKNOWN");
}

/* What follows a step gives things back, and has its faults too. */
bool end_step(wk_status status, const char *file, int line)
{
    if (status != WK_OK && !fault)
        fail_test(file, line, "status %d; the latest fault was in %s", (int)status,
                  *latest ? latest : "nothing");
    const bool is_start = status == WK_ERR_MISSING && strstr(wk_last_error(), "failed to start");
    if (status != WK_OK && ((status != expected && !is_start) || !message_names_cause()))
        fail_test(file, line, "a fault in %s gave status %d", fault, (int)status);
    begin_step();
    return status == WK_OK;
}

/* ---- Pauses ---------------------------------------------------------------------------------------- */

void pause_in_locks(void (*pause)(void))
{
    pause_here = pause;
}

static void pause_if_new(void)
{
    if (pause_here && this_chain()->failed++ == 0)
        pause_here();
}

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    const int error = __real_pthread_mutex_lock(mutex);
    pause_if_new();
    return error;
}

int __real_pthread_mutex_trylock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_trylock(pthread_mutex_t *mutex)
{
    const int error = __real_pthread_mutex_trylock(mutex);
    if (!error)
        pause_if_new();
    return error;
}

/* ---- What can fail --------------------------------------------------------------------------------- */

static bool judge_driver(const char *function)
{
    pause_if_new();
    return should_fail(function, WK_ERR_DEVICE);
}

static bool judge_nvrtc(const char *function)
{
    pause_if_new();
    return should_fail(function, WK_ERR_COMPILE);
}

void inject_into_simulator(void)
{
    SIM_DRIVER(wk_sim_judge_calls)(judge_driver);
    SIM_NVRTC(wk_sim_judge_calls)(judge_nvrtc);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(type, name, parameters, arguments, status, failure)                                 \
    type __real_##name parameters;                                                               \
    type __wrap_##name parameters                                                                \
    {                                                                                            \
        return should_fail(#name, status) ? (errno = ENOMEM, failure) : __real_##name arguments; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define ALLOCATOR(type, name, parameters, arguments, failure) \
    WRAP(type, name, parameters, arguments, WK_ERR_OUT_OF_MEMORY, failure)

/* clang-format off */
ALLOCATOR(void *, malloc, (size_t bytes), (bytes), NULL)
ALLOCATOR(void *, calloc, (size_t count, size_t bytes), (count, bytes), NULL)
ALLOCATOR(void *, realloc, (void *block, size_t bytes), (block, bytes), NULL)
ALLOCATOR(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), NULL)
ALLOCATOR(int, posix_memalign, (void **block, size_t alignment, size_t bytes), (block, alignment, bytes), ENOMEM)
ALLOCATOR(char *, strdup, (const char *text), (text), NULL)
ALLOCATOR(int, vasprintf, (char **text, const char *format, va_list values), (text, format, values), -1)
ALLOCATOR(FILE *, open_memstream, (char **text, size_t *bytes), (text, bytes), NULL)
ALLOCATOR(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL)
WRAP(int, pthread_create, (pthread_t *thread, const pthread_attr_t *how, void *(*start)(void *), void *argument),
     (thread, how, start, argument), WK_ERR_DEVICE, EAGAIN)
/* clang-format on */
