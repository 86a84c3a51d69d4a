/* A thread's own copies into shared memory. The destination is poisoned at once, and the bytes land at the
 * wait that covers them. */
#include "engine/engine.h"

#include "arch/async_copy.cuh"
#include "arch/memory.cuh"

#include <stdlib.h>
#include <string.h>

enum { MOST_PENDING = 6 };

typedef struct {
    u32 to, words[4];
    int bytes, group;
} pending_copy;

/* Kept from launch to launch. The thread knows how many are in use, the oldest first. */
typedef struct {
    pending_copy *copies;
    int capacity;
} copy_queue;

static copy_queue *own_queue(void)
{
    static copy_queue queues[SIM_MAX_CLUSTER][SIM_MAX_THREADS];
    return &queues[sim_self->block->rank][sim_self->index];
}

void async_copy(u32 to, const void *from, int bytes, bool reads)
{
    if (bytes != 4 && bytes != 8 && bytes != 16)
        sim_fail(SIM_ILLEGAL, "%s of %d bytes: it moves 4, 8 or 16", __func__, bytes);
    const size_t width = (size_t)bytes;
    memset(sim_self->block->shared + sim_shared_offset(__func__, to, (u32)bytes, (u32)bytes), SIM_POISON,
           width);

    copy_queue *queue = own_queue();
    if (sim_self->async_copies == queue->capacity) {
        const int capacity = 2 * queue->capacity + 16;
        queue->copies = sim_need(realloc(queue->copies, (size_t)capacity * sizeof(pending_copy)));
        queue->capacity = capacity;
    }
    pending_copy *copy = &queue->copies[sim_self->async_copies++];
    *copy = (pending_copy){.to = to, .bytes = bytes, .group = sim_self->async_commits};
    if (reads) {
        sim_check_global(__func__, from, width, width);
        memcpy(copy->words, from, width);
    } else if ((uintptr_t)from % width != 0) {
        sim_fail(SIM_MISALIGNED, "%s is misaligned: %p is no multiple of %d", __func__, from, bytes);
    }
}

void async_copy_commit(void)
{
    sim_self->async_commits++;
}

void async_copy_wait(int pending)
{
    if (pending < 0 || pending > MOST_PENDING)
        sim_fail(SIM_ILLEGAL, "%s(%d): it takes 0 to %d", __func__, pending, MOST_PENDING);
    pending_copy *copies = own_queue()->copies;
    int done = 0;
    for (; done < sim_self->async_copies && copies[done].group < sim_self->async_commits - pending; done++)
        store_shared(copies[done].to, copies[done].words, copies[done].bytes);
    sim_self->async_copies -= done;
    if (done > 0)
        memmove(copies, copies + done, (size_t)sim_self->async_copies * sizeof *copies);
}
