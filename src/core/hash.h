/* A fast 64-bit hash for tables, file names and checksums. It is no defence against forgery. Bundles of
 * every release are sealed with it, so its values must not change. */
#pragma once

#include <stdint.h>
#include <string.h>

/* For a fixed `hash` no two words give the same result, and the reverse: a change to one word always shows.
 */
static inline uint64_t wk_hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ (hash >> 32);
}

/* To hash several pieces, pass each result as the next seed. */
static inline uint64_t wk_hash(uint64_t seed, const void *bytes, size_t count)
{
    const unsigned char *next = bytes;
    uint64_t hash = wk_hash_word(seed, count), word = 0;
    for (; count >= sizeof word; count -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = wk_hash_word(hash, word);
    }
    for (word = 0; count > 0; count--)
        word = word << 8 | next[count - 1];
    return wk_hash_word(wk_hash_word(hash, word), 0);
}
