/* A device's records are a list that only grows, the latest first, and is read without a lock. */
#include "core/device.h"
#include "core/hash.h"
#include "plan/records.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct wk_held_record {
    struct wk_held_record *next;
    uint64_t hash; /* of the problem */
    wk_record_source source;
    const char *choice;
    char problem[]; /* and then the choice */
} held_record;

static const held_record *find(const held_record *list, const char *problem)
{
    const uint64_t hash = list ? wk_hash(0, problem, strlen(problem)) : 0;
    while (list && (list->hash != hash || strcmp(list->problem, problem) != 0))
        list = list->next;
    return list;
}

bool wk_records_hold(wk_device *device, const char *problem, const char *choice, wk_record_source source)
{
    const held_record *latest = find(device->records, problem);
    if (latest && strcmp(latest->choice, choice) == 0 &&
        (latest->source == source || source == WK_OWN_RECORD))
        return true;
    const size_t problem_bytes = strlen(problem) + 1, choice_bytes = strlen(choice) + 1;
    held_record *added = malloc(sizeof *added + problem_bytes + choice_bytes);
    if (!added)
        return false;
    *added = (held_record){device->records, wk_hash(0, problem, problem_bytes - 1), source, NULL};
    memcpy(added->problem, problem, problem_bytes);
    added->choice = memcpy(added->problem + problem_bytes, choice, choice_bytes);
    while (!atomic_compare_exchange_weak(&device->records, &added->next, added))
        continue;
    return true;
}

const char *wk_records_find_bundled(const wk_device *device, const char *problem)
{
    const held_record *found = device->bundles ? find(device->records, problem) : NULL;
    while (found && found->source != WK_BUNDLED_RECORD)
        found = find(found->next, problem);
    return found ? found->choice : NULL;
}

void wk_records_visit_held(const wk_device *device, wk_record_visitor *visit, void *context)
{
    const held_record *all = device->records;
    for (const held_record *each = all; each; each = each->next)
        if (find(all, each->problem) == each)
            visit(context, each->problem, each->choice);
}

void wk_records_forget_held(wk_device *device)
{
    for (held_record *each = device->records, *next = NULL; each; each = next) {
        next = each->next;
        free(each);
    }
}
