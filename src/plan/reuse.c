#include "plan/reuse.h"

#include "plan/preload.h"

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

static void add_remembered(const wk_request *request, wk_config_list *list)
{
    for (const remembered *entry = request->device->remembered; entry; entry = entry->next) {
        const wk_family *family = entry->pins.family;
        if (family->op == request->problem->op && !wk_family_obstacle(family, request))
            family->candidates(request->problem, request->device, &entry->pins, list);
    }
}

bool wk_reuse_choose(const wk_request *request, wk_config_list *list, wk_config *config)
{
    double limit = list->items[0].microseconds * slowdown_limit + unnoticed_microseconds;
    bool found = false;
    /* Without a pin the remembered ones are enough, and far fewer. */
    const int first = request->pin[0] ? 0 : list->count;
    if (!request->pin[0])
        add_remembered(request, list);
    for (const wk_config *each = list->items + first; each < list->items + list->count; each++)
        if (each->microseconds < limit && each->workspace_bytes <= request->workspace_limit &&
            (!request->order || wk_config_meets(each, request->order)) &&
            wk_kernels_are_loaded(request->device, request->problem, each)) {
            *config = *each;
            limit = each->microseconds;
            found = true;
        }
    return found;
}
