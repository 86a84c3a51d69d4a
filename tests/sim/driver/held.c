/* The work of non-blocking streams, which is done only when the host waits for it or for something that
 * depends on it. So a missing wait gives a wrong result. */
#include "driver/standin.h"

#include <stdlib.h>
#include <string.h>

typedef struct held {
    struct held *next;
    sim_point point;
    CUcontext context;
    sim_work *work;
    max_align_t data[];
} held;

static held *oldest, **end = &oldest;
static u64 tickets;

sim_point sim_now(CUstream stream)
{
    return (sim_point){stream, tickets};
}

CUresult sim_hold(CUstream stream, sim_work *work, const void *data, size_t bytes)
{
    held *added = malloc(sizeof *added + bytes);
    if (!added)
        return sim_no_host_memory();
    *added = (held){NULL, {stream, ++tickets}, sim_context(), work};
    memcpy(added->data, data, bytes);
    *end = added;
    end = &added->next;
    return CUDA_SUCCESS;
}

/* The oldest piece up to `point`, off the list; or NULL. */
static held *take(const sim_point *point)
{
    held **link = &oldest;
    while (*link && (*link)->point.stream != point->stream)
        link = &(*link)->next;
    held *found = *link;
    if (!found || found->point.ticket > point->ticket)
        return NULL;
    *link = found->next;
    if (!found->next)
        end = link;
    return found;
}

CUresult sim_reach(const void *data)
{
    CUresult first_failure = CUDA_SUCCESS;
    for (held *piece = take(data); piece; piece = take(data)) {
        const CUresult result = piece->work(piece->data);
        first_failure = first_failure ? first_failure : result;
        free(piece);
    }
    return first_failure;
}

void sim_reach_all(void)
{
    for (const held *piece = oldest; piece;) {
        const sim_point point = sim_now(piece->point.stream);
        if (piece->context == sim_context()) {
            sim_reach(&point);
            piece = oldest;
        } else {
            piece = piece->next;
        }
    }
}

int64_t sim_held_count(void)
{
    int64_t count = 0;
    for (const held *piece = oldest; piece; piece = piece->next)
        count++;
    return count;
}
