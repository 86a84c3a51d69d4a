/* The end of a block that has summed columns: its teams add up, and the first one stores the sums. */
#pragma once

#include "parts/lanes.cuh"
#include "parts/row_share.cuh"

/* Threads that lie this far apart have the same columns, and are in different warps. */
enum { CREW = SPACING * TEAM > 32 ? SPACING *TEAM : 32, CREWS = THREADS / CREW };

INLINE u32 column_slot(int at, int thread)
{
    return shared_base() + ROWS_BARRIER_BYTES + 4 * (u32)(at * THREADS + thread);
}

INLINE void add_teams(float sums[RUN_ALONG])
{
    UNROLL
    for (int bit = 1; bit < 32; bit *= 2) {
        UNROLL
        for (int at = 0; at < RUN_ALONG; at++)
            if (bit < SPACING || bit >= SPACING * TEAM)
                sums[at] += exchange_f32(sums[at], bit);
    }
    if (CREWS == 1)
        return;
    sync_block(); /* the slots may still be read */
    UNROLL
    for (int at = 0; at < RUN_ALONG; at++) {
        const u32 word = bits_of_f32(sums[at]);
        store_shared(column_slot(at, thread_index()), &word, 4);
    }
    sync_block();
    NO_UNROLL
    for (int crew = 1; crew < CREWS && thread_index() < CREW; crew++) {
        UNROLL
        for (int at = 0; at < RUN_ALONG; at++) {
            u32 word;
            load_shared(&word, column_slot(at, crew * CREW + thread_index()), 4);
            sums[at] += f32_from_bits(word);
        }
    }
}

/* With several parts the operand is the workspace, which has a row for each. */
INLINE void store_column_sums(const rows_args *args, float sums[COUNT], int slot, int type, int access,
                              int part, s64 chunk)
{
    const share own = share_of(args, 0, team_index() == 0, chunk);
    UNROLL
    for (int piece = 0; piece < (type == TYPE_NONE ? 0 : HELD); piece++) {
        add_teams(&sums[piece * RUN_ALONG]);
        write_piece(args, &own, slot, type, access, RUN_ALONG, piece, &sums[piece * RUN_ALONG],
                    part * args->length);
    }
}
