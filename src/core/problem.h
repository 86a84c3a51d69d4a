/* A problem is a descriptor after checking, in one canonical form. Families see nothing else. */
#pragma once

#include "warpknit.h"

typedef enum { WK_OP_CONV_FORWARD = 1 } wk_op;

/* Slots, both in a problem's tensors and in the pointers of a run. */
typedef enum {
    WK_X,
    WK_W,
    WK_BIAS,
    WK_ADDEND,
    WK_SCALE,
    WK_OUT_SCALE,
    WK_W_ZERO_POINT,
    WK_Y,
    WK_OPERANDS
} wk_operand;

/* A convolution's tensors always have these five axes; a 2D problem has a depth of 1. */
enum { WK_AXIS_BATCH, WK_AXIS_CHANNEL, WK_AXIS_DEPTH, WK_AXIS_HEIGHT, WK_AXIS_WIDTH, WK_CONV_RANK };

/* No kernel gains from more, so a problem promises no more. */
enum { WK_USEFUL_ALIGNMENT = 16 };

/* Values without effect are normalised: pad_after is only what some output reads, and with one output the
 * stride is 1. So take `out` from here rather than working it out again. */
typedef struct {
    int64_t in, filter, out;
    int64_t stride, dilation, pad_before, pad_after;
} wk_conv_axis;

typedef struct {
    int64_t n, c, k, groups; /* c and k are totals over the groups */
    wk_conv_axis depth, height, width;
    bool mirrored; /* true convolution */
} wk_conv_geometry;

enum { WK_EXPRESSION_BYTES = 512 };

/* Built from zeroed bytes, so that problems can be compared and hashed as bytes. An absent operand stays
 * zero (dtype 0); the addend is present exactly when beta is not 0. An axis of length 1 has stride 0.
 * Operands with a value for each output channel have shape (K), and stride 0 if one value serves them all. */
typedef struct {
    wk_op op;
    wk_tensor operand[WK_OPERANDS];
    wk_conv_geometry conv;
    float alpha, beta, parameter[2];
    wk_activation activation;
    int32_t x_zero_point, out_zero_point;
    char expression[WK_EXPRESSION_BYTES]; /* "" for none */
    wk_math math;                         /* WK_MATH_DEFAULT unless it can matter */

    /* From the plan's options. They decide what may run, so they belong to the problem. */
    wk_tensor_cores tensor_cores; /* never unset; auto where `require` does not bind */
    bool batch_invariant;
    int32_t compute_capability; /* that kernels are written for: the device's, or an older one */

    bool filter_is_packed; /* operand[WK_W] still describes the filter before packing */
    bool addend_defaults_to_y;
    bool is_empty; /* an empty batch: planned as a batch of 1, and never run */
} wk_problem;

/* The pointers of one run. Only the output is written. */
typedef struct {
    void *operand[WK_OPERANDS];
    void *workspace;
} wk_buffers;

const char *wk_operand_name(wk_operand operand);
const char *wk_tensor_cores_name(wk_tensor_cores rule);

static inline bool wk_problem_has(const wk_problem *problem, wk_operand operand)
{
    return problem->operand[operand].dtype != 0;
}

static inline bool wk_problem_has_zero_points(const wk_problem *problem)
{
    return problem->x_zero_point != 0 || wk_problem_has(problem, WK_W_ZERO_POINT);
}

/* The filter, channels-last without gaps. */
wk_tensor wk_plain_filter(const wk_problem *problem);

/* How a run's w lies in memory: as the caller has it or, if it is packed, plain. */
wk_tensor wk_filter_as_given(const wk_problem *problem);

/* Products in the sum for one output element. */
int64_t wk_problem_terms(const wk_problem *problem);

/* Whether integer sums go to y without passing through f32. */
bool wk_problem_stores_exact_sums(const wk_problem *problem);

/* One line that holds everything a kernel's speed depends on. It keys the tuning records, so a problem's
 * text must never change: a new feature adds a word, and only when it is in use. */
enum { WK_PROBLEM_TEXT_BYTES = 1536 };
void wk_problem_text(const wk_problem *problem, const wk_device_info *device,
                     char text[WK_PROBLEM_TEXT_BYTES]);
