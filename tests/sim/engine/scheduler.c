/* Runs a grid, one cluster at a time. A warp that is picked at random runs until all its lanes wait, so
 * warps drift as far apart as the kernel's synchronisation lets them. Copies land only when none can run. */
#include "engine/engine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_WARPS = SIM_MAX_THREADS / WARP, MAX_WARPS = SIM_MAX_CLUSTER * BLOCK_WARPS };

sim_cluster_state sim_cluster;
sim_thread *sim_self;

static sim_fiber host, fibers[SIM_MAX_CLUSTER][SIM_MAX_THREADS];
static sim_fiber *running; /* NULL on the host's stack */
static jmp_buf on_fault;
static sim_fault launch_fault;
static char *launch_report;
static u64 random_state;

static u32 ready_lanes[MAX_WARPS];
static int ready_warps[MAX_WARPS], ready_count;
static int current_warp; /* not in ready_warps, whatever its lanes */
static u32 current_lane, lane_step;

u32 sim_random(u32 limit)
{
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (u32)((random_state >> 32) * limit >> 32);
}

static void make_ready(const sim_thread *thread)
{
    const int warp = thread->block->rank * BLOCK_WARPS + thread->index / WARP;
    if (ready_lanes[warp] == 0 && warp != current_warp)
        ready_warps[ready_count++] = warp;
    ready_lanes[warp] |= 1U << thread->index % WARP;
}

/* Leaves `from` for the current warp's next lane that is ready, or for the host if none is. Going from lane
 * to lane directly is the quickest, since both mostly stand in the same call, whose return is then predicted.
 */
static void run_next_lane(sim_fiber *from)
{
    u32 *ready = &ready_lanes[current_warp];
    if (*ready == 0) {
        sim_fiber_switch(from, &host);
        return;
    }
    u32 lane = current_lane;
    while (!(*ready >> lane & 1))
        lane = (lane + lane_step) % WARP;
    *ready &= ~(1U << lane);
    current_lane = (lane + lane_step) % WARP;

    const u32 rank = (u32)current_warp / BLOCK_WARPS, index = (u32)current_warp % BLOCK_WARPS * WARP + lane;
    sim_self = &sim_cluster.blocks[rank].threads[index];
    running = &fibers[rank][index];
    sim_fiber_switch(from, running);
}

void sim_sleep(sim_thread **waiters, const char *instruction)
{
    sim_self->waits_in = instruction;
    sim_self->next_waiter = *waiters;
    *waiters = sim_self;
    run_next_lane(running);
}

void sim_wake(sim_thread **waiters)
{
    for (const sim_thread *thread = *waiters; thread; thread = thread->next_waiter)
        make_ready(thread);
    *waiters = NULL;
}

void sim_fail(sim_fault fault, const char *format, ...)
{
    char cause[SIM_REPORT_BYTES - 256];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);

    const char *name = sim_cluster.launch->name;
    if (sim_self)
        snprintf(launch_report, SIM_REPORT_BYTES, "%.128s, block %d, thread %d: %s", name,
                 sim_self->block->index, sim_self->index, cause);
    else
        snprintf(launch_report, SIM_REPORT_BYTES, "%.128s: %s", name, cause);
    launch_fault = fault;
    if (running)
        sim_fiber_switch(running, &host); /* a fortified longjmp refuses to change stacks */
    longjmp(on_fault, 1);
}

void *sim_need(void *memory)
{
    if (!memory)
        sim_fail(SIM_HOST_MEMORY, "the host is out of memory");
    return memory;
}

static void check_block_exit(const sim_block *block)
{
    const sim_copy *copy = block->stores;
    for (int i = 0; i < block->barrier_count && !copy; i++)
        copy = block->barriers[i].first_copy;
    if (copy)
        sim_fail(SIM_RACE,
                 "the block exits with a copy outstanding: nobody waited for the %s at shared offset %u by "
                 "thread %d of block %d",
                 copy->instruction, copy->offset, copy->issuer->index, copy->issuer->block->index);
}

static void run_thread(void)
{
    sim_cluster.launch->kernel->run();
    if (sim_self->wgmmas_in_flight > 0)
        sim_fail(SIM_RACE, "exits with %d wgmma in flight", sim_self->wgmmas_in_flight);
    if (sim_self->async_copies > 0)
        sim_fail(SIM_RACE, "exits with %d async_copy in flight", sim_self->async_copies);
    sim_self->exited = true;
    sim_leave_gates();
    if (sim_self->block->gate.live == 0)
        check_block_exit(sim_self->block);
    run_next_lane(running);
}

