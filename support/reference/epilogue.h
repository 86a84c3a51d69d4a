/* From a sum to an output element, step for step as warpknit.h lays down. */
#pragma once

#include "reference/sum.h"

/* The value for y at `index`, before it is rounded to y's type. */
double ref_epilogue(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index, double sum);

typedef struct {
    double lowest, highest; /* NaN if nothing but NaN can come */
    bool may_be_nan;
} ref_range;

/* The values of y's type that a back end may store at `index`. */
ref_range ref_epilogue_range(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index,
                             ref_sum sum);
