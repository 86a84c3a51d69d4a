/* A thread's inputs for one chunk: straight from memory, or by way of a ring in shared memory.
 *
 * The ring lets a block that goes from row to row keep loads on their way while it computes. Registers
 * cannot: the compiler counts those loads with the scale's, and waits for them all. A thread reads only what
 * it copied itself, so the ring needs no barrier. RING is its offset, or 0 if there is none. */
#pragma once

#include "arch/async_copy.cuh"
#include "parts/row_share.cuh"

enum {
    HAS_MEAN = OPERATION == ROWS_NORM_GRADIENT && CENTRES,
    HAS_INVERSE_DEVIATION = OPERATION == ROWS_NORM_GRADIENT,
    X_RUN_BYTES = RUN * TYPE_BITS(X_TYPE) / 8,
    DY_RUN_BYTES = RUN * TYPE_BITS(DY_TYPE) / 8,
    /* Within a place of the ring, in bytes for each thread. */
    DY_START = HELD * X_RUN_BYTES,
    MEAN_START = DY_START + HELD * DY_RUN_BYTES,
    INVERSE_DEVIATION_START = MEAN_START + 4 * ROWS_EACH,
    PLACE_BYTES = INVERSE_DEVIATION_START + 4 * ROWS_EACH
};

typedef struct {
    pieces x, dy;
    u32 mean[ROWS_EACH], inverse_deviation[ROWS_EACH];
} arriving;

INLINE const char *address_of_statistic(const rows_args *args, const share *own, int slot)
{
    return args->operand[slot] + byte_offset(TYPE_F32, offset_of_row(args, own, slot));
}

INLINE void read_statistic(u32 words[ROWS_EACH], const rows_args *args, const share *own, int slot)
{
    read_elements(words, TYPE_F32, ROWS_EACH, 1, address_of_statistic(args, own, slot), 0,
                  args->run_stride[slot], ROWS_EACH);
}

/* What a softmax lacks of x is minus infinity. Loads replace it, which saves a choice for each element; but
 * those of less than a word need zeros. */
INLINE void pad_pieces(pieces *x, const share *own)
{
    const u32 padding = X_TYPE == TYPE_F32 ? 0xFF800000 : X_TYPE == TYPE_F16 ? 0xFC00FC00 : 0xFF80FF80;
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        const bool is_narrow = (piece < HELD ? X_ACCESS : 1) * TYPE_BITS(X_TYPE) < 32;
        UNROLL
        for (int word = 0; word < RUN_WORDS(X_TYPE, RUN); word++)
            x->words[piece][word] = is_narrow && has_piece(own, piece) ? 0 : padding;
    }
}

INLINE void read_over_padding(pieces *x, const rows_args *args, const share *own)
{
    UNROLL
    for (int piece = 0; piece < PIECES; piece++) {
        const char *from = address_of_piece(args, own, SLOT_X, X_TYPE, X_ACCESS, piece);
        UNROLL
        for (int at = 0; at < (piece < HELD ? RUN : 1); at += X_ACCESS)
            read_access(x->words[piece], X_TYPE, at, piece < HELD ? X_ACCESS : 1, from, 0,
                        args->run_stride[SLOT_X], has_piece(own, piece));
    }
}

/* Without the branch, the compiler waits for the first loads before it starts the seventh. */
INLINE arriving fetch(const rows_args *args, const share *own)
{
    arriving chunk = {{{{0}}}};
    if (OPERATION == ROWS_SOFTMAX)
        pad_pieces(&chunk.x, own);
    if (!own->exists)
        return chunk;
    if (OPERATION == ROWS_SOFTMAX)
        read_over_padding(&chunk.x, args, own);
    else
        chunk.x = read_pieces(args, own, SLOT_X, X_TYPE, X_ACCESS, RUN);
    chunk.dy = read_pieces(args, own, SLOT_DY, DY_TYPE, DY_ACCESS, RUN);
    if (HAS_MEAN)
        read_statistic(chunk.mean, args, own, SLOT_MEAN);
    if (HAS_INVERSE_DEVIATION)
        read_statistic(chunk.inverse_deviation, args, own, SLOT_INVERSE_DEVIATION);
    return chunk;
}

INLINE u32 ring_address(int place, int start, int bytes)
{
    return shared_base() + RING + (u32)((place * PLACE_BYTES + start) * THREADS + thread_index() * bytes);
}

INLINE void copy_run(u32 to, const char *from, int type, int count, int access, s64 stride, bool reads)
{
    UNROLL
    for (int at = 0; at < count; at += access)
        async_copy(to + (u32)byte_offset(type, at), from + byte_of_access(type, access, 0, stride, at),
                   (int)byte_offset(type, access), reads);
}

INLINE void fill_ring(const rows_args *args, const share *own, int place)
{
    UNROLL
    for (int piece = 0; piece < HELD; piece++) {
        copy_run(ring_address(place, piece * X_RUN_BYTES, X_RUN_BYTES),
                 address_of_piece(args, own, SLOT_X, X_TYPE, X_ACCESS, piece), X_TYPE, RUN, X_ACCESS,
                 args->run_stride[SLOT_X], has_piece(own, piece));
        copy_run(ring_address(place, DY_START + piece * DY_RUN_BYTES, DY_RUN_BYTES),
                 address_of_piece(args, own, SLOT_DY, DY_TYPE, DY_ACCESS, piece), DY_TYPE, RUN, DY_ACCESS,
                 args->run_stride[SLOT_DY], has_piece(own, piece));
    }
    if (HAS_MEAN)
        copy_run(ring_address(place, MEAN_START, 4 * ROWS_EACH), address_of_statistic(args, own, SLOT_MEAN),
                 TYPE_F32, ROWS_EACH, 1, args->run_stride[SLOT_MEAN], own->exists);
    copy_run(ring_address(place, INVERSE_DEVIATION_START, 4 * ROWS_EACH),
             address_of_statistic(args, own, SLOT_INVERSE_DEVIATION), TYPE_F32, ROWS_EACH, 1,
             args->run_stride[SLOT_INVERSE_DEVIATION], own->exists);
    async_copy_commit();
}

INLINE void read_ring(u32 *words, int place, int start, int bytes)
{
    UNROLL
    for (int at = 0; at < bytes; at += 16)
        load_shared(&words[at / 4], ring_address(place, start, bytes) + at, smaller(bytes, 16));
}

/* The place is the oldest of the DEPTH that are filled. */
INLINE arriving empty_ring(int place)
{
    arriving chunk = {{{{0}}}};
    async_copy_wait(DEPTH - 1);
    UNROLL
    for (int piece = 0; piece < HELD; piece++) {
        read_ring(chunk.x.words[piece], place, piece * X_RUN_BYTES, X_RUN_BYTES);
        read_ring(chunk.dy.words[piece], place, DY_START + piece * DY_RUN_BYTES, DY_RUN_BYTES);
    }
    if (HAS_MEAN)
        read_ring(chunk.mean, place, MEAN_START, 4 * ROWS_EACH);
    read_ring(chunk.inverse_deviation, place, INVERSE_DEVIATION_START, 4 * ROWS_EACH);
    return chunk;
}
