/* Stands in for src/cpu/microkernels/avx512.c: the same source with the same tile shapes, which the compiler
 * cuts into the vectors that every processor has. */
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define INSTRUCTION "portable f32 multiply-add"
#include "cpu/microkernels/portable.h"

const wk_microkernels *wk_microkernels_avx512(void)
{
    return &microkernels;
}
