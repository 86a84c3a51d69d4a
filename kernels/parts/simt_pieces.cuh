/* An operand's way from global memory to a stage, whatever the operation. It passes through registers, where
 * it is widened to f32 or to bytes, and it is transposed as it is deposited.
 *
 * In each step a thread takes the same piece of a few rows. */
#pragma once

#include "parts/simt_shape.cuh"

/* All are constants. */
typedef struct {
    int type;
    int slots;
    int access;       /* the terms that one load brings */
    bool rows_adjoin; /* in memory, so that neighbouring lanes take rows rather than pieces */
} operand_form;

enum {
    SLOTS_AT_ONCE = THREADS / STEP_PIECES,
    MOST_ROWS = ((TILE_M > TILE_N ? TILE_M : TILE_N) + SLOTS_AT_ONCE - 1) / SLOTS_AT_ONCE
};

/* Each load has registers of its own, so that nothing waits for it before the deposit. */
typedef struct {
    u32 words[PIECE];
} fetched_piece;

INLINE int rows_of_thread(operand_form form)
{
    return (form.slots + SLOTS_AT_ONCE - 1) / SLOTS_AT_ONCE;
}

INLINE int piece_of_thread(operand_form form)
{
    return (int)(form.rows_adjoin ? (u32)thread_index() / SLOTS_AT_ONCE : (u32)thread_index() % STEP_PIECES);
}

INLINE int slot_of_thread(operand_form form, int row)
{
    return row * SLOTS_AT_ONCE +
           (int)(form.rows_adjoin ? (u32)thread_index() % SLOTS_AT_ONCE : (u32)thread_index() / STEP_PIECES);
}

/* A narrow operand has too few pieces for every thread. */
INLINE bool thread_has_pieces(operand_form form)
{
    return form.slots >= SLOTS_AT_ONCE || slot_of_thread(form, 0) < form.slots;
}

INLINE int bits_of_access(operand_form form)
{
    return form.access * TYPE_BITS(form.type);
}

INLINE int words_of_access(operand_form form)
{
    return (bits_of_access(form) + 31) / 32;
}

/* The bytes of `filler` are all alike. */
INLINE void fill_piece(fetched_piece *piece, operand_form form, u32 filler)
{
    UNROLL
    for (int word = 0; word < PIECE; word++)
        piece->words[word] = filler >> larger(32 - bits_of_access(form), 0);
}

/* Term i is element first + i * stride of `from`. Those from `terms` on are left as they are. */
INLINE void fetch_piece(fetched_piece *piece, operand_form form, const char *from, int first, s64 stride,
                        int terms)
{
    UNROLL
    for (int term = 0; term < PIECE; term += form.access) {
        u32 *words = piece->words + term / form.access * words_of_access(form);
        if (term < terms && form.access == 1)
            words[0] = load_element(form.type, from, first + term * stride);
        else if (term < terms)
            load_global(words, from + byte_offset(form.type, term), bits_of_access(form) / 8);
    }
}

/* A word of a piece as it would be if it had come in one load. */
INLINE u32 packed_word(const fetched_piece *piece, operand_form form, int word)
{
    const int bits = smaller(bits_of_access(form), 32), loads = 32 / bits;
    u32 packed = 0;
    UNROLL
    for (int load = 0; load < loads; load++)
        packed += piece->words[word * loads + load] << load * bits;
    return packed;
}

/* Nibbles become the high halves of bytes, the even ones in one word and the odd ones in the next. */
INLINE u32 widened_word(const fetched_piece *piece, operand_form form, int word)
{
    if (form.type == TYPE_S4)
        return packed_word(piece, form, word / 2) << (word % 2 ? 0 : 4) & 0xF0F0F0F0;
    if (TYPE_IS_INTEGER(form.type))
        return packed_word(piece, form, word);
    return bits_of_f32(
        unpack(form.type, piece->words + word / form.access * words_of_access(form), word % form.access));
}

/* `to` is the operand's part of a stage. */
INLINE void deposit_pieces(const fetched_piece *pieces, operand_form form, u32 to)
{
    if (!thread_has_pieces(form))
        return;
    to +=
        (u32)piece_of_thread(form) * line_offset(form.slots, PIECE_WORDS) + 4 * (u32)slot_of_thread(form, 0);
    UNROLL
    for (int row = 0; row < rows_of_thread(form); row++) {
        UNROLL
        for (int word = 0; word < PIECE_WORDS; word++) {
            const u32 widened = widened_word(&pieces[row], form, word);
            store_shared(to + line_offset(form.slots, word) + 4 * SLOTS_AT_ONCE * (u32)row, &widened, 4);
        }
    }
}
