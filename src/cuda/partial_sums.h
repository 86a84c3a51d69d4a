/* Split-K through the workspace, for any family: its kernel calls store_partial_sums(), and
 * kernels/add_partial_sums.cu follows it. */
#pragma once

#include "add_partial_sums.h"
#include "core/arithmetic.h"
#include "core/problem.h"
#include "cuda/kernel.h"

/* With one split too if y is s4 and two groups share a byte of it, which two blocks cannot both write. */
bool wk_needs_partial_sums(const wk_problem *problem, int splits);

/* The workspace, or -1 if y is too large for it: it must have under 2^32 elements. */
int64_t wk_partial_sums_bytes(const wk_problem *problem, int splits);

/* The size of the fewest equal parts that are at most `most` long. */
static inline int64_t wk_even_part(int64_t length, int64_t most)
{
    return wk_divide_up(length, wk_divide_up(length, wk_max(most, 1)));
}

/* dw as the adder's output, if the partial sums have a row for each tap and channel of a group, with the
 * filters of all groups in it. */
wk_problem wk_gradient_as_rows(const wk_problem *problem);

/* The most workspace that a weight gradient may have: twice its tensors, or 64 MB. */
int64_t wk_gradient_workspace_bound(const wk_problem *problem);

/* For writing the partial sums and for the second kernel. */
double wk_partial_sums_microseconds(const wk_problem *problem, const wk_device *device, int splits);

/* The same for so many bytes of them, where another operation may be priced as a weight gradient. */
double wk_adding_microseconds(const wk_device *device, int64_t bytes, bool is_like_gradient);

/* How often the second kernel waits for its loads, which that time leaves out. */
int wk_partial_sums_rounds(const wk_problem *problem, int splits);

wk_kernel_spec wk_partial_sums_spec(const wk_problem *problem);

typedef struct {
    add_partial_sums_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} wk_partial_sums;

wk_status wk_partial_sums_prepare(const wk_problem *problem, wk_device *device, int splits, bool overlap,
                                  wk_partial_sums *prepared);

/* For a problem with one group whose rows of partial sums have `columns`, an even number, and so end in gaps.
 */
static inline void wk_partial_sums_widen_rows(wk_partial_sums *prepared, int64_t columns)
{
    prepared->args.conv.filters = (int)columns;
}

/* The partial sums start at buffers->workspace. */
wk_status wk_partial_sums_add(const wk_partial_sums *prepared, const wk_buffers *buffers, wk_stream stream);
