/* Whether two strided layouts share a byte, once the distance between them is known. */
#pragma once

#include "warpknit.h"

/* An index from 0 to `last` that adds `stride` bytes each time. */
typedef struct {
    int64_t stride, last;
} wk_step;

/* The bytes of a tensor: runs of adjacent ones, repeated along some axes. */
typedef struct {
    int64_t run, span; /* the span is from the first byte to the end of the last; 0 if there are none */
    int count;
    wk_step steps[WK_MAX_RANK];
} wk_footprint;

/* The tensor has been checked. An s4 element owns its whole byte. */
wk_footprint wk_footprint_of(const wk_tensor *tensor);

static inline wk_footprint wk_solid_footprint(int64_t bytes)
{
    return (wk_footprint){.run = bytes, .span = bytes};
}

typedef struct {
    wk_step step;
    int64_t reach, divisor; /* of the sum of this step and all that have smaller strides */
} wk_overlap_level;

/* Count a's bytes from its first and b's back from its last. Then two of them coincide just if the counts add
 * up to the distance from a's first byte to b's last. So the steps of both are terms of one sum. */
typedef struct {
    int64_t b_last, reach; /* no greater distance than `reach` can be such a sum */
    int64_t slack;         /* the sum takes any value up to this before the levels add to it */
    int count;
    wk_overlap_level *levels; /* the smallest stride first */
} wk_overlap;

/* Neither is empty. `levels` has room for the steps of both, and lives as long as the result. */
wk_overlap wk_overlap_prepare(const wk_footprint *a, const wk_footprint *b, wk_overlap_level *levels);

/* The search is bounded. Only views whose strides are unrelated, as no two of one array are, exhaust it. */
typedef enum { WK_APART, WK_OVERLAPPING, WK_UNDECIDED } wk_verdict;

wk_verdict wk_overlap_search(const wk_overlap *overlap, int64_t distance);

static inline wk_verdict wk_overlap_judge(const wk_overlap *overlap, const void *a, const void *b)
{
    const uintptr_t distance = (uintptr_t)b + (uintptr_t)overlap->b_last - (uintptr_t)a;
    return distance > (uintptr_t)overlap->reach ? WK_APART : wk_overlap_search(overlap, (int64_t)distance);
}
