/* The references of reductions, pooling and the histogram. `args` holds a run's inputs and results on the
 * host, and the descriptor is one that the library accepts. There is a report for each result, present or
 * not. */
#pragma once

#include "reference/reference.h"

/* Extremes and indices must be exact, as must sums of small whole numbers. If checking everything would read
 * more than `budget` terms, a sample of the outputs is checked. */
void ref_reduce_check(const wk_reduce_desc *desc, const wk_reduce_args *args, int64_t budget,
                      ref_report found[2]);
void ref_pool_check(const wk_pool_desc *desc, const wk_pool_args *args, int64_t budget, ref_report found[2]);

/* Every count must be exact. False if memory runs out. */
bool ref_histogram_check(const wk_histogram_desc *desc, const wk_histogram_args *args, ref_report *found);
