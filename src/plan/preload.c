#include "plan/preload.h"

#include "core/arithmetic.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_COMPILERS = 32 };

/* Task t is kernel t % WK_MAX_KERNELS of configuration t / WK_MAX_KERNELS, if there is such a kernel. */
typedef struct {
    wk_device *device;
    const wk_problem *problem;
    const wk_config *configs;
    int tasks;
    atomic_int next_task;
} work;

static int list_kernels(const wk_device *device, const wk_problem *problem, const wk_config *config,
                        wk_kernel_spec specs[WK_MAX_KERNELS])
{
    return config->family->specialise ? config->family->specialise(problem, device, config, specs) : 0;
}

static int count_missing(wk_device *device, const wk_problem *problem, const wk_config *config)
{
    wk_kernel_spec specs[WK_MAX_KERNELS];
    int missing = 0;
    for (int index = list_kernels(device, problem, config, specs) - 1; index >= 0; index--)
        missing += !device->backend->kernel_is_loaded(device, &specs[index]);
    return missing;
}

bool wk_kernels_are_loaded(wk_device *device, const wk_problem *problem, const wk_config *config)
{
    return config->family->specialise && count_missing(device, problem, config) == 0;
}

static void *load_some(void *context)
{
    work *all = context;
    for (int task = all->next_task++; task < all->tasks; task = all->next_task++) {
        wk_kernel_spec specs[WK_MAX_KERNELS];
        if (task % WK_MAX_KERNELS <
            list_kernels(all->device, all->problem, &all->configs[task / WK_MAX_KERNELS], specs))
            (void)all->device->backend->load_kernel(all->device, &specs[task % WK_MAX_KERNELS]);
    }
    return NULL;
}

void wk_preload_kernels(wk_device *device, const wk_problem *problem, const wk_config *configs, int count)
{
    int missing = 0;
    for (int index = 0; index < count; index++)
        missing += count_missing(device, problem, &configs[index]);
    if (missing < 2)
        return;

    work all = {device, problem, configs, count * WK_MAX_KERNELS, 0};
    pthread_t threads[MAX_COMPILERS];
    const int64_t others = wk_min(wk_min(sysconf(_SC_NPROCESSORS_ONLN), missing), MAX_COMPILERS) - 1;
    int started = 0;
    while (started < others && pthread_create(&threads[started], NULL, load_some, &all) == 0)
        started++;
    load_some(&all);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}
