/* The portable microkernels, for every processor that the build targets. */
#define VECTOR_BYTES 16
#include "cpu/microkernels/portable_multiply.h"
#include "cpu/microkernels/portable_rows.h"

const wk_microkernels *wk_microkernels_baseline(void)
{
    static const wk_microkernels set = {
        "portable f32 multiply-add", multiply_reals, multiply_integers, widen, narrow, finish};
    return &set;
}
