/* Runs of adjacent elements that start anywhere, loaded as the aligned chunks of 16 bytes that hold them.
 * `type` and `count` are constants, and the type has at least 8 bits. */
#pragma once

#include "arch/strided.cuh"
#include "parts/elements.cuh"

#define CHUNK_ELEMENTS(type) (128 / TYPE_BITS(type))
#define LOOSE_CHUNKS(type, count) (((count) + 2 * CHUNK_ELEMENTS(type) - 2) / CHUNK_ELEMENTS(type))
#define LOOSE_WORDS(type, count) (4 * LOOSE_CHUNKS(type, count) + 2)

/* Whether the chunks lie within a line of `length`. */
INLINE bool loose_run_is_inside(int type, int count, int first, int length)
{
    return first >= CHUNK_ELEMENTS(type) - 1 &&
           first + LOOSE_CHUNKS(type, count) * CHUNK_ELEMENTS(type) <= length;
}

/* Unless it exists, the run is zeros. */
INLINE void fetch_loose_run(u32 *words, int type, int count, bool exists, const char *first)
{
    UNROLL
    for (int word = 0; word < LOOSE_WORDS(type, count); word++)
        words[word] = 0;
    UNROLL
    for (int chunk = 0; chunk < LOOSE_CHUNKS(type, count); chunk++)
        load_strided_if(exists, &words[4 * chunk], first - (u64)first % 16, chunk, 16, 16);
}

/* Moves the run's first element to the start of the words. */
INLINE void align_loose_run(u32 *words, int type, int count, const char *first)
{
    const u32 skipped = (u32)(u64)first % 16;
    UNROLL
    for (int step = 2; step > 0; step--) {
        UNROLL
        for (int word = 0; word < 4 * LOOSE_CHUNKS(type, count); word++)
            words[word] = skipped & 4 * (u32)step ? words[word + step] : words[word];
    }
    UNROLL
    for (int word = 0; word < 4 * LOOSE_CHUNKS(type, count) && TYPE_BITS(type) < 32; word++)
        words[word] = (u32)(((u64)words[word + 1] << 32 | words[word]) >> skipped % 4 * 8);
}
