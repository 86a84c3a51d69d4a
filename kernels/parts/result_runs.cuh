/* A thread's run of results on their way to memory. The arguments are as for write_elements. */
#pragma once

#include "parts/element_runs.cuh"

enum { MOST_RESULTS = 16 };

INLINE void write_results(const float *values, int type, int count, int access, char *data, s64 first,
                          s64 stride, int present)
{
    u32 words[MOST_RESULTS];
    pack_elements(words, type, count, values);
    write_elements(words, type, count, access, data, first, stride, present);
}

/* `type` is s32 or s64. */
INLINE void write_indices(const s64 *indices, int type, int count, int access, char *data, s64 first,
                          s64 stride, int present)
{
    u32 words[2 * MOST_RESULTS];
    UNROLL
    for (int at = 0; at < count; at++) {
        if (type == TYPE_S64)
            set_s64(words, at, indices[at]);
        else
            words[at] = (u32)indices[at];
    }
    write_elements(words, type, count, access, data, first, stride, present);
}
