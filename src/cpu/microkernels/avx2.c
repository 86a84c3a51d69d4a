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
#include "cpu/microkernels/portable_multiply.h"
#include "cpu/microkernels/portable_rows.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const wk_microkernels *wk_microkernels_avx2(void)
{
    static const wk_microkernels set = {"vfmadd231ps", multiply_reals, multiply_integers,
                                        widen,         narrow,         finish};
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &set : NULL;
}

#else

const wk_microkernels *wk_microkernels_avx2(void)
{
    return NULL;
}

#endif
