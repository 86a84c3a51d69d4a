/* Hopper's warpgroup matrix instruction: sums[64 x WGMMA_N] (+)= A[64 x k] * B[WGMMA_N x k]^T, where k is
 * 32 bytes. A is of WGMMA_TYPE and B of WGMMA_B_TYPE: the same, or s8 with u8, or the two fp8 types. f32 is
 * cut to tf32, and fp8 sums keep about 14 bits. All 128 threads of a warpgroup take part in every call here.
 *
 * WGMMA_TRANSPOSES has bit 0 set if A lies in shared memory with its 64 rows adjacent rather than its terms,
 * and bit 1 likewise for B. Only 16-bit types allow that.
 *
 * Thread l of warp w holds sums[4 * j + 2 * h + e] for row 16 * w + 8 * h + l / 4 and column
 * 8 * j + 2 * (l % 4) + e. The host generates the operand lists, which depend on WGMMA_N:
 *     WGMMA_SUMS         "{%0, %1, ...}"
 *     WGMMA_BIND(c, d)   c(d[0]), c(d[1]), ...
 *     WGMMA_IN0 to IN5   the names of the operands after those, such as "%64"
 *
 * A kernel with several widths names each by a suffix: for a constant WGMMA_N_WIDE the host generates
 * WGMMA_SUMS_WIDE and so on, and the wgmma_shape_ macros take _WIDE as their `shape`. */
#pragma once

#include "arch/base.cuh"
#include "parts/dtype.h"

#define WGMMA_TEXT_(value) #value
#define WGMMA_TEXT(value) WGMMA_TEXT_(value)

/* PTX's names, by TYPE_*. */
#define WGMMA_NAME_1 ".tf32"
#define WGMMA_NAME_2 ".f16"
#define WGMMA_NAME_3 ".bf16"
#define WGMMA_NAME_5 ".s8"
#define WGMMA_NAME_7 ".u8"
#define WGMMA_NAME_8 ".e4m3"
#define WGMMA_NAME_9 ".e5m2"
#define WGMMA_NAME_(type) WGMMA_NAME_##type
#define WGMMA_NAME(type) WGMMA_NAME_(type)
#define WGMMA_TYPES WGMMA_NAME(WGMMA_TYPE) WGMMA_NAME(WGMMA_B_TYPE)

#if TYPE_IS_INTEGER(WGMMA_TYPE)
typedef s32 wgmma_sum;
#define WGMMA_SUM_CONSTRAINT "+r"
#else
typedef float wgmma_sum;
#define WGMMA_SUM_CONSTRAINT "+f"
#endif

/* By the value of `transposes`. */
#define WGMMA_A_FLAG_0 ", 0"
#define WGMMA_A_FLAG_1 ", 1"
#define WGMMA_A_FLAG_2 ", 0"
#define WGMMA_A_FLAG_3 ", 1"
#define WGMMA_B_FLAG_0 ", 0"
#define WGMMA_B_FLAG_1 ", 0"
#define WGMMA_B_FLAG_2 ", 1"
#define WGMMA_B_FLAG_3 ", 1"

/* The first flags say that neither operand is negated, where the type could be. */
#if TYPE_IS_INTEGER(WGMMA_TYPE)
#define WGMMA_KIND "k32.s32" WGMMA_TYPES ".satfinite"
#define WGMMA_SHARED_FLAGS(transposes) ""
#define WGMMA_REGISTER_FLAGS(transposes) ""
#elif TYPE_BITS(WGMMA_TYPE) == 16
#define WGMMA_KIND "k16.f32" WGMMA_TYPES
#define WGMMA_SHARED_FLAGS(transposes) ", 1, 1" WGMMA_A_FLAG_##transposes WGMMA_B_FLAG_##transposes
#define WGMMA_REGISTER_FLAGS(transposes) ", 1, 1" WGMMA_B_FLAG_##transposes
#else
#if WGMMA_TYPE == TYPE_F32
#define WGMMA_KIND "k8.f32" WGMMA_TYPES
#else
#define WGMMA_KIND "k32.f32" WGMMA_TYPES
#endif
#define WGMMA_SHARED_FLAGS(transposes) ", 1, 1"
#define WGMMA_REGISTER_FLAGS(transposes) ", 1, 1"
#endif

