/* Loops over the axes of several operands, as a kernel's argument. The host includes this file too. */
#pragma once

#include "parts/divisor.h"

/* Operands are numbered as the host's wk_operand, in which the outputs start at NEST_Y. */
enum { NEST_LOOPS = 8, NEST_Y = 7, NEST_OPERANDS = 10 };

/* The fastest loop comes first. Those that the nest lacks have length 1 and stride 0. */
typedef struct {
    long long steps;
    divisor by[NEST_LOOPS]; /* the lengths again, where they are below 2^31 */
    long long length[NEST_LOOPS];
    long long stride[NEST_OPERANDS][NEST_LOOPS]; /* in elements */
} nest_args;
