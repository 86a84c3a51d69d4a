/* Small sums on sizes. */
#pragma once

#include <stdint.h>

static inline int64_t wk_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t wk_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t wk_divide_up(int64_t value, int64_t by)
{
    return (value + by - 1) / by;
}

static inline int64_t wk_round_up(int64_t value, int64_t multiple)
{
    return wk_divide_up(value, multiple) * multiple;
}

static inline int64_t wk_common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

#define WK_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
