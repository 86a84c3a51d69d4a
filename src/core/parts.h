/* A problem as a list of simpler ones on views of its operands. They run in turn, and write disjoint outputs.
 * The interim is the start of the workspace, through which a part can hand its result to a later one. */
#pragma once

#include "core/nest.h"

enum { WK_MAX_LOOPS = WK_MAX_RANK + 1 };

/* It runs once for each index of its loops. */
typedef struct {
    wk_problem problem;
    int64_t offset[WK_OPERANDS]; /* of the first run's views, in elements */
    unsigned in_interim;         /* a bit for each operand that is a view of that instead */
    int loops;
    wk_loop loop[WK_MAX_LOOPS];
} wk_part;

/* Starts zeroed, and ends with free(items). */
typedef struct {
    wk_part *items;
    int count, capacity;
    int64_t interim_bytes;
    bool out_of_memory; /* an addition was lost */
} wk_parts;

/* Adds a copy, with the alignments that its offsets and loops leave. */
void wk_parts_add(wk_parts *parts, const wk_part *part);

/* Makes room for a tensor, and leaves the rest of the workspace aligned. */
void wk_parts_set_interim(wk_parts *parts, const wk_tensor *interim);

/* Keeps `length` elements along an axis of an operand, if the problem has it. */
void wk_part_narrow(wk_part *part, wk_operand operand, int axis, int64_t first, int64_t step, int64_t length);

void wk_part_add_loop(wk_part *part, const wk_loop *loop);
int64_t wk_part_runs(const wk_part *part);

/* Turns the groups of a part that has skews into a loop, so that every family takes it. */
void wk_part_loop_over_groups(wk_part *part);

/* The pointers of run number `run` of one of the parts. */
wk_buffers wk_part_buffers(const wk_parts *parts, const wk_part *part, const wk_buffers *whole, int64_t run);

/* ---- The ways to divide. Each adds parts, or nothing if it does not suit the problem. ---- */

typedef void wk_divider(const wk_problem *problem, wk_parts *parts);

/* A transposed convolution: a forward one for each phase of the output that has taps, and the blanks. */
wk_divider wk_divide_into_phases;

/* Each takes kilobytes of a plan, so more would exhaust the host. */
enum { WK_MOST_PHASES = 1 << 16 };

/* One whose inputs spread to patches that do not overlap: a matrix product, and the blanks. */
wk_divider wk_divide_into_patches;

/* One with few adjacent outputs, on a GPU: its phases with some taps as channels, and an overlap-add. */
wk_divider wk_divide_into_columns;

/* A matrix product: a pointwise convolution whose groups are its batch. */
wk_divider wk_divide_gemm;

/* A weight gradient, for the forward families of a GPU: a matrix product if it is one, or else a convolution.
 */
wk_divider wk_divide_weight_gradient;

/* Max pooling in windows that overlap much, on a GPU: along the width, and then along the rest. */
wk_divider wk_divide_pool_by_axes;

/* A sum without terms: all of y is blank. */
wk_divider wk_divide_without_terms;

/* Whether y has elements though the sums have no terms. No other way to divide is given such a problem. */
bool wk_problem_lacks_terms(const wk_problem *problem);

/* For the dividers: adds the products of x and w over `terms`, for every index of `axes`, which it reorders.
 * The first axis becomes the output channels, so x must not depend on it. */
void wk_parts_add_product(wk_parts *parts, const wk_problem *problem, const wk_loop *terms, wk_loop *axes,
                          int count);

/* For the dividers: makes a problem's operation WK_OP_BLANKS. */
void wk_make_blanks(wk_problem *problem);
