/* Barriers in shared memory, and the copies that count towards them. A barrier's state is kept aside; its
 * eight bytes hold a mark and its number, so that one that was overwritten is noticed. */
#include "engine/engine.h"

#include "arch/cluster.cuh"
#include "arch/mbarrier.cuh"

#include <stdlib.h>
#include <string.h>

enum { MARK = 0x7BA221E2, MAX_COUNT = (1 << 20) - 1 };

/* The same place in this thread's block. */
static u32 local(u32 address)
{
    return cluster_address(address, cluster_rank());
}

static sim_barrier *barrier_at(sim_block *block, u32 offset)
{
    u32 words[2];
    memcpy(words, block->shared + offset, sizeof words);
    const bool is_sound = words[0] == MARK && words[1] < (u32)block->barrier_count &&
                          block->barriers[words[1]].offset == offset;
    return is_sound ? &block->barriers[words[1]] : NULL;
}

static sim_barrier *find(const char *instruction, sim_block *block, u32 address)
{
    const u32 offset = sim_shared_offset(instruction, address, 8, 8);
    sim_barrier *barrier = barrier_at(block, offset);
    if (!barrier)
        sim_fail(SIM_RACE, "%s: the barrier at shared offset %u of block %d is uninitialised or overwritten",
                 instruction, offset, block->index);
    return barrier;
}

/* For the copy engine and for other blocks, which do not see a new barrier by themselves. */
static sim_barrier *find_shown(const char *instruction, sim_block *block, u32 address)
{
    sim_barrier *barrier = find(instruction, block, address);
    if (!barrier->is_fenced || (block != sim_self->block && barrier->cluster_syncs == sim_cluster.syncs))
        sim_fail(
            SIM_RACE,
            "%s: the barrier at shared offset %u of block %d was not shown by barrier_init_fence and a sync",
            instruction, barrier->offset, block->index);
    return barrier;
}

void barrier_init(u32 barrier, u32 arrivals)
{
    sim_block *block = sim_self->block;
    const u32 offset = sim_shared_offset(__func__, barrier, 8, 8);
    if (arrivals < 1 || arrivals > MAX_COUNT)
        sim_fail(SIM_ILLEGAL, "barrier_init for %u arrivals: it takes 1 to %d", arrivals, MAX_COUNT);
    if (barrier_at(block, offset))
        sim_fail(SIM_ILLEGAL, "barrier_init: shared offset %u already holds a barrier", offset);
    if (block->barrier_count == MAX_BARRIERS)
        sim_fail(SIM_ILLEGAL, "barrier_init: the simulator models only %d barriers a block", MAX_BARRIERS);

    const u32 words[2] = {MARK, (u32)block->barrier_count};
    memcpy(block->shared + offset, words, sizeof words);
    block->barriers[block->barrier_count++] = (sim_barrier){
        .offset = offset, .arrivals = (int)arrivals, .arrivals_left = (int)arrivals, .maker = sim_self};
}

void barrier_init_fence(void)
{
    sim_block *block = sim_self->block;
    for (int i = 0; i < block->barrier_count; i++)
        if (block->barriers[i].maker == sim_self && !block->barriers[i].is_fenced) {
            block->barriers[i].is_fenced = true;
            block->barriers[i].cluster_syncs = sim_cluster.syncs;
        }
}

/* Counts what sim_self has brought. True if that ends the phase. */
static bool count(sim_barrier *barrier, int arrivals, int bytes)
{
    barrier->after_earlier_kernels |= sim_self->after_earlier_kernels;
    barrier->arrivals_left -= arrivals;
    barrier->bytes_left -= bytes;
    if (barrier->arrivals_left < 0)
        sim_fail(SIM_RACE, "too many arrivals at the barrier at shared offset %u, whose phase lacks %d bytes",
                 barrier->offset, barrier->bytes_left);
    if (barrier->arrivals_left > 0 || barrier->bytes_left != 0)
        return false;
    barrier->parity ^= 1;
    barrier->arrivals_left = barrier->arrivals;
    sim_wake(&barrier->waiters);
    return true;
}

