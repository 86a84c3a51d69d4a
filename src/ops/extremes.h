/* The types of minima, maxima and their indices, in reductions and in pooling. `name` is the entry point's.
 */
#pragma once

#include "warpknit.h"

wk_status wk_check_comparable(const char *name, const wk_tensor *x, bool may_be_bool);

/* Whether y can hold what is made of the elements of x. */
wk_status wk_check_output_of(const char *name, const wk_tensor *x, const wk_tensor *y);

/* Whether it can hold indices below `count`. `subject` is as "pool: indices". */
wk_status wk_check_indices(const char *subject, const wk_tensor *indices, int64_t count);
