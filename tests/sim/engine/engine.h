/* The state of the one cluster that is running, and what the engine's files share. A launch without
 * clusters is a series of clusters of one block. */
#pragma once

#include "engine/fiber.h"
#include "engine/launch.h"
#include "engine/map.h"

enum { WARP = 32, WARPGROUP = 128, MAX_BARRIERS = 256, NUMBERED_BARRIERS = 16, CHUNK = 16 };
enum { REMEMBERED_COMMITS = 8 }; /* more than wgmma_wait leaves pending */

/* As on an H100, a shared address has its block's rank from bit 24 up, and the first KiB is the system's. */
enum { RANK_SHIFT = 24, SHARED_START = 1024 };

typedef struct sim_block sim_block;
typedef struct sim_barrier sim_barrier;
typedef struct sim_wgmma sim_wgmma;

typedef struct sim_thread {
    sim_block *block;
    const char *stack;
    int index;
    bool exited;
    bool after_earlier_kernels; /* it has waited for them, or synchronised with a thread that has */

    struct sim_thread *next_waiter;
    const char *waits_in;
    const sim_barrier *waits_on; /* NULL unless that is barrier_wait */
    void *operand;               /* its share of an instruction that several threads make together */

    u32 async_fences;
    int store_commits;
    int async_commits, async_copies; /* the second counts those in flight */
    int wgmma_commits, wgmmas_in_flight;
    bool wgmma_fenced;

    /* Loads from shared memory: all, those known to be complete, and those before each wgmma_commit. */
    u32 loads, complete_loads, loads_at_commit[REMEMBERED_COMMITS];
} sim_thread;

/* Where a set of threads waits for each other. */
typedef struct {
    int live, arrived;
    const char *instruction;
    bool after_earlier_kernels;
    sim_thread *waiters;
} sim_gate;

/* A numbered barrier for two warpgroups. */
typedef struct {
    int arrived, waiting;
    sim_thread *waiters;
} sim_pair_gate;

/* A copy that was started and has not happened yet. */
typedef struct sim_copy {
    struct sim_copy *next;
    const char *instruction;
    sim_thread *issuer;
    u32 offset, bytes;  /* in shared memory */
    const sim_map *map; /* NULL if it carries `words` */
    int at[SIM_MAX_RANK], shift[SIM_MAX_RANK];
    u32 words[4];
    int group; /* of a store: the issuer's commits before it */
} sim_copy;

struct sim_barrier {
    u32 offset, parity;
    int arrivals, arrivals_left, bytes_left;
    bool after_earlier_kernels;
    const sim_thread *maker;
    bool is_fenced;    /* by its maker */
    int cluster_syncs; /* the cluster's count at that fence */
    sim_copy *first_copy, *last_copy;
    sim_thread *waiters;
};

typedef struct {
    sim_gate gate;
    int registers;
    sim_wgmma *wgmmas; /* in flight, the oldest first */
    int wgmma_count, wgmma_capacity;
} sim_warpgroup;

/* The latest store by a thread to CHUNK bytes of shared memory. */
typedef struct {
    int thread_plus_one;
    u32 async_fences; /* its count at the time */
} sim_writer;

/* The latest load of them. */
typedef struct {
    int thread_plus_one;
    u32 loads; /* its count, with that one */
} sim_reader;

struct sim_block {
    int index, rank;
    sim_gate gate, warps[SIM_MAX_THREADS / WARP];
    sim_warpgroup warpgroups[SIM_MAX_THREADS / WARPGROUP];
    sim_pair_gate pairs[NUMBERED_BARRIERS];
    int spare_registers; /* counted for one thread of a warpgroup */
    sim_thread *register_waiters;
    sim_copy *stores; /* the latest first */
    int barrier_count;

    /* From here on, only as much as is in use is set. */
    sim_barrier barriers[MAX_BARRIERS];
    sim_thread threads[SIM_MAX_THREADS];
    sim_writer writers[SIM_MAX_SHARED / CHUNK];
    sim_reader readers[SIM_MAX_SHARED / CHUNK];
    _Alignas(CHUNK) u8 shared[SIM_MAX_SHARED];
};

typedef struct {
    const sim_launch *launch;
    sim_gate gate;
    int syncs;
    sim_block blocks[SIM_MAX_CLUSTER];
} sim_cluster_state;

extern sim_cluster_state sim_cluster;
extern sim_thread *sim_self; /* the running thread; while a copy lands, its issuer */

/* scheduler.c */
u32 sim_random(u32 limit);
void sim_sleep(sim_thread **waiters, const char *instruction);
void sim_wake(sim_thread **waiters);
/* Ends the launch, with a report that starts with the kernel, the block and the thread. */
_Noreturn void sim_fail(sim_fault fault, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The block of memory, unless it is NULL. */
void *sim_need(void *memory);

/* deadlock.c */
void sim_describe_waits(char *text, size_t size);

/* sync.c. These return once all have come. The last to come gets true, and goes on before the others do,
 * so it can do the work of the instruction with everyone's operand. */
bool sim_meet_warp(const char *instruction, void *operand);
bool sim_meet_warpgroup(const char *instruction);
void sim_leave_gates(void);

/* memory.c. Each checks an access, and fails the launch if it is wrong. */
void sim_check_global(const char *instruction, const void *address, size_t bytes, size_t alignment);
/* The offset of an address of this thread's block. */
u32 sim_shared_offset(const char *instruction, u32 address, u32 bytes, u32 alignment);
/* A block of the cluster that this thread may reach now. */
sim_block *sim_peer(const char *instruction, u32 rank);
/* Threads' stores to these bytes have been followed by async_fence. */
void sim_check_fenced(const char *instruction, u32 offset, u32 bytes);
/* Threads' loads of these bytes are complete, so the copy engine may overwrite them. */
void sim_check_loaded(const char *instruction, const sim_block *block, u32 offset, u32 bytes);

/* mbarrier.c */
/* Queues a copy into `block`, which is to count towards the barrier there at this thread's `barrier`. */
void sim_start_copy(const sim_copy *copy, sim_block *block, u32 barrier);
/* Lands copies that some thread waits for. False if there are none. */
bool sim_land_copies(void);

/* tma.c */
void sim_load_box(const sim_copy *copy, sim_block *block);

static inline void sim_require_target(const char *instruction, int first)
{
    const int target = sim_cluster.launch->kernel->target;
    if (target < first)
        sim_fail(SIM_ILLEGAL, "%s needs sm_%d, and the kernel is for sm_%d", instruction, first, target);
}

static inline u32 sim_own_address(u32 offset)
{
    return ((u32)sim_self->block->rank << RANK_SHIFT) + SHARED_START + offset;
}

/* Within each `span` bytes, chunks trade places by the bits from 7 up. A span of 16 changes nothing. */
static inline u32 sim_swizzle(u32 offset, u32 span)
{
    return offset ^ (offset >> 3 & (span - CHUNK));
}

static inline sim_warpgroup *sim_own_warpgroup(void)
{
    return &sim_self->block->warpgroups[sim_self->index / WARPGROUP];
}

/* The first of the `count` threads among which this one is. */
static inline sim_thread *sim_team(int count)
{
    return sim_self - sim_self->index % count;
}
