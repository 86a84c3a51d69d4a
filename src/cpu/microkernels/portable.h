/* A set of microkernels, from one source for all instruction sets. The file that includes this defines
 * VECTOR_BYTES, VECTOR_REGISTERS and INSTRUCTION. */
#pragma once

#include "cpu/microkernels/portable_functions.h"
#include "cpu/microkernels/portable_multiply.h"
#include "cpu/microkernels/portable_pack.h"
#include "cpu/microkernels/portable_rows.h"

static const wk_microkernels microkernels = {
    .instruction = INSTRUCTION,
    .lanes = LANES,
    .multiply = multiply,
    .multiply_depthwise = multiply_depthwise,
    .add_integers = add_integers,
    .pack = pack,
    .widen = widen,
    .narrow = narrow,
    .finish = finish,
    .activate = activate,
    .exponentiate = exponentiate,
    .largest = largest,
    .sum = sum_values,
    .sum_products = sum_products,
};
