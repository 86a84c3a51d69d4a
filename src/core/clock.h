/* The host's steady clock. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t wk_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline double wk_milliseconds_since(int64_t nanoseconds)
{
    return (double)(wk_nanoseconds() - nanoseconds) / 1e6;
}
