/* The time of a kernel that streams through memory. The figures are Hopper's nominal ones, and not fitted. */
#pragma once

#include "core/device.h"

#include <math.h>

typedef struct {
    double bytes;
    double blocks, resident_blocks; /* in all, and on one multiprocessor at a time */
    double threads, instructions;   /* of a block, and of a thread */
    double trips;                   /* to memory, that a thread makes one after another */
} wk_streaming;

/* The slowest of memory, issue and latency, with a little of the others, and the last blocks' drifting apart.
 */
static inline double wk_streaming_microseconds(const wk_device *device, const wk_streaming *work)
{
    static const double launch = 1, trip = 0.7, start = 0.3, drift = 0.04;
    static const double bytes_per_processor = 25e3, instructions_per_processor = 140e3;
    const double processors = device->info.processors, turns = ceil(work->blocks / processors);
    const double waves = ceil(turns / work->resident_blocks);
    const double memory = work->bytes / (bytes_per_processor * fmin(processors, 2 * work->blocks));
    const double issue = turns * work->threads * work->instructions / instructions_per_processor;
    const double latency = waves * (start + work->trips * trip);
    return launch + cbrt(pow(memory, 3) + pow(issue, 3) + pow(latency, 3)) * (1 + drift / waves);
}

/* How much more of the memory system's time adjacent bytes take than they would in whole cache lines. */
static inline double wk_streaming_waste(double adjacent_bytes)
{
    return adjacent_bytes >= 256   ? 1
           : adjacent_bytes >= 128 ? 1.02
           : adjacent_bytes >= 32  ? 1 + 12 / adjacent_bytes
                                   : 48 / adjacent_bytes;
}

static inline int wk_power_of_two_over(int64_t value, int most)
{
    int power = 1;
    while (power < value && power < most)
        power *= 2;
    return power;
}

/* A kernel for more loops serves fewer, so the rare long nests share two. */
static inline int wk_compiled_loops(int loops)
{
    return loops <= 2 ? loops : wk_power_of_two_over(loops, WK_MAX_RANK);
}

static inline const char *wk_streaming_supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}
