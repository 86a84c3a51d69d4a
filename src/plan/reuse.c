#include "plan/reuse.h"

#include "core/tensor.h"
#include "plan/preload.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A plan may run for days and a compile takes a third of a second, so a kernel that is modelled to be much
 * slower than the best is not suitable. A loss as small as a framework's cost for one call is let pass. */
static const double slowdown_limit = 2, unnoticed_microseconds = 10;

/* A list that only grows, by at most an entry for each loaded kernel, and is read without a lock. */
typedef struct wk_remembered {
    struct wk_remembered *next;
    wk_config pins; /* the knobs that are compiled into the kernel */
} remembered;

void wk_reuse_remember(wk_device *device, const wk_config *config)
{
    if (!config->family->specialise)
        return;
    wk_config pins = *config;
    for (int index = WK_FIRST_OWN_KNOB; config->family->knobs[index - WK_FIRST_OWN_KNOB].name; index++)
        if (config->family->knobs[index - WK_FIRST_OWN_KNOB].at_run_time)
            pins.knob[index] = WK_UNPINNED;
    for (const remembered *entry = device->remembered; entry; entry = entry->next)
        if (entry->pins.family == pins.family && memcmp(entry->pins.knob, pins.knob, sizeof pins.knob) == 0)
            return;

    remembered *added = malloc(sizeof *added);
    if (!added)
        return; /* it costs a compile at most */
    *added = (remembered){device->remembered, pins};
    while (!atomic_compare_exchange_weak(&device->remembered, &added->next, added))
        continue;
}

void wk_reuse_forget_all(wk_device *device)
{
    for (remembered *entry = device->remembered, *next = NULL; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
}

void wk_reuse_visit(const wk_device *device, wk_pins_visitor *visit, void *context)
{
    for (const remembered *entry = device->remembered; entry; entry = entry->next)
        visit(context, &entry->pins);
}

void wk_reuse_add_remembered(const wk_request *request, bool any_split, wk_config_list *list)
{
    for (const remembered *entry = request->device->remembered; entry; entry = entry->next) {
        const wk_family *family = entry->pins.family;
        if (family->op != request->problem->op || wk_family_obstacle(family, request))
            continue;
        wk_config pins = entry->pins;
        family->candidates(request->problem, request->device, &pins, list);
        pins.knob[WK_SPLIT_K] = WK_UNPINNED;
        if (any_split)
            family->candidates(request->problem, request->device, &pins, list);
    }
}

bool wk_reuse_can_take(const wk_request *request, const wk_config *config)
{
    return config->workspace_bytes <= request->workspace_limit &&
           (!request->order || wk_config_meets(config, request->order)) &&
           wk_kernels_are_loaded(request->device, request->problem, config);
}

/* The fastest from `first` on that is loaded and takes less than `limit`. */
static bool take_loaded(const wk_request *request, const wk_config_list *list, int first, double limit,
                        wk_config *config)
{
    bool found = false;
    for (int i = first; i < list->count; i++)
        if (list->items[i].microseconds < limit && wk_reuse_can_take(request, &list->items[i])) {
            *config = list->items[i];
            limit = config->microseconds;
            found = true;
        }
    return found;
}

/* No family is modelled to be faster than a Hopper multiprocessor's memory and Tensor Cores allow. */
static double least_microseconds(const wk_request *request)
{
    static const double bytes_per_microsecond = 4e4, product_bits_per_microsecond = 2048 * 16 * 2e3;
    const wk_problem *problem = request->problem;
    const wk_tensor *y = &problem->operand[WK_Y];
    const double products = (double)wk_tensor_elements(y) * (double)wk_problem_terms(problem);
    return fmax(wk_tensor_element_bytes(y) / bytes_per_microsecond,
                products * wk_dtype_bits(problem->operand[WK_X].dtype) / product_bits_per_microsecond) /
           request->device->info.processors;
}

bool wk_reuse_at_once(const wk_request *request, wk_config *config)
{
    if (request->pin[0] || request->problem->batch_invariant)
        return false;
    const double least = request->problem->op == WK_OP_CONV_FORWARD ? least_microseconds(request) : 0;
    wk_config_list list = {0};
    wk_reuse_add_remembered(request, false, &list);
    const bool found = list.count > 0 && take_loaded(request, &list, 0,
                                                     least * slowdown_limit + unnoticed_microseconds, config);
    free(list.items);
    return found;
}

bool wk_reuse_choose(const wk_request *request, wk_config_list *list, wk_config *config)
{
    const double limit = list->items[0].microseconds * slowdown_limit + unnoticed_microseconds;
    /* Without a pin the remembered ones are enough, and far fewer. */
    const int first = request->pin[0] ? 0 : list->count;
    if (!request->pin[0])
        wk_reuse_add_remembered(request, false, list);
    return take_loaded(request, list, first, limit, config);
}
