/* Elements of any type, to and from f32. `type` is always a constant. */
#pragma once

#include "arch/memory.cuh"
#include "arch/numbers.cuh"
#include "parts/dtype.h"

/* Element `index` of packed words, the first in the lowest bits, moved to the top of a word. */
INLINE u32 element_at_top(int type, const u32 *words, int index)
{
    const int bits = TYPE_BITS(type), in_word = 32 / bits;
    return words[index / in_word] << (32 - bits * (index % in_word + 1));
}

INLINE s32 unpack_integer(int type, const u32 *words, int index)
{
    const u32 at_top = element_at_top(type, words, index);
    return type == TYPE_U8 ? (s32)(at_top >> 24) : (s32)at_top >> (32 - TYPE_BITS(type));
}

INLINE float unpack(int type, const u32 *words, int index)
{
    const u32 at_top = element_at_top(type, words, index);
    if (TYPE_IS_INTEGER(type))
        return (float)unpack_integer(type, words, index);
    if (type == TYPE_F32)
        return f32_from_bits(at_top);
    if (type == TYPE_BF16)
        return f32_from_bits(at_top & 0xFFFF0000);
    if (type == TYPE_F8E4M3)
        return f32_from_f8e4m3((u8)(at_top >> 24));
    return f32_from_f16(
        (u16)(at_top >> 16 & (type == TYPE_F8E5M2 ? 0xFF00 : 0xFFFF))); /* e5m2 is f16 cut short */
}

/* Two elements as they lie in memory: TYPE_BITS / 4 bytes of these words. */
typedef struct {
    u32 words[2];
} element_pair;

INLINE element_pair pack_pair(int type, float first, float second)
{
    element_pair pair = {{bits_of_f32(first), bits_of_f32(second)}};
    if (type == TYPE_F16)
        pair.words[0] = pack_f16(first, second);
    else if (type == TYPE_BF16)
        pair.words[0] = pack_bf16(first, second);
    else if (type == TYPE_F8E4M3)
        pair.words[0] = pack_f8e4m3(first, second);
    else if (type == TYPE_F8E5M2)
        pair.words[0] = pack_f8e5m2(first, second);
    else if (type == TYPE_S8)
        pair.words[0] = pack_s8(round_to_s32(first), round_to_s32(second));
    else if (type == TYPE_U8)
        pair.words[0] = pack_u8(round_to_s32(first), round_to_s32(second));
    else if (type == TYPE_S4)
        pair.words[0] = pack_s4(round_to_s32(first), round_to_s32(second));
    else if (type == TYPE_S32) {
        pair.words[0] = (u32)round_to_s32(first);
        pair.words[1] = (u32)round_to_s32(second);
    }
    return pair;
}

/* The byte that holds an element. */
INLINE s64 byte_offset(int type, s64 elements)
{
    return type == TYPE_S4 ? elements >> 1 : elements * (TYPE_BITS(type) / 8);
}

/* One element, in the low bits. */
INLINE u32 load_element(int type, const char *data, s64 index)
{
    u32 word;
    load_global(&word, data + byte_offset(type, index), (TYPE_BITS(type) + 7) / 8);
    return type == TYPE_S4 ? word >> 4 * (index & 1) & 15 : word;
}
