/* The engine, as the driver stand-in sees it. The driver's lock covers every call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "arch/base.cuh"

enum { SIM_MAX_THREADS = 1024, SIM_MAX_CLUSTER = 8, SIM_MAX_SHARED = 227 * 1024, SIM_REPORT_BYTES = 4096 };

/* Fresh memory is full of this: NaN in every floating-point type. */
enum { SIM_POISON = 0xFF };

/* The values are the CUresults that a GPU gives for the like. */
typedef enum {
    SIM_NO_FAULT = 0,
    SIM_HOST_MEMORY = 2,
    SIM_BAD_ADDRESS = 700,
    SIM_DEADLOCK = 702,
    SIM_ILLEGAL = 715,
    SIM_MISALIGNED = 716,
    SIM_RACE = 719,
} sim_fault;

typedef struct {
    const sim_kernel *kernel;
    const char *name;
    const void *args;
    const void *owner; /* of the allocations that it may reach */
    int blocks, threads, cluster_blocks;
    u32 shared_bytes;
    bool overlap;
    u64 seed;
} sim_launch;

/* Runs the whole grid, or up to the first fault, which it then describes in `report`. */
sim_fault sim_run(const sim_launch *launch, char report[SIM_REPORT_BYTES]);

/* What each thread has at the start. */
int sim_registers(const sim_kernel *kernel);

/* Device memory is host memory, at the same addresses. */
typedef struct sim_allocation {
    struct sim_allocation *next;
    const void *owner;
    u8 *start;
    size_t bytes;
} sim_allocation;

/* NULL if the host has no room. */
void *sim_allocate(const void *owner, size_t bytes);
void sim_release(const sim_allocation *allocation);
const sim_allocation *sim_allocations(void);

/* The allocation that `address` lies in or near, or NULL. */
const sim_allocation *sim_allocation_near(const void *address);

static inline bool sim_allocation_holds(const sim_allocation *allocation, const void *address, size_t bytes)
{
    const size_t offset = (uintptr_t)address - (uintptr_t)allocation->start;
    return offset <= allocation->bytes && bytes <= allocation->bytes - offset;
}
