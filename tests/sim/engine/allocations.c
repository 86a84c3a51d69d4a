/* Device memory. */
#include "engine/launch.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    /* Unused addresses on each side, so that an overrun does not land in a neighbour. The odd 256 keeps
     * the start from being better aligned than the driver promises. */
    MARGIN = (1 << 20) + 256,
    MAX_POISONED = 64 << 20, /* more would make the host back pages that a test never touches */
};

static sim_allocation *allocations;
static const sim_allocation *latest_found;

void *sim_allocate(const void *owner, size_t bytes)
{
    sim_allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return NULL;
    u8 *mapping = mmap(NULL, MARGIN + bytes + MARGIN, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) {
        free(allocation);
        return NULL;
    }
    *allocation = (sim_allocation){allocations, owner, mapping + MARGIN, bytes};
    allocations = allocation;
    return memset(allocation->start, SIM_POISON, bytes < MAX_POISONED ? bytes : MAX_POISONED);
}

void sim_release(const sim_allocation *allocation)
{
    sim_allocation **link = &allocations;
    while (*link != allocation)
        link = &(*link)->next;
    sim_allocation *found = *link;
    *link = found->next;
    latest_found = NULL;
    munmap(found->start - MARGIN, MARGIN + found->bytes + MARGIN);
    free(found);
}

const sim_allocation *sim_allocations(void)
{
    return allocations;
}

static bool is_near(const sim_allocation *allocation, const void *address)
{
    return (uintptr_t)address - ((uintptr_t)allocation->start - MARGIN) < MARGIN + allocation->bytes + MARGIN;
}

const sim_allocation *sim_allocation_near(const void *address)
{
    if (latest_found && is_near(latest_found, address))
        return latest_found;
    for (const sim_allocation *allocation = allocations; allocation; allocation = allocation->next)
        if (is_near(allocation, address))
            return latest_found = allocation;
    return NULL;
}
