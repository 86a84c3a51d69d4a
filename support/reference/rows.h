/* The reference of softmax, the norms and their gradients. `args` holds the inputs as they were before the
 * run, and its outputs. There is a report for each output, in the order of the arguments.
 *
 * If checking everything takes more than `budget` multiplications, some whole rows are checked, the first and
 * the last among them, and some columns of dscale and dbias. The tolerance grows with the square root of a
 * sum's length, as rounding errors do that fall at random. */
#pragma once

#include "reference/reference.h"

void ref_softmax_check(const wk_softmax_desc *desc, const wk_softmax_args *args, int64_t budget,
                       ref_report *report);
void ref_softmax_gradient_check(const wk_softmax_gradient_desc *desc, const wk_softmax_gradient_args *args,
                                int64_t budget, ref_report *report);
void ref_norm_check(const wk_norm_desc *desc, const wk_norm_args *args, int64_t budget,
                    ref_report reports[3]);
void ref_norm_gradient_check(const wk_norm_gradient_desc *desc, const wk_norm_gradient_args *args,
                             int64_t budget, ref_report reports[3]);
