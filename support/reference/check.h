/* What the references of the operations on plain tensors share: reading by index, choosing a sample, and
 * holding an element of a result against the value that it should have. */
#pragma once

#include "reference/reference.h"

typedef struct {
    double value;     /* exact, before it is rounded to the result's type */
    double tolerance; /* what working in f32 may add to it or take from it; the rounding is not counted */
} ref_value;

/* The unit roundoff of f32. */
#define REF_EPSILON 0x1p-24

int64_t ref_count(const wk_tensor *tensor);

/* The index of the element that comes `number`th, when the last axis counts fastest. */
void ref_unravel(int64_t number, int rank, const int64_t *shape, int64_t *index);

/* Where an element lies, in elements. An index of `rank` entries reaches a tensor that broadcasts to that
 * many axes, as in NumPy. */
int64_t ref_broadcast_offset(const wk_tensor *tensor, int rank, const int64_t *index);
double ref_at(const wk_tensor *tensor, const void *data, int rank, const int64_t *index);

/* The report of a result of which nothing is checked yet. NULL is an absent result, and has no elements. */
ref_report ref_report_start(const wk_tensor *tensor);

/* Checks one element. It passes if it is a rounding of a value within the tolerance; NaN and infinity must be
 * met exactly. A tolerance that is infinite lets anything pass. */
void ref_expect(ref_report *report, const wk_tensor *tensor, const void *data, const int64_t *index,
                ref_value expected);

/* Checks a sample of a result whose elements each take `cost` of the budget, one by one. */
typedef ref_value ref_element(const void *context, const int64_t *index);
ref_report ref_check_elements(const wk_tensor *tensor, const void *data, ref_element *element,
                              const void *context, int64_t cost, int64_t budget);
