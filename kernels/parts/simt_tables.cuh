/* Tables after the stages, with an entry for each slot of a tile's rows. The loaders fill them. */
#pragma once

#include "parts/simt_shape.cuh"

enum { PLACE_IN_X, WINDOW, PLACE_IN_Y, ROW_TABLES };
static_assert(16 * ROW_TABLES == SIMT_ROW_BYTES, "the host makes room for the tables");

typedef struct {
    s64 first, second;
} row_entry;

INLINE u32 entry_address(int table, int slot)
{
    return shared_base() + 2 * STAGE_BYTES + 16 * (u32)(table * TILE_M + slot);
}

INLINE void write_entry(int table, int slot, s64 first, s64 second)
{
    const u32 words[4] = {(u32)first, (u32)(first >> 32), (u32)second, (u32)(second >> 32)};
    store_shared(entry_address(table, slot), words, 16);
}

INLINE s64 join_words(u32 low, u32 high)
{
    return (s64)((u64)high << 32 | low);
}

INLINE row_entry read_entry(int table, int slot)
{
    u32 words[4];
    load_shared_x4(words, entry_address(table, slot));
    const row_entry entry = {join_words(words[0], words[1]), join_words(words[2], words[3])};
    return entry;
}

/* PLACE_IN_Y has the offsets in y and in the addend; the first is -1 for a row that does not exist. */
INLINE output_pixel output_of_slot(int slot)
{
    const row_entry entry = read_entry(PLACE_IN_Y, slot);
    const output_pixel output = {entry.first, entry.second, entry.first >= 0};
    return output;
}
