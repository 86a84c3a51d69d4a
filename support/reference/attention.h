/* The reference for attention and its gradient. */
#pragma once

#include "reference/reference.h"

/* Holds the outputs that `args` points to against the reference, and reports on y and log_sum_exp.
 *
 * An element passes if arithmetic in f32, in any order, could give it, with the softmax rounded to the
 * operands' type before it multiplies. NaN or infinity in a query and a key that it does not see may give NaN
 * or be ignored. If everything takes more than `budget` multiplications, whole rows are sampled, the first
 * and the last among them. Returns false if memory runs out. */
bool ref_attention_check(const wk_attention_desc *desc, const wk_attention_args *args, int64_t budget,
                         ref_report reports[2]);

/* Likewise for dquery, dkey and dvalue. It takes y and log_sum_exp as they are given, and allows the scores'
 * gradient to be rounded to the operands' type too. */
bool ref_attention_gradient_check(const wk_attention_gradient_desc *desc,
                                  const wk_attention_gradient_args *args, int64_t budget,
                                  ref_report reports[3]);
