/* What the driver stand-in exports for tests, besides the driver's own functions. */
#pragma once

#include "warpknit.h"

/* Driver calls so far. Those that only name or describe an error are not counted, and never fail. */
WK_API int64_t wk_sim_call_count(void);

/* Makes the nth call from now fail, once; 0 cancels. A call that releases something does so all the same,
 * since its caller could do nothing about a leak. */
WK_API void wk_sim_fail_call(int64_t nth);

/* Is asked at each call from now on whether it is to fail. Set it before any thread is started. The NVRTC
 * stand-in exports this function too. */
typedef bool wk_sim_judge(const char *function);
WK_API void wk_sim_judge_calls(wk_sim_judge *judge);

/* From now on replaying a graph does nothing, which is all that timing needs. */
WK_API void wk_sim_skip_replays(void);

WK_API int64_t wk_sim_live_allocations(void);

/* Modules, streams, events, graphs and holds on a primary context. */
WK_API int64_t wk_sim_live_handles(void);

/* Pieces of work that streams were given, and that nothing has waited for yet. */
WK_API int64_t wk_sim_held_work(void);

/* Picks the order in which blocks, warps and lanes run and copies land, in every launch from now on. */
WK_API void wk_sim_set_seed(uint64_t seed);
