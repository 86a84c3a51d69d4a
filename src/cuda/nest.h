/* The host's half of kernels/parts/nest.h. */
#pragma once

#include "core/arithmetic.h"
#include "core/nest.h"
#include "cuda/divisor.h"
#include "parts/nest.h"

_Static_assert(NEST_LOOPS == WK_MAX_RANK && (int)NEST_Y == WK_Y && (int)NEST_OPERANDS == WK_OPERANDS,
               "kernels number the operands as a problem does");

/* A step takes `run` elements of the fastest loop; the last of each line may reach past its end. */
static inline nest_args wk_nest_args(const wk_nest *nest, int64_t run)
{
    nest_args args = {.steps = 1};
    for (int index = 0; index < NEST_LOOPS; index++) {
        const wk_loop loop = index < nest->count ? nest->loop[index] : (wk_loop){.length = 1};
        const int64_t step = index == 0 ? run : 1;
        args.length[index] = wk_divide_up(loop.length, step);
        args.by[index] = wk_divisor(wk_max(wk_min(args.length[index], INT32_MAX), 1));
        args.steps *= args.length[index];
        for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
            args.stride[operand][index] = loop.stride[operand] * step;
    }
    return args;
}

/* Whether a kernel needs 64 bits for the steps. This leaves room for threads that run on past the end. */
static inline bool wk_nest_is_long(const nest_args *args)
{
    return args->steps > INT32_MAX - (1 << 24);
}
