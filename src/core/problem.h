/* A problem is a descriptor after checking, in one canonical form. Families see nothing else. */
#pragma once

#include "warpknit.h"

/* What is computed. Several entry points may lead to one operation, and a plan may be made of others. */
typedef enum {
    WK_OP_CONV_FORWARD = 1,
    /* Also a data gradient. Input i and tap t add to output i * stride + t * dilation - pad_before. w is
     * viewed as a forward filter is, (k, c / groups, taps...). */
    WK_OP_CONV_TRANSPOSED,
    /* The epilogue of a zero sum, for the outputs of a transposed convolution that no tap reaches, and for
     * those from `in` on along an axis. x and w give types and are not read. */
    WK_OP_BLANKS,
    /* A transposed convolution whose sums over the input channels are made already, and are x. w is not read:
     * its strides lead from a pixel of x to the sum of each output channel and tap. Only the taps along the
     * width may overlap, and none is dilated. */
    WK_OP_OVERLAP_ADD,
    /* In the geometry of the forward pass. The slot of w holds dy, and that of y holds dw. */
    WK_OP_WEIGHT_GRADIENT,
    /* x's sum over all but its channels. y has shape (1, k, 1, 1, 1). */
    WK_OP_CHANNEL_SUMS,
    /* x, w, y and the addend are a, b, y and the addend, all with y's rank and batch. No geometry. */
    WK_OP_GEMM,

    /* The rest are no sums of products. core/operations.h says how each uses a problem. */
    WK_OP_MAP,
    WK_OP_REDUCE,
    WK_OP_HISTOGRAM,
    WK_OP_POOL,
    WK_OP_SOFTMAX,
    WK_OP_SOFTMAX_GRADIENT,
    WK_OP_NORM,
    WK_OP_NORM_GRADIENT,
    WK_OP_ATTENTION,
    WK_OP_ATTENTION_GRADIENT,
} wk_op;

static inline bool wk_is_sum_of_products(wk_op op)
{
    return op <= WK_OP_GEMM;
}

/* Whether an operation only finishes the outputs that another part of the plan leaves to it. */
static inline bool wk_only_finishes(wk_op op)
{
    return op == WK_OP_BLANKS || op == WK_OP_OVERLAP_ADD;
}

/* Slots, both in a problem's tensors and in the pointers of a run. Those from WK_Y on are the outputs. */
typedef enum {
    WK_X,
    WK_W,
    WK_BIAS,
    WK_ADDEND,
    WK_SCALE,
    WK_OUT_SCALE,
    WK_W_ZERO_POINT,
    WK_Y,
    WK_SECOND_OUTPUT,
    WK_THIRD_OUTPUT,
    WK_OPERANDS
} wk_operand;

/* An entry point, in the words of warpknit.h, for messages. */
typedef struct {
    const char *name; /* such as "conv", of wk_conv_plan and wk_conv_run */
    const char *operand[WK_OPERANDS];
    unsigned may_be_y; /* a bit for each input that may be the first output itself */
} wk_signature;

/* The names in a sum of products with an epilogue. The first three are string literals. */
#define WK_SUM_OPERANDS(x, w, y)                                           \
    {                                                                      \
        x, w, "bias", "addend", "scale", "out_scale", (w "_zero_point"), y \
    }

#define WK_SUM_SIGNATURE(name, x, w, y)                 \
    {                                                   \
        name, WK_SUM_OPERANDS(x, w, y), 1U << WK_ADDEND \
    }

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

static inline wk_conv_axis wk_pointwise_axis(int64_t length)
{
    return (wk_conv_axis){.in = length, .filter = 1, .out = length, .stride = 1, .dilation = 1};
}

/* The geometry of n rows of c terms and k columns, with nothing along the spatial axes. */
wk_conv_geometry wk_pointwise_geometry(int64_t n, int64_t c, int64_t k);

enum { WK_EXPRESSION_BYTES = 512 };

/* Built from zeroed bytes, so that problems can be compared and hashed as bytes. An absent operand stays
 * zero (dtype 0); the addend is present exactly when beta is not 0. An axis of length 1 has stride 0.
 * Operands with a value for each output channel have shape (K), and stride 0 if one value serves them all. */
typedef struct {
    wk_op op;
    const wk_signature *signature;
    wk_tensor operand[WK_OPERANDS];
    wk_conv_geometry conv;
    /* Usually a group's channels follow those of the group before. Otherwise each group of an operand lies
     * this many elements further than that would put it, and its alignment holds for every group. The shapes
     * still count the channels of all groups. Only a family that says so is given such a problem. */
    int64_t group_skew[WK_OPERANDS];
    float alpha, beta, parameter[2];
    wk_activation activation;
    int32_t x_zero_point, out_zero_point;
    char expression[WK_EXPRESSION_BYTES]; /* "" for none */
    wk_math math;                         /* WK_MATH_DEFAULT unless it can matter */

    /* Of the operations that are no sums of products. */
    union {
        wk_map_op map;
        struct {
            wk_reduce_op op;
            int32_t correction;
            bool last_of_ties;
        } reduce;
        struct {
            wk_pool_kind kind;
            int64_t counted_before[WK_MAX_SPATIAL], counted_after[WK_MAX_SPATIAL]; /* padding in a divisor */
        } pool;
        struct {
            unsigned axes; /* a bit for each axis that a row spans */
            bool logarithm, centres;
            float epsilon;
        } rows;
        struct {
            bool causal;
        } attention;
    };

    /* From the plan's options. They decide what may run, so they belong to the problem. */
    wk_tensor_cores tensor_cores; /* never unset; auto where `require` does not bind */
    bool batch_invariant;
    int32_t compute_capability; /* that kernels are written for: the device's, or an older one */

    bool is_gradient; /* to its caller; that of a transposed layer's data is a forward convolution here */
    bool filter_is_packed; /* operand[WK_W] still describes the filter before packing */
    bool addend_defaults_to_y;
    bool is_empty; /* it has no output elements: planned with axes of 1 in place of 0, and never run */
} wk_problem;

