/* Single elements of any type, as doubles, which hold every value of every type but s64 exactly. Written
 * apart from the library's conversions, so that each checks the other. An index counts elements, so it
 * reaches the nibbles of s4. */
#pragma once

#include "warpknit.h"

bool ref_is_integer(wk_dtype dtype);
bool ref_is_fp8(wk_dtype dtype);

/* The ends of a type's finite range. */
double ref_lowest(wk_dtype dtype);
double ref_highest(wk_dtype dtype);

/* The type's nearest value, with ties to even. Integers and fp8 saturate, and NaN becomes 0 in an integer;
 * the other types overflow to infinity. */
double ref_round(wk_dtype dtype, double value);

double ref_load(wk_dtype dtype, const void *data, int64_t index);

/* Rounds as ref_round does. For s4 it keeps the byte's other nibble. */
void ref_store(wk_dtype dtype, void *data, int64_t index, double value);
