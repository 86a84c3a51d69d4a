/* Merges the summaries of all the threads that share a row: lanes, then warps, which may be those of a
 * cluster. The order is fixed, and all get the same bits.
 *
 * Turns alternate between two sets of slots. No warp can fill a set again before all have read it, since it
 * needs their summaries of the turn between. */
#pragma once

#include "arch/cluster.cuh"
#include "arch/mbarrier.cuh"
#include "parts/lanes.cuh"
#include "parts/row_arithmetic.cuh"

enum {
    WARP_MEMBERS = TEAM < 32 / SPACING ? TEAM : 32 / SPACING, /* a team's threads in one warp */
    TEAM_WARPS = TEAM / WARP_MEMBERS,
    SENDERS = TEAM_WARPS * CLUSTER,
    READERS = SENDERS < WARP_MEMBERS ? SENDERS : WARP_MEMBERS
};

INLINE void pack_summary(u32 words[4], summary value)
{
    UNROLL
    for (int at = 0; at < 4; at++)
        words[at] = at < SUMMARY_FLOATS ? bits_of_f32(value.of[at]) : 0;
}

INLINE summary unpack_summary(const u32 *words)
{
    summary value = empty_summary();
    UNROLL
    for (int at = 0; at < SUMMARY_FLOATS; at++)
        value.of[at] = f32_from_bits(words[at]);
    return value;
}

/* Only a mean depends on which of two summaries comes first, so only then is the first lane's spread. */
INLINE summary merge_lanes(summary own, int members)
{
    UNROLL
    for (int bit = 1; bit < members; bit *= 2) {
        summary other = own;
        UNROLL
        for (int at = 0; at < SUMMARY_FLOATS; at++)
            other.of[at] = exchange_f32(own.of[at], bit * SPACING);
        own = merge(own, other);
    }
    const int first_lane = lane_index() & ~((members - 1) * SPACING);
    UNROLL
    for (int at = 0; at < (OPERATION == ROWS_NORM && CENTRES && members > 1 ? SUMMARY_FLOATS : 0); at++)
        own.of[at] = f32_from_bits((u32)warp_broadcast((int)bits_of_f32(own.of[at]), first_lane));
    return own;
}

INLINE u32 pool_barrier(u32 turn)
{
    return shared_base() + 8 * (turn & 1);
}

INLINE u32 pool_slot(u32 turn, int row, u32 sender)
{
    const u32 team = (u32)team_index();
    const u32 slot = (team / SPACING * SENDERS + sender) * SPACING + team % SPACING;
    return shared_base() + ROWS_BARRIER_BYTES +
           SLOT_BYTES * (((turn & 1) * ROWS_EACH + row) * TEAMS * SENDERS + slot);
}

/* Comes before the first turn, and best after the first loads, whose wait hides it. */
INLINE void open_pool(void)
{
    if (CLUSTER == 1)
        return;
    if (thread_index() == 0) {
        barrier_init(pool_barrier(0), 1);
        barrier_init(pool_barrier(1), 1);
        barrier_init_fence();
    }
    sync_block();
    sync_cluster();
}

/* In a cluster a block has one team, of whole warps. */
INLINE void trade_in_cluster(summary own, u32 turn)
{
    u32 words[4];
    pack_summary(words, own);
    const u32 slot = pool_slot(turn, 0, (u32)cluster_rank() * TEAM_WARPS + (u32)member_index() / 32);
    if (thread_index() == 0)
        barrier_arrive_expecting(pool_barrier(turn), SENDERS * 16);
    if (lane_index() < CLUSTER)
        cluster_send_x4(cluster_address(slot, lane_index()), words,
                        cluster_address(pool_barrier(turn), lane_index()));
    barrier_wait(pool_barrier(turn), turn >> 1 & 1);
    sync_warp();
}

INLINE void trade_in_block(const summary own[ROWS_EACH], u32 turn)
{
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++) {
        u32 words[4];
        pack_summary(words, own[row]);
        if ((u32)member_index() % WARP_MEMBERS == 0)
            store_shared(pool_slot(turn, row, (u32)member_index() / WARP_MEMBERS), words, SLOT_BYTES);
    }
    sync_block();
}

/* Every thread of the block or the cluster takes part. `turn` counts the calls before this one. */
INLINE void pool(summary each[ROWS_EACH], u32 turn)
{
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++)
        each[row] = merge_lanes(each[row], WARP_MEMBERS);
    if (SENDERS == 1)
        return;
    if (CLUSTER > 1)
        trade_in_cluster(each[0], turn);
    else
        trade_in_block(each, turn);
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++) {
        UNROLL
        for (u32 first = 0; first < SENDERS; first += READERS) {
            u32 words[4];
            load_shared(words, pool_slot(turn, row, first + (u32)member_index() % READERS), SLOT_BYTES);
            each[row] = first == 0 ? unpack_summary(words) : merge(each[row], unpack_summary(words));
        }
        each[row] = merge_lanes(each[row], READERS);
    }
}
