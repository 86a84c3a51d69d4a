/* How a kernel that only streams through a tensor shares it out. The host includes this file too, and
 * src/cuda/sweep.h fills it.
 *
 * A thread takes a run of channels. A block's threads stand in lines of `lanes` runs, one line for each of
 * some adjacent pixels, and each thread takes SWEEP_BATCH pixels at a time. */
#pragma once

#include "parts/divisor.h"

enum { SWEEP_THREADS = 256, SWEEP_BATCH = 4 };

typedef struct {
    divisor lanes, tiles_across;
    int lines, runs;
} sweep;
