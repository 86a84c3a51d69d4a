/* Fibers that switch in a few instructions. swapcontext() would make a system call each time. */
#pragma once

#include <stdbool.h>

typedef struct {
    void *stack_pointer;
    char *stack; /* mapped at the first start, and kept */
} sim_fiber;

enum { SIM_STACK_BYTES = 128 * 1024 };

/* The next switch to `fiber` calls `entry`, which must not return. False if the host has no room. */
bool sim_fiber_start(sim_fiber *fiber, void (*entry)(void));

void sim_fiber_switch(sim_fiber *from, const sim_fiber *to);
