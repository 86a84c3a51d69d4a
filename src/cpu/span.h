/* A range of indices. */
#pragma once

#include "core/arithmetic.h"

typedef struct {
    int64_t first, count;
} wk_span;

/* The first `count` of a span, or all of a shorter one. */
static inline wk_span wk_span_head(wk_span whole, int64_t count)
{
    return (wk_span){whole.first, wk_min(whole.count, count)};
}

static inline wk_span wk_span_after(wk_span whole, int64_t count)
{
    return (wk_span){whole.first + count, whole.count - count};
}
