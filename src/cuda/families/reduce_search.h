/* How kernels/reduce.cu reads a problem, and which tiles are worth trying. */
#pragma once

#include "reduce.h"

#include "core/family.h"
#include "core/reduction.h"

enum { ROWS = WK_TILE_M, TEAM = WK_TILE_N, TURNS = WK_TILE_K };

/* How a pass reads its terms. */
typedef struct {
    wk_reduction_loops loops;
    int kind, access, access_bytes;
    int width, run; /* one of them is the access, and the other 1 */
    bool is_ragged, is_staged, has_fixed_order;
    int64_t items, steps;
} wk_reading;

wk_reading wk_reading_of(const wk_problem *problem);

/* Of the second pass, with its tile. */
wk_reading wk_merging_of(wk_reading read, int splits, int32_t tile[WK_SPLIT_K + 1]);

int64_t wk_reduce_tiles(const wk_reading *read, const int32_t *knob);
int64_t wk_staged_bytes(const wk_reading *read, const int32_t *knob);

static inline bool wk_reduce_spans_warps(const wk_reading *read, const int32_t *knob)
{
    return knob[TEAM] > (read->loops.is_across ? 1 : 32);
}

void wk_reduce_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                          wk_config_list *list);
