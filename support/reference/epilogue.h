/* From a sum to an output element, step for step as warpknit.h lays down. */
#pragma once

#include "warpknit.h"

/* The value for y at `index`, before it is rounded to y's type. */
double ref_epilogue(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index, double sum);
