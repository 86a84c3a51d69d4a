/* Makes the library's allocations, threads, driver calls and NVRTC calls fail, one in each step.
 *
 * A call is known by the whole chain of its callers, and by how often that chain came before in the step.
 * Each such call fails once in a sweep, in whatever order threads come to it. */
#pragma once

#include <stdbool.h>

/* Of the calls that share a chain, as in a loop, the first `count` fail. */
void begin_sweep(int count);
void end_sweep(void);

/* Faults since the program began. */
long injected_faults(void);
const char *latest_fault(void);

/* Brings in the calls of the simulated driver and NVRTC. */
void inject_into_simulator(void);

/* In place of faults: `pause` is called once for each chain by which this thread takes a lock of the
 * library's or enters the simulator, while it holds that lock. */
void pause_in_locks(void (*pause)(void));
