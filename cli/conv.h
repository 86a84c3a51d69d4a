/* warpknit conv. Its flags are in conv_flags.c; conv.c finds the layers to run, conv_layer.c makes a
 * descriptor of each, and conv_job.c runs it, through conv_spread.c if there are --devices. */
#pragma once

#include "sum.h"

/* The sizes of a layer, which are the columns of a shape table. Spatial ones come as depth, height, width. */
enum {
    SIZE_N,
    SIZE_C,
    SIZE_K,
    SIZE_GROUPS,
    SIZE_IMAGE,
    SIZE_FILTER = SIZE_IMAGE + WK_MAX_SPATIAL,
    SIZES_WITH_FLAGS = SIZE_FILTER + WK_MAX_SPATIAL,
    /* Each of these has a fourth column, for the axes that lack their own. */
    SIZE_STRIDE = SIZES_WITH_FLAGS,
    SIZE_PAD = SIZE_STRIDE + WK_MAX_SPATIAL + 1,
    SIZE_DILATION = SIZE_PAD + WK_MAX_SPATIAL + 1,
    SIZE_OCCURRENCES = SIZE_DILATION + WK_MAX_SPATIAL + 1,
    SIZE_COUNT
};
enum { DEPTH, HEIGHT, WIDTH, EVERY_AXIS };

extern const table_column conv_columns[SIZE_COUNT];

typedef struct {
    sum_flags sum;
    flag_value size[SIZES_WITH_FLAGS];
    flag_value pass, transposed, output_padding, stride, dilation, pad, mode;
    flag_value layout, benchmark, pack_filter, devices, chunk;
} conv_flags;

/* 0 for the forward pass. */
static inline wk_gradient conv_gradient(const conv_flags *flags)
{
    return (wk_gradient)flags->pass.integer;
}

/* Points into itself, so it is never copied. */
typedef struct {
    sum_problem sum;   /* of the pass */
    wk_tensor x, w, y; /* of the forward pass */
    wk_conv_desc desc;
    wk_conv_gradient_desc gradient;
} conv_layer;

exit_status conv_run(const void *given);

/* The DEPTH, HEIGHT or WIDTH of an image or a filter; 1 along an axis that it lacks. */
int64_t conv_extent(const wk_tensor *tensor, int axis);

/* Takes each size from the files, or else a flag, or else the table's row (which may be NULL), or else the
 * default. layer->sum has been started. */
exit_status conv_layer_describe(conv_layer *layer, const conv_flags *flags, const sum_request *r,
                                const table_row *row);

/* Makes `part` the same layer with another batch. It shares all else with `layer`. */
void conv_layer_resize(conv_layer *part, const conv_layer *layer, int64_t batch);

/* As sum_job_run, but through a pipeline on the session's devices. */
exit_status conv_spread_run(const job *j, const conv_flags *flags, const sum_request *r, const int64_t *sizes,
                            int count);

exit_status conv_layer_run(const conv_layer *layer, const conv_flags *flags, const sum_request *r,
                           session *s);
