/* Elements of any type, to and from f32. `type` is always a constant. */
#pragma once

#include "arch/memory.cuh"
#include "arch/numbers.cuh"
#include "parts/dtype.h"

/* Element `index` of packed words, the first in the lowest bits, moved to the top of a word. Not s64.
 */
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

INLINE s64 unpack_s64(const u32 *words, int index)
{
    return (s64)((u64)words[2 * index + 1] << 32 | words[2 * index]);
}

INLINE void set_s64(u32 *words, int index, s64 value)
{
    words[2 * index] = (u32)value;
    words[2 * index + 1] = (u32)((u64)value >> 32);
}

INLINE float unpack(int type, const u32 *words, int index)
{
    if (type == TYPE_S64)
        return (float)unpack_s64(words, index);
    const u32 at_top = element_at_top(type, words, index);
    if (type == TYPE_BOOL)
        return at_top >> 24 != 0;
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

/* As round_to_s32. A float that is too large for that has no fraction. */
INLINE s64 round_to_s64(float value)
{
    const float end = 9223372036854775808.0F;
    const s64 highest = 0x7FFFFFFFFFFFFFFF;
    if (value >= 1 << 30 || value <= -(1 << 30))
        return value >= end ? highest : value <= -end ? -highest - 1 : (s64)value;
    return round_to_s32(value);
}

/* Two elements of any type but s64 as they lie in memory: TYPE_BITS / 4 bytes of these words. */
typedef struct {
    u32 words[2];
} element_pair;

/* From Hopper on, a conversion to s32 has a quarter of the rate of one to s8. So there only the first takes
 * it. The second is rounded by an addition, and 16 times that, as an s8, has the s4 in its upper nibble. */
INLINE u32 round_to_s4_pair(float first, float second)
{
#if __CUDA_ARCH__ >= 900
    const float rounder = 16 * 12582912.0F; /* 1.5 * 2^23, whose last place is worth 1 */
    const s32 sixteenfold = round_to_s32(fma_f32(fma_f32(second, 16, rounder), 1, -rounder));
    return pack_s4(round_to_s32(first), 0) | (pack_s8(sixteenfold, sixteenfold) & 0xF0);
#else
    return pack_s4(round_to_s32(first), round_to_s32(second));
#endif
}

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
        pair.words[0] = round_to_s4_pair(first, second);
    else if (type == TYPE_BOOL)
        pair.words[0] = (first != 0 ? 1 : 0) | (second != 0 ? 0x100 : 0);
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

/* One element of any type but s64, in the low bits. */
INLINE u32 load_element(int type, const char *data, s64 index)
{
    u32 word;
    load_global(&word, data + byte_offset(type, index), (TYPE_BITS(type) + 7) / 8);
    return type == TYPE_S4 ? word >> 4 * (index & 1) & 15 : word;
}
