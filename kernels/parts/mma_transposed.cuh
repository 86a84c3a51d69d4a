/* Stages of the mma tier for operands whose rows, and not whose terms, are adjacent in memory. A kernel asks
 * for them by defining TRANSPOSED_STAGES.
 *
 * An operand's tile then has a line for each term. It is cut into panels of at most 128 bytes of each line,
 * which are swizzled as a plain stage is. */
#pragma once

#include "arch/memory.cuh"
#include "parts/mma_shape.cuh"

enum { ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8, SLICE_LINES = SLICE_BYTES / ELEMENT_BYTES };

#define PANEL_BYTES(rows) (((rows)*ELEMENT_BYTES | 128) & -((rows)*ELEMENT_BYTES | 128))

/* The threads that take neighbouring pieces of a line, and the lines that the block takes at a time. */
#define LINE_THREADS(rows, piece)                                   \
    (THREADS / TILE_K > PANEL_BYTES(rows) / ELEMENT_BYTES / (piece) \
         ? THREADS / TILE_K                                         \
         : PANEL_BYTES(rows) / ELEMENT_BYTES / (piece))
#define PASS_LINES(rows, piece) (THREADS / LINE_THREADS(rows, piece))
/* The pieces that a thread has in each of its lines. They take consecutive passes. */
#define LINE_PIECES(rows, piece) ((rows) / (piece) / LINE_THREADS(rows, piece))

/* Of a tile with `rows`. The swizzle repeats every 8 lines. */
INLINE u32 place_in_tile(int rows, int line, int row)
{
    const u32 panel_bytes = (u32)PANEL_BYTES(rows), byte = (u32)row * ELEMENT_BYTES;
    return byte / panel_bytes * (TILE_K * panel_bytes) +
           swizzled((u32)line * panel_bytes + byte % panel_bytes, panel_bytes);
}

INLINE int line_of_pass(int rows, int piece, int pass)
{
    return (int)((u32)thread_index() / (u32)LINE_THREADS(rows, piece)) +
           pass / LINE_PIECES(rows, piece) * PASS_LINES(rows, piece);
}

INLINE int row_of_pass(int rows, int piece, int pass)
{
    return piece * ((int)((u32)thread_index() % (u32)LINE_THREADS(rows, piece)) +
                    pass % LINE_PIECES(rows, piece) * LINE_THREADS(rows, piece));
}

/* Passes differ by constants, which the compiler would not find behind the swizzle. */
INLINE u32 place_of_pass(int rows, int piece, int pass)
{
    const int lines = pass / LINE_PIECES(rows, piece) * PASS_LINES(rows, piece);
    const int across = pass % LINE_PIECES(rows, piece) * LINE_THREADS(rows, piece) * piece;
    return place_in_tile(rows, line_of_pass(rows, piece, 0) + lines % 8, row_of_pass(rows, piece, 0)) +
           (u32)(lines / 8 * 8 * PANEL_BYTES(rows) + across * TILE_K * ELEMENT_BYTES);
}

/* Where word `word` of a fragment lies: in which 8 rows, and in which half of a slice of 32 bytes. */
INLINE int octet_of_word(bool is_b, int word)
{
    return SLICE_BYTES == 16 ? word : is_b ? word / 2 : word / 4 * 2 + word % 2;
}

INLINE int half_of_word(bool is_b, int word)
{
    return SLICE_BYTES == 16 ? 0 : is_b ? word % 2 : word / 2 % 2;
}

/* `count` words of the warp's rows from `first` on. No instruction transposes 32-bit elements, so lanes fetch
 * their own. The order of terms is free: every second line lies in other banks. */
INLINE void load_transposed_fragment(u32 *words, int count, bool is_b, u32 tile, int first, int slice)
{
    const int rows = is_b ? TILE_N : TILE_M, lane = lane_index();
    const u32 from = tile + (u32)(slice * SLICE_LINES * PANEL_BYTES(rows));
    UNROLL
    for (int word = 0; word < count; word++) {
        if (ELEMENT_BYTES == 4)
            load_shared(&words[word],
                        from + place_in_tile(rows, lane % 4 * 2 + half_of_word(is_b, word),
                                             first + 8 * octet_of_word(is_b, word) + lane / 4),
                        4);
        else if (word % 4 == 0) {
            const int own = word + 4 <= count ? lane / 8 : lane / 8 % 2;
            const int octet = octet_of_word(is_b, word) + octet_of_word(is_b, own);
            u32 four[4];
            load_transposed_matrices_x4(
                four, from + place_in_tile(rows, 8 * half_of_word(is_b, own) + lane % 8, first + 8 * octet));
            UNROLL
            for (int index = 0; index < 4 && word + index < count; index++)
                words[word + index] = four[index];
        }
    }
}
