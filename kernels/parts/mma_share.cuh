/* A thread's share of the work of bringing an operand's tile into a stage.
 *
 * The thread has the same piece of several rows, one in each pass. A piece has 4, 8 or 16 bytes, and comes
 * from global memory in one access or more. A piece of one access is copied directly if the target can; any
 * other waits in registers for a step.
 *
 * Constants: those of mma_shape.cuh, and HAS_ASYNC_COPY. */
#pragma once

#include "arch/async_copy.cuh"
#include "parts/elements.cuh"
#include "parts/mma_shape.cuh"

/* With two stages, a copy that started late in a step would be waited for at once. */
enum { LOAD_PARTS = STAGES > 2 ? SLICES : 1 };

/* Always a constant. */
typedef struct {
    int type, rows;
    int piece, access;  /* in elements */
    bool lanes_go_down; /* neighbouring lanes have neighbouring rows, and not neighbouring pieces */
    bool fills_with_zero;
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
    const int first =
        share_first_row(shape) * ROW_BYTES + share_first_term(shape) * TYPE_BITS(shape.type) / 8;
    return tile + swizzled((u32)first, ROW_BYTES) + (u32)(pass * PASS_ROWS(shape.piece) * ROW_BYTES);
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

/* Where an access comes from. */
typedef struct {
    const char *row;
    s64 offset; /* in elements */
    bool reads;
    u32 filling; /* each byte of it, if it does not read */
} access_source;

/* Starts access `index` of a piece. `held` has PIECE_WORDS for each pass. */
INLINE void start_access(share_shape shape, u32 tile, u32 *held, int pass, int index, access_source source)
{
    const int bits = shape.access * TYPE_BITS(shape.type);
    const char *from = source.row + byte_offset(shape.type, source.offset);
    const u32 filling =
        shape.fills_with_zero ? 0 : source.filling * (0x01010101U >> (bits < 32 ? 32 - bits : 0));
    if (is_copied_directly(shape)) {
        const u32 fillings[4] = {filling, filling, filling, filling};
        if (shape.fills_with_zero || source.reads)
            async_copy(place_of_piece(shape, tile, pass), from, bits / 8, source.reads);
        else
            store_shared(place_of_piece(shape, tile, pass), fillings, bits / 8);
        return;
    }
    const int count = (bits + 31) / 32;
    u32 *words = held + pass * PIECE_WORDS(shape.type, shape.piece, shape.access) + index * count;
    UNROLL
    for (int word = 0; word < count; word++)
        words[word] = filling;
    if (source.reads && bits < 8)
        words[0] = load_element(shape.type, source.row, source.offset);
    else if (source.reads)
        load_global(words, from, bits / 8);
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
