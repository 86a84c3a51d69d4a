/* The list of live handles, by which a stale or foreign one is refused instead of followed. */
#include "driver/standin.h"

#include <stdlib.h>

static sim_handle *handles;

sim_handle *sim_handles(void)
{
    return handles;
}

void *sim_create(sim_kind kind, size_t bytes)
{
    sim_handle *handle = calloc(1, bytes);
    if (handle) {
        *handle = (sim_handle){handles, kind, sim_context()};
        handles = handle;
    }
    return handle;
}

void sim_destroy(void *handle)
{
    sim_handle **link = &handles;
    while (*link != handle)
        link = &(*link)->next;
    *link = (*link)->next;
    free(handle);
}

CUresult sim_check(const void *handle, sim_kind kind)
{
    static const char *const names[] = {"module", "function", "stream",
                                        "event",  "graph",    "instantiated graph"};
    const sim_handle *found = handles;
    while (found && found != handle)
        found = found->next;
    if (!found || found->kind != kind)
        return sim_refuse(ERROR_INVALID_HANDLE, "%p is not a live %s", handle, names[kind]);
    if (found->context != sim_context())
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "the %s is not of the current context", names[kind]);
    return CUDA_SUCCESS;
}