void barrier_arrive(u32 barrier)
{
    count(find(__func__, sim_self->block, barrier), 1, 0);
}

void barrier_arrive_expecting(u32 barrier, u32 bytes)
{
    if (bytes > MAX_COUNT)
        sim_fail(SIM_ILLEGAL, "barrier_arrive_expecting %u bytes: it takes at most %d", bytes, MAX_COUNT);
    count(find(__func__, sim_self->block, barrier), 1, -(int)bytes);
}

void cluster_barrier_arrive(u32 barrier)
{
    sim_block *block = sim_peer(__func__, barrier >> RANK_SHIFT);
    count((block == sim_self->block ? find : find_shown)(__func__, block, local(barrier)), 1, 0);
}

void barrier_wait(u32 barrier, u32 parity)
{
    if (parity > 1)
        sim_fail(SIM_ILLEGAL, "barrier_wait for parity %u: it takes 0 or 1", parity);
    sim_barrier *state = find(__func__, sim_self->block, barrier);
    sim_self->waits_on = state;
    while (state->parity == parity) /* a thread that sleeps through a whole phase misses it, as on a GPU */
        sim_sleep(&state->waiters, __func__);
    sim_self->waits_on = NULL;
    sim_self->after_earlier_kernels |= state->after_earlier_kernels;
}

void sim_start_copy(const sim_copy *copy, sim_block *block, u32 barrier)
{
    sim_barrier *state = find_shown(copy->instruction, block, barrier);
    if (copy->map)
        sim_check_loaded(copy->instruction, block, copy->offset, copy->bytes);
    sim_copy *queued = sim_need(malloc(sizeof *queued));
    *queued = *copy;
    *(state->first_copy ? &state->last_copy->next : &state->first_copy) = queued;
    state->last_copy = queued;

    /* The old bytes may go at any moment from now on, and the new ones need not come until they are awaited.
     */
    memset(block->shared + copy->offset, SIM_POISON, copy->bytes);
    memset(&block->writers[copy->offset / CHUNK], 0, copy->bytes / CHUNK * sizeof(sim_writer));
}

void cluster_send_x4(u32 to, const u32 *words, u32 barrier)
{
    if (to >> RANK_SHIFT != barrier >> RANK_SHIFT)
        sim_fail(SIM_ILLEGAL,
                 "cluster_send_x4 to rank %u with a barrier of rank %u: they must be in one block",
                 to >> RANK_SHIFT, barrier >> RANK_SHIFT);
    sim_block *block = sim_peer(__func__, to >> RANK_SHIFT);
    sim_copy copy = {.instruction = __func__, .issuer = sim_self, .bytes = sizeof copy.words};
    copy.offset = sim_shared_offset(__func__, local(to), copy.bytes, copy.bytes);
    memcpy(copy.words, words, copy.bytes);
    sim_start_copy(&copy, block, local(barrier));
}

static bool land_first_copy(sim_block *block, sim_barrier *barrier)
{
    sim_copy *copy = barrier->first_copy;
    sim_self = copy->issuer;
    if (copy->map)
        sim_load_box(copy, block);
    else
        memcpy(block->shared + copy->offset, copy->words, copy->bytes);
    const int bytes = (int)copy->bytes;
    barrier->first_copy = copy->next;
    free(copy);
    return count(barrier, 0, bytes);
}

bool sim_land_copies(void)
{
    sim_block *block = NULL;
    sim_barrier *chosen = NULL;
    u32 candidates = 0;
    for (int rank = 0; rank < sim_cluster.launch->cluster_blocks; rank++)
        for (int i = 0; i < sim_cluster.blocks[rank].barrier_count; i++) {
            sim_barrier *barrier = &sim_cluster.blocks[rank].barriers[i];
            if (barrier->waiters && barrier->first_copy && barrier->arrivals_left == 0 &&
                sim_random(++candidates) == 0) {
                block = &sim_cluster.blocks[rank];
                chosen = barrier;
            }
        }
    for (bool ended = false; chosen && chosen->first_copy && !ended;)
        ended = land_first_copy(block, chosen);
    return chosen != NULL;
}
