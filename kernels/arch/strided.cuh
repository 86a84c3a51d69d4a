/* Accesses to `base + index * stride` that happen only if `condition` is not 0. Each is a multiplication and
 * a predicated access. Given the same in C, the compiler takes the sum apart again, spends five instructions
 * on each address and branches around it.
 *
 * `stride` is in bytes, and `bytes` is as for load_global. */
#pragma once

#include "arch/base.cuh"

#define AT_STRIDE(base, index, stride, condition, access)                       \
    "{ .reg .pred p; .reg .b64 a; mad.wide.s32 a, " index ", " stride ", " base \
    "; setp.ne.b32 p, " condition ", 0; @p " access "; }"
#define STRIDED_INPUTS "l"(base), "r"(index), "r"(stride), "r"(condition)

/* Otherwise `words` stay as they are. */
INLINE void load_strided_if(u32 condition, u32 *words, const char *base, int index, int stride, int bytes)
{
    if (bytes == 1)
        asm volatile(AT_STRIDE("%1", "%2", "%3", "%4", "ld.global.u8 %0, [a]")
                     : "+r"(words[0])
                     : STRIDED_INPUTS
                     : "memory");
    else if (bytes == 2)
        asm volatile(AT_STRIDE("%1", "%2", "%3", "%4", "ld.global.u16 %0, [a]")
                     : "+r"(words[0])
                     : STRIDED_INPUTS
                     : "memory");
    else if (bytes == 4)
        asm volatile(AT_STRIDE("%1", "%2", "%3", "%4", "ld.global.b32 %0, [a]")
                     : "+r"(words[0])
                     : STRIDED_INPUTS
                     : "memory");
    else if (bytes == 8)
        asm volatile(AT_STRIDE("%2", "%3", "%4", "%5", "ld.global.v2.b32 {%0, %1}, [a]")
                     : "+r"(words[0]), "+r"(words[1])
                     : STRIDED_INPUTS
                     : "memory");
    else
        asm volatile(AT_STRIDE("%4", "%5", "%6", "%7", "ld.global.v4.b32 {%0, %1, %2, %3}, [a]")
                     : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                     : STRIDED_INPUTS
                     : "memory");
}

#define STRIDED_STORE(access) AT_STRIDE("%0", "%1", "%2", "%3", access)

INLINE void store_strided_if(u32 condition, const u32 *words, char *base, int index, int stride, int bytes)
{
    if (bytes == 1)
        asm volatile(STRIDED_STORE("st.global.b8 [a], %4")::STRIDED_INPUTS, "r"(words[0]) : "memory");
    else if (bytes == 2)
        asm volatile(STRIDED_STORE("st.global.b16 [a], %4")::STRIDED_INPUTS, "r"(words[0]) : "memory");
    else if (bytes == 4)
        asm volatile(STRIDED_STORE("st.global.b32 [a], %4")::STRIDED_INPUTS, "r"(words[0]) : "memory");
    else if (bytes == 8)
        asm volatile(STRIDED_STORE("st.global.v2.b32 [a], {%4, %5}")::STRIDED_INPUTS, "r"(words[0]),
                     "r"(words[1])
                     : "memory");
    else
        asm volatile(STRIDED_STORE("st.global.v4.b32 [a], {%4, %5, %6, %7}")::STRIDED_INPUTS, "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
}
