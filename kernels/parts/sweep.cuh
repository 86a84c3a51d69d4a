/* A thread's place in a sweep. */
#pragma once

#include "parts/indices.cuh"
#include "parts/sweep.h"

typedef struct {
    int line, run;
    int tile_down;
    bool exists;
} sweep_place;

INLINE sweep_place place_in_sweep(const sweep *all)
{
    const int line = quotient(thread_index(), all->lanes);
    const int run = (modulo(block_index(), all->tiles_across) - line) * all->lanes.value + thread_index();
    const sweep_place place = {line, run, quotient(block_index(), all->tiles_across),
                               line < all->lines && run < all->runs};
    return place;
}
