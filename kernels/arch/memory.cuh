/* Loads and stores by threads. An access is aligned to its size. Shared memory has 32-bit addresses. */
#pragma once

#include "arch/base.cuh"

/* The block's dynamic shared memory, aligned to 1024 bytes. */
INLINE u32 shared_base(void)
{
    extern __shared__ __align__(1024) char dynamic_shared[];
    return (u32)__cvta_generic_to_shared(dynamic_shared);
}

/* In these three `bytes` is a constant: 1, 2, 4, 8 or 16. Fewer than four take the low bits of words[0]. */
INLINE void load_global(u32 *words, const void *from, int bytes)
{
    if (bytes == 1)
        words[0] = *(const u8 *)from;
    else if (bytes == 2)
        words[0] = *(const u16 *)from;
    else if (bytes == 4)
        words[0] = *(const u32 *)from;
    else if (bytes == 8) {
        const uint2 two = *(const uint2 *)from;
        words[0] = two.x, words[1] = two.y;
    } else {
        const uint4 four = *(const uint4 *)from;
        words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
    }
}

INLINE void store_global(void *to, const u32 *words, int bytes)
{
    if (bytes == 1)
        *(u8 *)to = (u8)words[0];
    else if (bytes == 2)
        *(u16 *)to = (u16)words[0];
    else if (bytes == 4)
        *(u32 *)to = words[0];
    else if (bytes == 8)
        *(uint2 *)to = make_uint2(words[0], words[1]);
    else
        *(uint4 *)to = make_uint4(words[0], words[1], words[2], words[3]);
}

INLINE void store_shared(u32 to, const u32 *words, int bytes)
{
    if (bytes == 1)
        asm volatile("st.shared.b8 [%0], %1;" ::"r"(to), "r"(words[0]) : "memory");
    else if (bytes == 2)
        asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "r"(words[0]) : "memory");
    else if (bytes == 4)
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(words[0]) : "memory");
    else if (bytes == 8)
        asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(words[0]), "r"(words[1]) : "memory");
    else
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
                     "r"(words[2]), "r"(words[3])
                     : "memory");
}

INLINE void load_shared_x4(u32 *words, u32 from)
{
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(from)
                 : "memory");
}

/* `bytes` is a constant: 4, 8 or 16. */
INLINE void load_shared(u32 *words, u32 from, int bytes)
{
    if (bytes == 4)
        asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(from) : "memory");
    else if (bytes == 8)
        asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                     : "=r"(words[0]), "=r"(words[1])
                     : "r"(from)
                     : "memory");
    else
        load_shared_x4(words, from);
}

/* A warp moves two or four matrices of 8 rows by 16 bytes. Lane 8 * i + r names row r of matrix i, and
 * words[i] of lane l is word l % 4 of that matrix's row l / 4. */
INLINE void load_matrices_x2(u32 *words, u32 row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(row)
                 : "memory");
}

INLINE void load_matrices_x4(u32 *words, u32 row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
}

/* Each matrix is 8 by 8 elements of 16 bits, and is transposed on the way. */
INLINE void load_transposed_matrices_x4(u32 *words, u32 row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
}

INLINE void store_matrices_x4(u32 row, const u32 *words)
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}
