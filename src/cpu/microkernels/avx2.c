/* The portable microkernels, compiled again for x86-64 processors with AVX2 and FMA. */
#include "cpu/microkernels/microkernels.h"

#ifdef __x86_64__

/* The system's headers come first, so that the target applies to our functions alone. */
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define INSTRUCTION "vfmadd231ps"
#include "cpu/microkernels/portable.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const wk_microkernels *wk_microkernels_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &microkernels : NULL;
}

#else

const wk_microkernels *wk_microkernels_avx2(void)
{
    return NULL;
}

#endif
