/* The reference that every back end is held against: plain loops in double, on host memory. It shares no
 * code or index arithmetic with the library.
 *
 * The descriptor must be one that the library accepts. Whatever filter_is_packed says, args->w is the filter
 * before packing. Padding is multiplied like any other zero, so under an infinite or NaN weight it gives NaN.
 */
#pragma once

#include "reference/elements.h"

#include "warpknit.h"

/* Why the reference cannot compute this convolution, or NULL if it can. The functions below fail if there is
 * such a reason, or if memory runs out. */
const char *ref_obstacle(const wk_conv_desc *desc);

/* Computes all of args->y, or returns false. */
bool ref_conv(const wk_conv_desc *desc, const wk_conv_args *args);

/* What ref_conv would store at `index`, which is in logical order, such as (n, k, p, q), or NaN after a
 * failure. Writes nothing. */
double ref_conv_element(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index);

typedef struct {
    int64_t elements; /* in y */
    int64_t checked;  /* all of them, or the size of the sample */
    int64_t wrong;    /* among those checked */
    int64_t
        saturated; /* among those checked: integer and fp8 outputs whose value lay beyond the type's range */

    /* The first wrong element that was checked, in logical order. Zeros if none is wrong. */
    int64_t index[WK_MAX_RANK];
    double got, expected;
    double lowest, highest; /* the values that would have passed */
} ref_report;

#define REF_CHECK_ALL INT64_MAX

/* Compares `result`, which is laid out as y, with the reference. `args` holds the operands as they were
 * before the run: args->y is never written, and is read only where it is the addend.
 *
 * Integer inputs must give exactly the reference's value. Floating-point inputs must give a value that some
 * order of summing in f32 could give, NaN for NaN and infinity for infinity; small whole numbers sum exactly
 * in every order, so they get no tolerance. The bound widens for tf32 if desc->math permits it, for the
 * Tensor Cores' short fp8 sums, and for the error in f32 of an activation that has erf or an exponential.
 * A spare s4 nibble that is not zero is wrong, at channel K.
 *
 * If checking everything takes more than `budget` multiplications, a sample is checked, the same on every
 * call: the first and the last element, the corners and edges of the first and last image with their first
 * and last channels, and elements drawn at random. Returns false after a failure. */
bool ref_conv_check(const wk_conv_desc *desc, const wk_conv_args *args, const void *result, int64_t budget,
                    ref_report *report);

/* The same for a gradient, where a multiplication costs more of the budget, as in a transposed convolution.
 */
bool ref_conv_gradient_check(const wk_conv_gradient_desc *desc, const wk_conv_gradient_args *args,
                             const void *result, int64_t budget, ref_report *report);

/* The same for a matrix product. The sample of a large batch has its first matrix, its last and some between.
 */
bool ref_gemm_check(const wk_gemm_desc *desc, const wk_gemm_args *args, const void *result, int64_t budget,
                    ref_report *report);
