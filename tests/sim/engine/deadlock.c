/* Says who waits on what. */
#include "engine/engine.h"

#include <stdio.h>
#include <string.h>

static bool waits_alike(const sim_thread *a, const sim_thread *b)
{
    return !b->exited && a->waits_in == b->waits_in && a->waits_on == b->waits_on;
}

static void describe_wait(FILE *text, const sim_thread *first, const sim_thread *last)
{
    fprintf(text, "; block %d, threads %d-%d in %s", first->block->index, first->index, last->index,
            first->waits_in);
    const sim_barrier *barrier = first->waits_on;
    if (barrier)
        fprintf(text, " at shared offset %u (parity %u lacks %d of %d arrivals and %d bytes)",
                barrier->offset, barrier->parity, barrier->arrivals_left, barrier->arrivals,
                barrier->bytes_left);
}

void sim_describe_waits(char *text, size_t size)
{
    const sim_launch *launch = sim_cluster.launch;
    memset(text, 0, size);
    FILE *stream = sim_need(fmemopen(text, size - 1, "w"));
    for (int rank = 0; rank < launch->cluster_blocks; rank++) {
        const sim_thread *threads = sim_cluster.blocks[rank].threads;
        for (int first = 0, end = 1; first < launch->threads; first = end++) {
            if (threads[first].exited)
                continue;
            while (end < launch->threads && waits_alike(&threads[first], &threads[end]))
                end++;
            describe_wait(stream, &threads[first], &threads[end - 1]);
        }
    }
    fclose(stream);
}
