/* Which elements of which row a thread of rows.cu takes, and how they come from memory and go back.
 *
 * A thread has HELD pieces of a chunk, each one run. With FRINGE the runs start at aligned addresses wherever
 * the row starts, and what that leaves at the two ends goes to the team's threads as one more piece of one
 * element. */
#pragma once

#include "parts/element_runs.cuh"
#include "parts/nest.cuh"
#include "rows.h"

enum {
    THREADS = TEAMS * TEAM,
    SPACING = !ACROSS      ? 1
              : TEAMS < 32 ? TEAMS
                           : 32,  /* between the threads of a team */
    ROWS_EACH = ACROSS ? RUN : 1, /* that a team has at once */
    RUN_ALONG = ACROSS ? 1 : RUN,
    PIECES = HELD + FRINGE,
    COUNT = HELD * RUN_ALONG + FRINGE,             /* a thread's elements of one row */
    HEAD_ALIGNMENT = TEAM / 2 < 64 ? TEAM / 2 : 64 /* more than a run keeps a warp to whole cache lines */
};

INLINE int member_index(void)
{
    return (int)((u32)thread_index() / SPACING % TEAM);
}

INLINE int team_index(void)
{
    return (int)((u32)thread_index() % SPACING + (u32)thread_index() / (SPACING * TEAM) * SPACING);
}

typedef struct {
    s64 step; /* through the nest of rows */
    nest_place row;
    bool exists, has_fringe;
    int head;   /* elements before the first run */
    s64 first;  /* the thread's first run */
    int left;   /* runs of the chunk from that one on */
    s64 fringe; /* its element */
} share;

INLINE share share_of(const rows_args *args, s64 step, bool exists, s64 chunk)
{
    share own = {step, place_in_nest(&args->rows, ROW_LOOPS, IS_LONG, step), exists};
    const int member = member_index();
    s64 runs = args->along.steps;
    if (FRINGE) {
        const s64 head = -offset_in_nest(&args->rows, ROW_LOOPS, SLOT_X, own.row) & (HEAD_ALIGNMENT - 1);
        own.head = (int)(head < args->length ? head : args->length);
        runs = (s64)((u64)(args->length - own.head) / RUN);
        own.fringe = member < own.head ? member : member + runs * RUN;
        own.has_fringe = exists && chunk == 0 && own.fringe < args->length;
    }
    own.first = chunk * (TEAM * HELD) + member;
    const s64 left = runs - own.first;
    own.left = !exists ? 0 : STAGE == ROWS_HOLD || left < TEAM * HELD ? (int)left : TEAM * HELD;
    return own;
}

/* The share of the row that the thread's team takes as its block's `turn`th. */
INLINE share share_in_turn(const rows_args *args, s64 turn, s64 chunk)
{
    const s64 step = turn * TEAMS + team_index();
    return share_of(args, step, step < args->rows.steps, chunk);
}

INLINE bool has_piece(const share *own, int piece)
{
    return piece < HELD ? piece * TEAM < own->left : own->has_fringe;
}

INLINE int count_elements(const share *own)
{
    return smaller((int)((u32)larger(own->left + TEAM - 1, 0) / TEAM), HELD) * RUN_ALONG + own->has_fringe;
}

INLINE s64 offset_of_row(const rows_args *args, const share *own, int slot)
{
    return offset_in_nest(&args->rows, ROW_LOOPS, slot, own->row);
}

/* A wide access proves a stride of 1, which turns the distances between pieces into constants. */
INLINE char *address_of_piece(const rows_args *args, const share *own, int slot, int type, int access,
                              int piece)
{
    const bool has_rows = slot == SLOT_X || slot == SLOT_DY || slot == SLOT_Y,
               is_dense = !ACROSS && access > 1;
    char *const row = args->operand[slot] + byte_offset(type, has_rows ? offset_of_row(args, own, slot) : 0);
    const s64 stride = is_dense ? 1 : args->run_stride[slot],
              step = is_dense ? RUN : args->along.stride[slot][0];
    if (piece == HELD)
        return row + byte_offset(type, own->fringe * stride);
    if (ALONG_LOOPS == 1)
        return row + byte_offset(type, own->head * stride + own->first * step) +
               piece * byte_offset(type, TEAM * step);
    const nest_place place = place_in_nest(&args->along, ALONG_LOOPS, IS_LONG, own->first + piece * TEAM);
    return row + byte_offset(type, offset_in_nest(&args->along, ALONG_LOOPS, slot, place));
}

typedef struct {
    u32 words[PIECES][RUN];
} pieces;

/* `run` is RUN, or RUN_ALONG for an operand that all rows share. What the thread lacks is zero. */
INLINE pieces read_pieces(const rows_args *args, const share *own, int slot, int type, int access, int run)
{
    pieces read = {{{0}}};
    UNROLL
    for (int piece = 0; piece < (type == TYPE_NONE ? 0 : PIECES); piece++)
        read_elements(read.words[piece], type, piece < HELD ? run : 1, piece < HELD ? access : 1,
                      address_of_piece(args, own, slot, type, access, piece), 0, args->run_stride[slot],
                      has_piece(own, piece) ? run : 0);
    return read;
}

INLINE void unpack_row(float values[COUNT], int type, const pieces *read, int row)
{
    UNROLL
    for (int at = 0; at < COUNT; at++)
        values[at] = type == TYPE_NONE ? 0 : unpack(type, read->words[at / RUN_ALONG], row + at % RUN_ALONG);
}

INLINE void write_piece(const rows_args *args, const share *own, int slot, int type, int access, int run,
                        int piece, const float *values, s64 further)
{
    u32 words[RUN];
    pack_elements(words, type, piece < HELD ? run : 1, values);
    write_elements(words, type, piece < HELD ? run : 1, piece < HELD ? access : 1,
                   address_of_piece(args, own, slot, type, access, piece), further, args->run_stride[slot],
                   has_piece(own, piece) ? run : 0);
}
