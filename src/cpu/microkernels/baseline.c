/* The portable microkernels, for every processor that the build targets: SSE2 on x86-64, NEON on aarch64. */
#define VECTOR_BYTES 16
#ifdef __aarch64__
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif
#define INSTRUCTION "portable f32 multiply-add"
#include "cpu/microkernels/portable.h"

const wk_microkernels *wk_microkernels_baseline(void)
{
    return &microkernels;
}