static void run_warp(int warp)
{
    current_warp = warp;
    lane_step = 2 * sim_random(WARP / 2) + 1; /* odd, so that it reaches every lane */
    current_lane = sim_random(WARP);
    run_next_lane(&host);
    running = NULL;
    if (launch_fault)
        longjmp(on_fault, 1);
    current_warp = -1;
}

int sim_registers(const sim_kernel *kernel)
{
    const int threads = (kernel->threads + WARPGROUP - 1) / WARPGROUP * WARPGROUP;
    const int share = 65536 / (threads * kernel->blocks);
    return (share < 255 ? share : 255) / 8 * 8;
}

static void start_block(sim_block *block, int rank, int index)
{
    const sim_launch *launch = sim_cluster.launch;
    block->rank = rank;
    block->index = index;
    memset(block->shared, SIM_POISON, launch->shared_bytes);
    memset(block->writers, 0, (launch->shared_bytes + CHUNK - 1) / CHUNK * sizeof(sim_writer));
    memset(block->readers, 0, (launch->shared_bytes + CHUNK - 1) / CHUNK * sizeof(sim_reader));

    for (int i = 0; i < launch->threads; i++) {
        sim_thread *thread = &block->threads[i];
        *thread = (sim_thread){.block = block, .index = i, .after_earlier_kernels = !launch->overlap};
        block->warps[i / WARP].live++;
        block->warpgroups[i / WARPGROUP].gate.live++;
        block->warpgroups[i / WARPGROUP].registers = sim_registers(launch->kernel);
        block->gate.live++;
        sim_cluster.gate.live++;
        if (!sim_fiber_start(&fibers[rank][i], run_thread))
            sim_fail(SIM_HOST_MEMORY, "the host has no room for the threads' stacks");
        thread->stack = fibers[rank][i].stack;
        make_ready(thread);
    }
}

static void free_copies(sim_copy *copy)
{
    while (copy) {
        sim_copy *next = copy->next;
        free(copy);
        copy = next;
    }
}

/* Also after a fault, so that the next launch starts clean. */
static void clear_cluster(void)
{
    for (int rank = 0; rank < sim_cluster.launch->cluster_blocks; rank++) {
        sim_block *block = &sim_cluster.blocks[rank];
        free_copies(block->stores);
        for (int i = 0; i < block->barrier_count; i++)
            free_copies(block->barriers[i].first_copy);
        for (int i = 0; i < SIM_MAX_THREADS / WARPGROUP; i++)
            free(block->warpgroups[i].wgmmas);
        memset(block, 0, offsetof(sim_block, barriers));
    }
    sim_cluster.gate = (sim_gate){0};
    sim_cluster.syncs = 0;
    sim_self = NULL;
    memset(ready_lanes, 0, sizeof ready_lanes);
    ready_count = 0;
    current_warp = -1;
}

static void run_cluster(int first_block)
{
    for (int rank = 0; rank < sim_cluster.launch->cluster_blocks; rank++)
        start_block(&sim_cluster.blocks[rank], rank, first_block + rank);

    do {
        while (ready_count > 0) {
            const u32 pick = sim_random((u32)ready_count);
            const int warp = ready_warps[pick];
            ready_warps[pick] = ready_warps[--ready_count];
            run_warp(warp);
        }
    } while (sim_land_copies());

    if (sim_cluster.gate.live > 0) {
        char waits[SIM_REPORT_BYTES / 2];
        sim_describe_waits(waits, sizeof waits);
        sim_self = NULL;
        sim_fail(SIM_DEADLOCK, "deadlock%s", waits);
    }
}

static void run_grid(const sim_launch *launch)
{
    const int clusters = launch->blocks / launch->cluster_blocks;
    const s64 first = sim_random((u32)clusters);
    for (int i = 0; i < clusters; i++) {
        clear_cluster();
        run_cluster((int)((first + i) % clusters) * launch->cluster_blocks);
    }
}

sim_fault sim_run(const sim_launch *launch, char report[SIM_REPORT_BYTES])
{
    sim_cluster.launch = launch;
    launch_fault = SIM_NO_FAULT;
    launch_report = report;
    random_state = launch->seed * 0x9E3779B97F4A7C15ULL;
    memcpy(launch->kernel->args, launch->args, launch->kernel->args_bytes);
    if (setjmp(on_fault) == 0)
        run_grid(launch);
    clear_cluster();
    return launch_fault;
}
