/* The steps that a persistent block takes: through its jobs, each a tile of own rows, and in each through the
 * tiles of streamed rows that are not wholly hidden. Loaders and multipliers all walk alike.
 *
 * Items are dealt to the clusters in rounds, forwards and backwards in turn. They go head by head, so that
 * the blocks at work share their streamed rows in L2. Causal jobs differ in length, so there an item is two
 * jobs: a head's tiles are folded, long beside short, into pairs of equal work. The last heads' jobs come
 * singly, the longest first, and even out the end. */
#pragma once

#include "arch/cluster.cuh"
#include "parts/attention_scores.cuh"
#include "parts/attention_wgmma_args.h"

enum { TILE_ROWS = GROUPS * SLAB_ROWS, STEP_ROWS = WGMMA_N_SCORES, JOB_ROWS = CLUSTER_BLOCKS * TILE_ROWS };

typedef struct {
    int slot;             /* twice the round, and 1 more for the second job of a pair */
    int batch, head, row; /* of the own tile */
    int streamed_head, last_head, column, first_column, end_column;
    bool starts_job;
} attention_walk;

INLINE int rank_in_cluster(void)
{
    return CLUSTER_BLOCKS > 1 ? block_index() % CLUSTER_BLOCKS : 0;
}

/* Keys that no query sees still take a step, which gives their zeros. */
INLINE void enter_job(attention_walk *walk, const attention_args *args, int head_of_all, int first_row)
{
    const divisor heads = BY_KEYS ? args->key_heads : args->heads;
    walk->batch = quotient(head_of_all, heads);
    walk->head = modulo(head_of_all, heads);
    walk->row = first_row + rank_in_cluster() * TILE_ROWS;
    walk->streamed_head = BY_KEYS ? walk->head * args->group.value : quotient(walk->head, args->group);
    walk->last_head = walk->streamed_head + (BY_KEYS ? args->group.value - 1 : 0);
    walk->column = walk->first_column =
        BY_KEYS && args->causal ? (u32)smaller(first_row, args->queries - 1) / STEP_ROWS * STEP_ROWS : 0;
    walk->end_column =
        BY_KEYS ? args->queries : end_of_keys(args, smaller(first_row + JOB_ROWS, args->queries) - 1);
    walk->starts_job = true;
}

/* False at the end, and then only the slot changes. */
INLINE bool next_job(attention_walk *walk, const attention_wgmma_args *args)
{
    const attention_schedule *schedule = &args->schedule;
    const int cluster = (int)((u32)block_index() / CLUSTER_BLOCKS),
              last_tile = schedule->head_tiles.value - 1;
    const int item = (walk->slot >> 1) * schedule->clusters +
                     (walk->slot & 2 ? schedule->clusters - 1 - cluster : cluster);
    if (item >= schedule->items)
        return false;

    int head, place; /* the second counts a head's jobs from the longest */
    if (item < schedule->folded_items) {
        const int job = item * schedule->item_tiles + (walk->slot & 1),
                  index = modulo(job, schedule->head_tiles);
        head = quotient(job, schedule->head_tiles);
        const int folded = head & 1 ? last_tile - index : index; /* so that two middle tiles meet */
        place = folded & 1 ? last_tile - (folded >> 1) : folded >> 1;
        walk->slot += 3 - schedule->item_tiles;
    } else {
        head = schedule->first_sorted_head + modulo(item - schedule->folded_items, schedule->sorted_heads);
        place = quotient(item - schedule->folded_items, schedule->sorted_heads);
        walk->slot += 2;
    }
    enter_job(walk, &args->attention, head, (BY_KEYS ? place : last_tile - place) * JOB_ROWS);
    return true;
}

/* Every block has a job. */
INLINE attention_walk start_walk(const attention_wgmma_args *args)
{
    attention_walk walk = {0};
    next_job(&walk, args);
    return walk;
}

INLINE bool ends_job(const attention_walk *walk)
{
    return walk->column + STEP_ROWS >= walk->end_column &&
           (!BY_KEYS || walk->streamed_head == walk->last_head);
}

INLINE bool next_step(attention_walk *walk, const attention_wgmma_args *args)
{
    if (ends_job(walk))
        return next_job(walk, args);
    walk->starts_job = false;
    walk->column += STEP_ROWS;
    if (BY_KEYS && walk->column >= walk->end_column) {
        walk->column = walk->first_column;
        walk->streamed_head++;
    }
    return true;
}

INLINE score_place place_of_warp(const attention_walk *walk, int warp)
{
    const int row = walk->row + warp * WARP_ROWS;
    const score_place place = {walk->batch, BY_KEYS ? walk->streamed_head : walk->head,
                               BY_KEYS ? walk->column : row, BY_KEYS ? row : walk->column};
    return place;
}
