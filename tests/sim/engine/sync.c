/* A thread's place in the grid, and the instructions at which threads meet. */
#include "engine/engine.h"

#include "arch/cluster.cuh"
#include "arch/wgmma.cuh"

#include <string.h>

int thread_index(void)
{
    return sim_self->index;
}

int block_index(void)
{
    return sim_self->block->index;
}

int block_count(void)
{
    return sim_cluster.launch->blocks;
}

int cluster_rank(void)
{
    return sim_self->block->rank;
}

void wait_for_earlier_kernels(void)
{
    sim_self->after_earlier_kernels = true;
}

static void open_gate(sim_gate *gate)
{
    gate->arrived = 0;
    sim_cluster.syncs += gate == &sim_cluster.gate;
    for (sim_thread *thread = gate->waiters; thread; thread = thread->next_waiter)
        thread->after_earlier_kernels |= gate->after_earlier_kernels;
    sim_wake(&gate->waiters);
}

static bool meet(sim_gate *gate, const char *instruction)
{
    if (gate->arrived > 0 && gate->instruction != instruction && strcmp(gate->instruction, instruction) != 0)
        sim_fail(SIM_ILLEGAL, "threads diverge: it reaches %s while thread %d waits in %s", instruction,
                 gate->waiters->index, gate->instruction);
    gate->instruction = instruction;
    gate->after_earlier_kernels |= sim_self->after_earlier_kernels;
    if (++gate->arrived < gate->live) {
        sim_sleep(&gate->waiters, instruction);
        return false;
    }
    sim_self->after_earlier_kernels = gate->after_earlier_kernels;
    open_gate(gate);
    return true;
}

static bool meet_all(sim_gate *gate, const char *instruction, int count)
{
    const bool is_last = meet(gate, instruction);
    /* If a gate was opened by an exit, nobody was last, and the work was not done. */
    if (is_last ? gate->live != count : gate->instruction == NULL)
        sim_fail(SIM_ILLEGAL, "%s needs all %d threads, but only %d are alive", instruction, count,
                 gate->live);
    return is_last;
}

static sim_gate *own_warp(void)
{
    return &sim_self->block->warps[sim_self->index / WARP];
}

bool sim_meet_warp(const char *instruction, void *operand)
{
    sim_self->operand = operand;
    return meet_all(own_warp(), instruction, WARP);
}

bool sim_meet_warpgroup(const char *instruction)
{
    return meet_all(&sim_own_warpgroup()->gate, instruction, WARPGROUP);
}

/* The plain syncs do not wait for threads that have exited. */
void sim_leave_gates(void)
{
    sim_gate *gates[] = {own_warp(), &sim_own_warpgroup()->gate, &sim_self->block->gate, &sim_cluster.gate};
    for (size_t i = 0; i < sizeof gates / sizeof gates[0]; i++)
        if (--gates[i]->live == gates[i]->arrived && gates[i]->arrived > 0) {
            gates[i]->instruction = NULL;
            open_gate(gates[i]);
        }
}

void sync_warp(void)
{
    meet(own_warp(), __func__);
}

void sync_block(void)
{
    meet(&sim_self->block->gate, __func__);
}

void sync_cluster(void)
{
    meet(&sim_cluster.gate, __func__);
}

static int shuffle_lanes(const char *instruction, int value, int from_lane)
{
    typedef struct {
        int value, from_lane, result;
    } shuffle;
    shuffle own = {value, from_lane & (WARP - 1), 0};
    if (sim_meet_warp(instruction, &own)) {
        const sim_thread *lanes = sim_team(WARP);
        for (int lane = 0; lane < WARP; lane++) {
            shuffle *to = lanes[lane].operand;
            to->result = ((const shuffle *)lanes[to->from_lane].operand)->value;
        }
    }
    return own.result;
}

int warp_broadcast(int value, int from_lane)
{
    return shuffle_lanes(__func__, value, from_lane);
}

u32 warp_exchange(u32 value, int lane_bits)
{
    return (u32)shuffle_lanes(__func__, (int)value, sim_self->index ^ lane_bits);
}

u32 warp_vote(bool condition)
{
    u32 own = condition;
    if (sim_meet_warp(__func__, &own)) {
        const sim_thread *lanes = sim_team(WARP);
        u32 votes = 0;
        for (int lane = 0; lane < WARP; lane++)
            votes |= *(const u32 *)lanes[lane].operand << lane;
        for (int lane = 0; lane < WARP; lane++)
            *(u32 *)lanes[lane].operand = votes;
    }
    return own;
}

bool elect_one(void)
{
    sim_meet_warp(__func__, NULL);
    return sim_self->index % WARP == 0;
}

static void meet_pair(const char *instruction, int number, bool waits)
{
    if (number < 1 || number >= NUMBERED_BARRIERS)
        sim_fail(SIM_ILLEGAL, "%s(%d): the number must be from 1 to 15", instruction, number);
    sim_meet_warp(instruction, NULL);
    sim_pair_gate *gate = &sim_self->block->pairs[number];
    if (++*(waits ? &gate->waiting : &gate->arrived) > WARPGROUP)
        sim_fail(SIM_RACE, "%s(%d): more than a warpgroup has done so since the barrier opened", instruction,
                 number);
    if (gate->arrived + gate->waiting == 2 * WARPGROUP) {
        gate->arrived = gate->waiting = 0;
        sim_wake(&gate->waiters);
    } else if (waits) {
        sim_sleep(&gate->waiters, instruction);
    }
}

void warpgroup_pair_wait(int number)
{
    meet_pair(__func__, number, true);
}

void warpgroup_pair_arrive(int number)
{
    meet_pair(__func__, number, false);
}

static void move_registers(const char *instruction, int count, bool grow)
{
    sim_block *block = sim_self->block;
    sim_warpgroup *group = sim_own_warpgroup();
    if (count < 24 || count > 256 || count % 8 != 0)
        sim_fail(SIM_ILLEGAL, "%s(%d): the count must be a multiple of 8 from 24 to 256", instruction, count);
    if (grow ? count < group->registers : count > group->registers)
        sim_fail(SIM_ILLEGAL, "%s(%d): the warpgroup has %d registers", instruction, count, group->registers);

    if (sim_meet_warpgroup(instruction)) {
        while (block->spare_registers < count - group->registers)
            sim_sleep(&block->register_waiters, "the wait for registers that no warpgroup gives up");
        block->spare_registers -= count - group->registers;
        group->registers = count;
        sim_wake(&block->register_waiters);
    }
    sim_meet_warpgroup(instruction);
}

void warpgroup_shrink_registers(int count)
{
    move_registers(__func__, count, false);
}

void warpgroup_grow_registers(int count)
{
    move_registers(__func__, count, true);
}
