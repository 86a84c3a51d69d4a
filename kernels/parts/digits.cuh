/* Numbers that count through several axes. */
#pragma once

#include "parts/indices.cuh"

/* Takes the fastest of the digits that remain in a number. */
INLINE int take_digit(int *number, divisor base)
{
    const int digit = modulo(*number, base);
    *number = quotient(*number, base);
    return digit;
}
