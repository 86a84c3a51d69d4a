/* A thread's share of the work of bringing an operand's tile into a stage.
 *
 * The thread has the same piece of several rows, one in each pass. A piece has 4, 8 or 16 bytes, and comes
 * from global memory in one access or more. A piece of one access is copied directly if the target can; any
 * other waits in registers for a step.
 *
 * Constants: those of mma_shape.cuh, and SMALL_OFFSETS, if the distances between rows fit an int. */
#pragma once

#include "arch/async_copy.cuh"
#include "arch/strided.cuh"
#include "parts/elements.cuh"
#include "parts/mma_shape.cuh"
#ifdef TRANSPOSED_STAGES
#include "parts/mma_transposed.cuh"
#endif

/* Copies start in each slice before the block meets. With two stages, a late one would be waited for at once.
 */
enum { LOAD_PARTS = STAGES > 2 ? SLICES - 1 : 1 };

/* Always a constant. */
typedef struct {
    int type, rows;
    int piece, access;  /* in elements */
    bool lanes_go_down; /* neighbouring lanes have neighbouring rows, and not neighbouring pieces */
    bool fills_with_zero;
    bool is_b; /* whose rows are shuffled */
} share_shape;

#define PASS_ROWS(piece) (THREADS / (TILE_K / (piece)))
#define PASSES(rows, piece) ((rows) / PASS_ROWS(piece))
/* Registers for a piece: an access of less than a word takes a whole one. */
#define PIECE_WORDS(type, piece, access) ((piece) / (access) * (((access)*TYPE_BITS(type) + 31) / 32))

INLINE int share_first_row(share_shape shape)
{
    const u32 thread = (u32)thread_index();
    return (int)(shape.lanes_go_down ? thread % (u32)PASS_ROWS(shape.piece)
                                     : thread / (u32)(TILE_K / shape.piece));
}

INLINE int share_first_term(share_shape shape)
{
    const u32 thread = (u32)thread_index();
    return shape.piece * (int)(shape.lanes_go_down ? thread / (u32)PASS_ROWS(shape.piece)
                                                   : thread % (u32)(TILE_K / shape.piece));
}

/* A pass has a multiple of 8 rows, after which the swizzle repeats. */
INLINE u32 place_of_piece(share_shape shape, u32 tile, int pass)
{
#ifdef TRANSPOSED_STAGES
    return tile + place_of_pass(shape.rows, shape.piece, pass);
#else
    const int first =
        share_first_row(shape) * ROW_BYTES + share_first_term(shape) * TYPE_BITS(shape.type) / 8;
    return tile + swizzled((u32)first, ROW_BYTES) + (u32)(pass * PASS_ROWS(shape.piece) * ROW_BYTES);
#endif
}

INLINE bool is_copied_directly(share_shape shape)
{
    return HAS_ASYNC_COPY && shape.access == shape.piece;
}

/* Direct copies are spread over a step, so that they do not hold up the Tensor Cores. Loads into registers
 * need all the time that there is. */
INLINE int part_of_pass(share_shape shape, int pass)
{
    return is_copied_directly(shape) ? pass * LOAD_PARTS / PASSES(shape.rows, shape.piece) : 0;
}

/* ---- Rows that are evenly spaced in memory ---- */

typedef struct {
    const char *first; /* this thread's, in the first pass */
    int left;          /* from there on */
} spaced_rows;

INLINE int row_at(share_shape shape, int place)
{
    return shape.is_b ? column_at(place) : place;
}

/* For the tile that starts at `tile` and has at most `count` rows. */
INLINE spaced_rows find_spaced_rows(share_shape shape, const char *tile, s64 spacing_bytes, int count)
{
    const int row = row_at(shape, share_first_row(shape));
    const spaced_rows rows = {tile + row * spacing_bytes, count - row};
    return rows;
}

/* ---- Accesses ---- */

/* Lets the compiler drop the upper half of all that leads to an offset. */
INLINE s64 narrowed(s64 offset)
{
    return SMALL_OFFSETS ? (s32)offset : offset;
}

/* One comes from `base + index * stride`, which takes a single instruction. */
typedef struct {
    const char *base;
    int index, stride;
    int nibble; /* of that byte, for a single s4 */
    bool reads;
    u32 filling; /* each byte of it, if it does not read */
} access_source;

/* Element `term` of the row at `base + index * stride`. */
INLINE access_source source_at(int type, const char *base, s64 index, s64 stride, s64 term, bool reads)
{
    const access_source source = {base + byte_offset(type, term) + (SMALL_OFFSETS ? 0 : index * stride),
                                  SMALL_OFFSETS ? (int)index : 0,
                                  SMALL_OFFSETS ? (int)stride : 0,
                                  (int)(term & 1),
                                  reads,
                                  0};
    return source;
}

INLINE access_source source_in_rows(share_shape shape, spaced_rows rows, s64 spacing_bytes, int pass,
                                    s64 term, bool term_exists)
{
    const int row = row_at(shape, pass * PASS_ROWS(shape.piece));
    return source_at(shape.type, rows.first, row, spacing_bytes, term, term_exists & (row < rows.left));
}

/* Starts access `index` of a piece. `held` has PIECE_WORDS for each pass. */
INLINE void start_access(share_shape shape, u32 tile, u32 *held, int pass, int index, access_source source)
{
    const int bits = shape.access * TYPE_BITS(shape.type);
    const u32 filling =
        shape.fills_with_zero ? 0 : source.filling * (0x01010101U >> (bits < 32 ? 32 - bits : 0));
    if (is_copied_directly(shape)) {
        const u32 fillings[4] = {filling, filling, filling, filling};
        if (shape.fills_with_zero || source.reads)
            async_copy(place_of_piece(shape, tile, pass),
                       strided_address(source.base, source.index, source.stride), bits / 8, source.reads);
        else
            store_shared(place_of_piece(shape, tile, pass), fillings, bits / 8);
        return;
    }
    const int count = (bits + 31) / 32;
    u32 *words = held + pass * PIECE_WORDS(shape.type, shape.piece, shape.access) + index * count;
    UNROLL
    for (int word = 0; word < count; word++)
        words[word] = filling;
    load_strided_if(source.reads, words, source.base, source.index, source.stride, (bits + 7) / 8);
    if (bits < 8)
        words[0] = words[0] >> 4 * source.nibble & 15;
}

INLINE void store_held_pieces(share_shape shape, u32 tile, const u32 *held)
{
    const int count = PIECE_WORDS(shape.type, shape.piece, shape.access);
    const int piece_bits = shape.piece * TYPE_BITS(shape.type), bits = piece_bits / count;
    if (is_copied_directly(shape))
        return;
    UNROLL
    for (int pass = 0; pass < PASSES(shape.rows, shape.piece); pass++) {
        u32 words[4] = {0, 0, 0, 0};
        UNROLL
        for (int index = 0; index < count; index++)
            words[index * bits / 32] += held[pass * count + index] << index * bits % 32;
        store_shared(place_of_piece(shape, tile, pass), words, piece_bits / 8);
    }
}
