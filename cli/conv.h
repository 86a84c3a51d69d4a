/* warpknit conv. Its flags are in conv_flags.c; conv.c finds the layers to run, conv_layer.c and
 * conv_epilogue.c make a descriptor of each, and conv_job.c runs it. */
#pragma once

#include "session.h"
#include "tensor_file.h"

#include "files/table.h"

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
    common_flags common;
    flag_value size[SIZES_WITH_FLAGS];
    flag_value stride, dilation, pad, mode, filter_dtype;
    flag_value input_zero_point, filter_zero_point;
    flag_value alpha, beta, scale, activation, expression, output_scale, output_zero_point;
    flag_value input, filter, bias, addend, output, layout, save_workspace;
    flag_value shapes, benchmark, pack_filter;
} conv_flags;

typedef struct {
    tensor_file input, filter, bias, addend;
    tensor_file scale, output_scale, input_zero_point, filter_zero_point, output_zero_point; /* or numbers */
} conv_files;

/* Points into itself, so it is never copied. */
typedef struct {
    const char *name;
    int64_t number; /* its place in the table, from 1 */
    wk_tensor x, w, y, bias, scale, out_scale, w_zero_point;
    wk_epilogue epilogue;
    wk_conv_desc desc;
} conv_layer;

exit_status conv_run(const void *flags);

/* The DEPTH, HEIGHT or WIDTH of an image or a filter; 1 along an axis that it lacks. */
int64_t conv_extent(const wk_tensor *tensor, int axis);

/* Takes each size from the files, or else a flag, or else the table's row (which may be NULL), or else the
 * default. Leaves the name and the number as they are. */
exit_status conv_layer_describe(conv_layer *layer, const conv_flags *flags, const conv_files *files,
                                const table_row *row);

/* The last step of that, once the layer has its x, w and y. */
exit_status conv_layer_add_epilogue(conv_layer *layer, const conv_flags *flags, const conv_files *files);

exit_status conv_layer_run(const conv_layer *layer, const conv_flags *flags, const conv_files *files,
                           session *s);
