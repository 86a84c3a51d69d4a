/* The portable microkernels, compiled again for x86-64 processors with AVX-512. */
#include "cpu/microkernels/microkernels.h"

#ifdef __x86_64__

/* The system's headers come first, so that the target applies to our functions alone. */
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma")
#endif

#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define INSTRUCTION "vfmadd231ps (zmm)"
#include "cpu/microkernels/portable.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const wk_microkernels *wk_microkernels_avx512(void)
{
    const bool runs = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return runs ? &microkernels : NULL;
}

#else

const wk_microkernels *wk_microkernels_avx512(void)
{
    return NULL;
}

#endif
