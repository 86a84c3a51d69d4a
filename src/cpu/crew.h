/* Threads that stay between runs, since starting one takes as long as a small layer. All devices and callers
 * share them. A caller never waits for a thread that has not joined it, so it loses only time when they are
 * busy, refused by the system, or left behind by a fork. */
#pragma once

enum { WK_MAX_THREADS = 1024 };

/* Must not return before all the work has been taken, whoever else comes. `seat` is 0 for the caller. */
typedef void wk_crew_work(void *context, int seat);

/* Calls `work` on this thread, and on up to `helpers` others, each with a seat of its own. */
void wk_crew_share(wk_crew_work *work, void *context, int helpers);

/* For each open device. The threads end with the last release, or when the library is unloaded. */
void wk_crew_retain(void);
void wk_crew_release(void);
