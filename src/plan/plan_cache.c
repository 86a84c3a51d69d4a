#include "plan/plan_cache.h"

#include "core/arithmetic.h"
#include "core/hash.h"
#include "core/lock.h"
#include "core/status.h"
#include "core/tensor.h"
#include "plan/plan.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CAPACITY = 512 }; /* several networks' worth of layers, in about 5 MB */

/* Built from zeroed bytes. */
typedef struct {
    wk_problem problem;
    int64_t effort, tune_candidates, workspace_limit;
    char pin[WK_CONFIG_TEXT_BYTES];
    uint64_t pin_hash; /* a pin for several parts is longer */
} plan_key;

typedef struct {
    unsigned char key[sizeof(plan_key)];
    wk_plan *plan;
    atomic_int holders; /* the cache, and each thread that is running the plan */
} entry;

typedef struct wk_plan_cache {
    wk_lock lock;
    uint64_t clock;
    struct {
        uint64_t hash, last_use;
        entry *entry;
    } slots[CAPACITY];
} plan_cache;

static void let_go(entry *held)
{
    if (held && atomic_fetch_sub(&held->holders, 1) == 1) {
        wk_plan_destroy(held->plan);
        free(held);
    }
}

wk_status wk_plan_cache_create(wk_device *device)
{
    plan_cache *cache = calloc(1, sizeof *cache);
    if (!cache || !wk_lock_create(&cache->lock)) {
        free(cache);
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a device");
    }
    device->plans = cache;
    return WK_OK;
}

void wk_plan_cache_destroy(wk_device *device)
{
    if (!device->plans)
        return;
    for (int slot = 0; slot < CAPACITY; slot++)
        let_go(device->plans->slots[slot].entry);
    wk_lock_destroy(&device->plans->lock);
    free(device->plans);
}

static entry *find(plan_cache *cache, const void *key, uint64_t hash)
{
    entry *found = NULL;
    pthread_mutex_lock(&cache->lock.mutex);
    for (int slot = 0; slot < CAPACITY && cache->slots[slot].entry && !found; slot++)
        if (cache->slots[slot].hash == hash &&
            memcmp(cache->slots[slot].entry->key, key, sizeof(plan_key)) == 0) {
            found = cache->slots[slot].entry;
            cache->slots[slot].last_use = ++cache->clock;
            atomic_fetch_add(&found->holders, 1);
        }
    pthread_mutex_unlock(&cache->lock.mutex);
    return found;
}

static void replace_oldest(plan_cache *cache, entry *added, uint64_t hash)
{
    pthread_mutex_lock(&cache->lock.mutex);
    int oldest = 0;
    for (int slot = 1; slot < CAPACITY; slot++)
        if (cache->slots[slot].last_use < cache->slots[oldest].last_use)
            oldest = slot;
    entry *evicted = cache->slots[oldest].entry;
    cache->slots[oldest].hash = hash;
    cache->slots[oldest].last_use = ++cache->clock;
    cache->slots[oldest].entry = added;
    pthread_mutex_unlock(&cache->lock.mutex);
    let_go(evicted);
}

/* A mistake should not have to wait for a compiler or the tuner. */
static wk_status check_before_planning(const wk_device *device, const wk_problem *problem,
                                       const wk_buffers *buffers)
{
    wk_pointer_rules *rules = NULL;
    if (problem->is_empty)
        return WK_OK;
    WK_TRY(wk_pointer_rules_create(device, problem, 0, &rules));
    const wk_status status = wk_pointer_rules_check(rules, buffers);
    free(rules);
    return status;
}

/* Plans outside the lock, so that one thread's compiling does not hold up another's runs. */
static wk_status hold_plan(wk_device *device, const wk_problem *problem, const wk_plan_options *options,
                           const wk_buffers *buffers, entry **held)
{
    plan_key key;
    memset(&key, 0, sizeof key);
    memcpy(&key.problem, problem, sizeof *problem);
    key.effort = options->effort;
    key.tune_candidates = options->tune_candidates;
    key.workspace_limit = options->workspace_limit;
    memcpy(key.pin, options->pin, strnlen(options->pin, sizeof key.pin));
    key.pin_hash = wk_hash(0, options->pin, strlen(options->pin));
    const uint64_t hash = wk_hash(0, &key, sizeof key);
    *held = find(device->plans, &key, hash);
    if (*held)
        return WK_OK;

    WK_TRY(check_before_planning(device, problem, buffers));
    entry *added = malloc(sizeof *added);
    if (!added)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    const wk_status status = wk_plan_create(device, problem, options, &added->plan);
    if (status != WK_OK) {
        free(added);
        return status;
    }
    memcpy(added->key, &key, sizeof key);
    atomic_init(&added->holders, 2);
    replace_oldest(device->plans, added, hash);
    *held = added;
    return WK_OK;
}

/* Never below an element's size: the run then refuses such a pointer. */
static void take_alignments(wk_problem *problem, const wk_buffers *buffers)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        if (!wk_problem_has(problem, operand) || (operand == WK_W && problem->filter_is_packed))
            continue;
        wk_tensor *tensor = &problem->operand[operand];
        const uintptr_t address = (uintptr_t)buffers->operand[operand] | WK_USEFUL_ALIGNMENT;
        tensor->alignment = wk_max((int64_t)(address & -address), wk_dtype_bits(tensor->dtype) / 8);
        if (problem->group_skew[operand] != 0)
            wk_tensor_allow_offset(tensor, wk_group_stride(problem, operand));
    }
}

static wk_status run_with_workspace(const wk_plan *plan, const wk_plan_options *options, wk_buffers *buffers,
                                    wk_stream stream)
{
    const wk_backend *backend = plan->device->backend;
    if (plan->workspace_bytes == 0)
        return wk_plan_run(plan, buffers, stream);
    if (options->get_workspace) {
        buffers->workspace = options->get_workspace(options->workspace_context, plan->workspace_bytes);
        if (!buffers->workspace)
            return wk_fail(WK_ERR_OUT_OF_MEMORY, "get_workspace gave none of the %" PRId64 " bytes",
                           plan->workspace_bytes);
        return wk_plan_run(plan, buffers, stream);
    }
    WK_TRY(backend->allocate_in_stream(plan->device, plan->workspace_bytes, stream, &buffers->workspace));
    const wk_status status = wk_plan_run(plan, buffers, stream);
    backend->release_in_stream(plan->device, buffers->workspace, stream);
    return status;
}

wk_status wk_plan_and_run(wk_device *device, wk_problem *problem, const wk_plan_options *options,
                          wk_buffers *buffers, wk_stream stream)
{
    wk_plan_options known = *options;
    if (known.effort == WK_EFFORT_TUNE && device->backend->is_capturing(device, stream))
        known.effort = WK_EFFORT_MODEL;
    take_alignments(problem, buffers);

    entry *held = NULL;
    WK_TRY(hold_plan(device, problem, &known, buffers, &held));
    const wk_status status = run_with_workspace(held->plan, options, buffers, stream);
    let_go(held);
    return status;
}