/* The pointers of one run. Only the outputs are written. */
typedef struct {
    void *operand[WK_OPERANDS];
    void *workspace;
} wk_buffers;

const char *wk_tensor_cores_name(wk_tensor_cores rule);

static inline bool wk_problem_has(const wk_problem *problem, wk_operand operand)
{
    return problem->operand[operand].dtype != 0;
}

static inline bool wk_problem_has_zero_points(const wk_problem *problem)
{
    return problem->x_zero_point != 0 || wk_problem_has(problem, WK_W_ZERO_POINT);
}

static inline bool wk_sums_over_batch(wk_op op)
{
    return op == WK_OP_WEIGHT_GRADIENT || op == WK_OP_CHANNEL_SUMS;
}

bool wk_problem_has_group_skews(const wk_problem *problem);

/* Likewise, in an operand other than x and w. */
bool wk_epilogue_has_group_skews(const wk_problem *problem);

/* Or none has. It is so in a data gradient. */
static inline bool wk_only_filter_has_group_skew(const wk_problem *problem)
{
    return problem->group_skew[WK_X] == 0 && !wk_epilogue_has_group_skews(problem);
}

/* The axis of an operand that runs through the channels of all groups. */
static inline int wk_grouped_axis(wk_operand operand)
{
    return operand == WK_X || operand == WK_Y || operand == WK_ADDEND ? WK_AXIS_CHANNEL : 0;
}

/* From one group of an operand to the next, in elements. */
int64_t wk_group_stride(const wk_problem *problem, wk_operand operand);

/* Sets that, once the operand's strides are those within a group. It leaves no skew where none is needed. */
void wk_set_group_stride(wk_problem *problem, wk_operand operand, int64_t stride);

/* An operand's elements as a plain tensor: with skews, its groups are one more axis, the last. */
wk_tensor wk_operand_elements(const wk_problem *problem, wk_operand operand);

/* From an axis's first tap to its last, both included. */
static inline int64_t wk_axis_reach(const wk_conv_axis *axis)
{
    return (axis->filter - 1) * axis->dilation + 1;
}

static inline bool wk_axis_is_pointwise(const wk_conv_axis *axis)
{
    return axis->filter == 1 && axis->stride == 1 && axis->pad_before == 0 && axis->out == axis->in;
}

/* From one pixel to the next through all images, or -1 if they are not evenly spaced. */
int64_t wk_pixel_stride(const wk_tensor *tensor);

/* Values that have no effect must not make two problems of one, or rule out a kernel. Sets pad_after. */
void wk_normalise_axis(wk_conv_axis *axis);

/* WK_AXIS_DEPTH, WK_AXIS_HEIGHT or WK_AXIS_WIDTH of a geometry, const or not. */
#define WK_CONV_AXIS(conv, axis) \
    ((axis) == WK_AXIS_DEPTH ? &(conv)->depth : (axis) == WK_AXIS_HEIGHT ? &(conv)->height : &(conv)->width)

/* About how many of an image's pixels the filter touches. */
static inline double wk_pixels_read(const wk_conv_geometry *conv)
{
    double pixels = 1;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, axis);
        pixels *= (double)(along->in < along->out * along->filter ? along->in : along->out * along->filter);
    }
    return pixels;
}

/* A tensor like `tensor`, channels-last without gaps, with this type and its channels rounded up to a
 * multiple. */
wk_tensor wk_channels_last_like(const wk_tensor *tensor, wk_dtype dtype, int64_t multiple);

/* Likewise, or else channels-first with the channels as they are. */
wk_tensor wk_gapless_like(const wk_tensor *tensor, wk_dtype dtype, bool channels_last, int64_t multiple);

/* dw as the output of a convolution: the filter's axes and its input channels are the pixels. */
wk_problem wk_gradient_by_taps(const wk_problem *problem);

/* The filter, channels-last without gaps. */
wk_tensor wk_plain_filter(const wk_problem *problem);

/* How a run's w lies in memory: as the caller has it or, if it is packed, plain. */
wk_tensor wk_filter_as_given(const wk_problem *problem);

/* Products in the sum for one output element of a forward convolution. */
int64_t wk_problem_terms(const wk_problem *problem);

/* Makes y take the sums as they are. It is left to the caller to lay y out for that type. */
void wk_drop_epilogue(wk_problem *problem);

/* Whether integer sums go to y without passing through f32. */
bool wk_problem_stores_exact_sums(const wk_problem *problem);
