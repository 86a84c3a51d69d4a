/* Division by a number that the host knows, as a multiplication and a shift. */
#pragma once

/* Exact for dividends from 0 to 2^31 - 1. */
typedef struct {
    int value;
    unsigned multiplier, shift;
} divisor;
