/* A thread's run of `count` elements of any type, between memory, packed words and floats.
 *
 * `type`, `count` and `access` are constants. One aligned access moves `access` adjacent elements, at most 16
 * bytes, and `count` is a multiple of it. With an access of 1 the elements lie `stride` apart; otherwise the
 * stride is ignored. Only the accesses that start before element `present` are made, without branches. */
#pragma once

#include "arch/strided.cuh"
#include "parts/elements.cuh"

#define RUN_WORDS(type, count) (((count)*TYPE_BITS(type) + 31) / 32)

/* Where the access that starts at `element` lies. */
INLINE s64 byte_of_access(int type, int access, s64 first, s64 stride, int element)
{
    return access > 1 ? byte_offset(type, first) + byte_offset(type, element)
                      : byte_offset(type, first + element * stride);
}

/* Sets the words from `element` on. An access of less than a word needs its bits to be zeros. */
INLINE void read_access(u32 *words, int type, int element, int access, const char *data, s64 first,
                        s64 stride, bool exists)
{
    const int bits = TYPE_BITS(type), bytes = (access * bits + 7) / 8;
    u32 *const to = &words[element * bits / 32], part = 0;
    load_strided_if(exists, bytes < 4 ? &part : to,
                    data + byte_of_access(type, access, first, stride, element), 0, 0, bytes);
    if (access * bits == 4)
        part = part >> 4 * (u32)((first + element * stride) & 1) & 15;
    *to |= part << element * bits % 32;
}

INLINE void clear_elements(u32 *words, int type, int count)
{
    UNROLL
    for (int word = 0; word < RUN_WORDS(type, count); word++)
        words[word] = 0;
}

/* Leaves zeros for the absent. Unpack only after starting all the loads that are to be in flight together. */
INLINE void read_elements(u32 *words, int type, int count, int access, const char *data, s64 first,
                          s64 stride, int present)
{
    clear_elements(words, type, count);
    UNROLL
    for (int element = 0; element < count; element += access)
        read_access(words, type, element, access, data, first, stride, element < present);
}

/* An access of s4 has at least two elements. */
INLINE void write_elements(const u32 *words, int type, int count, int access, char *data, s64 first,
                           s64 stride, int present)
{
    const int bits = TYPE_BITS(type), bytes = access * bits / 8;
    UNROLL
    for (int element = 0; element < count; element += access) {
        const u32 *const from = &words[element * bits / 32], part = *from >> element * bits % 32;
        store_strided_if(element < present, bytes < 4 ? &part : from,
                         data + byte_of_access(type, access, first, stride, element), 0, 0, bytes);
    }
}

INLINE void unpack_elements(float *values, int type, int count, const u32 *words)
{
    UNROLL
    for (int element = 0; element < count; element++)
        values[element] = unpack(type, words, element);
}

/* Rounds and saturates as the epilogue does. The bits after the last element are zeros. */
INLINE void pack_elements(u32 *words, int type, int count, const float *values)
{
    const int bits = TYPE_BITS(type);
    UNROLL
    for (int element = 0; element < count; element += bits < 32 ? 2 : 1) {
        const float second = bits < 32 && element + 1 < count ? values[element + 1] : 0;
        const int word = element * bits / 32, shift = element * bits % 32;
        if (type == TYPE_S64)
            set_s64(words, element, round_to_s64(values[element]));
        else
            words[word] = (shift ? words[word] : 0) | pack_pair(type, values[element], second).words[0]
                                                          << shift;
    }
}