#define WGMMA_START(shape)                                                                                   \
    "{ .reg .pred p; setp.ne.b32 p, " WGMMA_IN0##shape                                                       \
        ", 0; wgmma.mma_async.sync.aligned.m64n" WGMMA_TEXT(WGMMA_N##shape) WGMMA_KIND " " WGMMA_SUMS##shape \
        ", "

/* `a` and `b` are descriptors of shared memory. Without `add` the old sums are ignored. `transposes` is a
 * digit, with the meaning of WGMMA_TRANSPOSES. */
#define wgmma_shape_from_shared(shape, transposes, sums, a, b, add)        \
    asm volatile(WGMMA_START(shape) WGMMA_IN2##shape ", " WGMMA_IN1##shape \
                 ", p" WGMMA_SHARED_FLAGS(transposes) "; }"                \
                 : WGMMA_BIND##shape(WGMMA_SUM_CONSTRAINT, sums)           \
                 : "r"((u32)(add)), "l"(b), "l"(a))

/* a[i] is word l % 4 + 4 * (i / 2) of row 16 * w + 8 * (i % 2) + l / 4. It is in use until a wait. */
#define wgmma_shape_from_registers(shape, transposes, sums, a, b, add)                                     \
    asm volatile(WGMMA_START(shape) "{" WGMMA_IN2##shape ", " WGMMA_IN3##shape ", " WGMMA_IN4##shape       \
                 ", " WGMMA_IN5##shape "}, " WGMMA_IN1##shape ", p" WGMMA_REGISTER_FLAGS(transposes) "; }" \
                 : WGMMA_BIND##shape(WGMMA_SUM_CONSTRAINT, sums)                                           \
                 : "r"((u32)(add)), "l"(b), "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]))

/* No instruction: after the last wait, it keeps the compiler from reading the sums any earlier. Before a
 * fence or a wait, it keeps it from computing them any later. */
#define wgmma_shape_hold(shape, sums) \
    asm volatile("" : WGMMA_BIND##shape(WGMMA_SUM_CONSTRAINT, sums)::"memory")

#ifdef WGMMA_N

INLINE void wgmma_from_shared(wgmma_sum *sums, u64 a, u64 b, bool add)
{
    wgmma_shape_from_shared(, WGMMA_TRANSPOSES, sums, a, b, add);
}

INLINE void wgmma_from_registers(wgmma_sum *sums, const u32 *a, u64 b, bool add)
{
    wgmma_shape_from_registers(, WGMMA_TRANSPOSES, sums, a, b, add);
}

INLINE void wgmma_hold(wgmma_sum *sums)
{
    wgmma_shape_hold(, sums);
}

#endif

/* Comes between ordinary uses of registers and a wgmma that uses them. */
INLINE void wgmma_fence(void)
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void wgmma_commit(void)
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits for all but the latest `pending` committed groups. */
#define wgmma_wait(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

/* No instruction: before a fence, it keeps the compiler from computing A's registers any later. */
INLINE void wgmma_hold_fragment(u32 *a)
{
    asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

INLINE void sync_warpgroup(void)
{
    asm volatile("bar.sync %0, 128;" ::"r"(1 + threadIdx.x / 128) : "memory");
}

/* A numbered barrier, from 1 to 15, opens when two warpgroups have come to it: one that waits there, and one
 * that only arrives. sync_warpgroup() uses the number 1 + its warpgroup. */
INLINE void warpgroup_pair_wait(int number)
{
    asm volatile("bar.sync %0, 256;" ::"r"(number) : "memory");
}

INLINE void warpgroup_pair_arrive(int number)
{
    asm volatile("bar.arrive %0, 256;" ::"r"(number) : "memory");
}

/* Moves registers between the block's warpgroups: `count` a thread, a multiple of 8 from 24 to 256. */
#define warpgroup_shrink_registers(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count))
#define warpgroup_grow_registers(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count))
