/* From flags, files and a table's row to the library's descriptor. */
#include "conv.h"

#include <inttypes.h>

static int64_t cell(const table_row *row, int size)
{
    return row ? row->values[size] : TABLE_ABSENT;
}

/* The row's stride, padding or dilation along one of DEPTH, HEIGHT and WIDTH, or else `otherwise`. */
static int64_t geometry_cell(const table_row *row, int group, int axis, int64_t otherwise)
{
    if (cell(row, group + axis) != TABLE_ABSENT)
        return cell(row, group + axis);
    return cell(row, group + EVERY_AXIS) != TABLE_ABSENT ? cell(row, group + EVERY_AXIS) : otherwise;
}

static int64_t size_of(const conv_flags *flags, const table_row *row, int size)
{
    const bool from_row = !flags->size[size].given && cell(row, size) != TABLE_ABSENT;
    return from_row ? cell(row, size) : flags->size[size].integer;
}

static bool is_3d(const conv_flags *flags, const table_row *row)
{
    return flags->size[SIZE_IMAGE + DEPTH].given || flags->size[SIZE_FILTER + DEPTH].given ||
           size_of(flags, row, SIZE_IMAGE + DEPTH) > 1 || size_of(flags, row, SIZE_FILTER + DEPTH) > 1 ||
           cell(row, SIZE_PAD + DEPTH) > 0;
}

/* The device gets the layout that was asked for, except that the channels of s4 are always adjacent. */
static wk_tensor laid_out(const conv_flags *flags, wk_dtype dtype, int rank, const int64_t *shape)
{
    const bool first = flags->layout.integer == CHANNELS_FIRST && dtype != WK_S4;
    return (first ? wk_tensor_contiguous : wk_tensor_channels_last)(dtype, rank, shape);
}

static exit_status shape_from_sizes(conv_layer *layer, const conv_flags *flags, const table_row *row)
{
    const int64_t channels = size_of(flags, row, SIZE_C);
    const int64_t groups = layer->desc.groups;
    if (channels % groups != 0)
        return fail(EXIT_BAD_INPUT, "c is %" PRId64 "; it must be a multiple of groups, which is %" PRId64,
                    channels, groups);

    int64_t x[WK_MAX_RANK] = {size_of(flags, row, SIZE_N), channels};
    int64_t w[WK_MAX_RANK] = {size_of(flags, row, SIZE_K), channels / groups};
    int rank = 2;
    for (int axis = is_3d(flags, row) ? DEPTH : HEIGHT; axis <= WIDTH; axis++, rank++) {
        x[rank] = size_of(flags, row, SIZE_IMAGE + axis);
        w[rank] = size_of(flags, row, SIZE_FILTER + axis);
    }
    const wk_dtype dtype = flag_dtype(&flags->common.dtype, WK_S4);
    layer->x = laid_out(flags, dtype, rank, x);
    layer->w = laid_out(flags, flag_dtype(&flags->filter_dtype, dtype), rank, w);
    return EXIT_OK;
}

/* A flag may repeat what a file says, but not contradict it. */
static exit_status agree(const conv_flags *flags, int size, const tensor_file *file, int64_t actual)
{
    const flag_value *value = &flags->size[size];
    if (!value->given || value->integer == actual)
        return EXIT_OK;
    return fail_for_file(file, "has %s=%" PRId64 " with --layout=%s, but --%s is %" PRId64,
                         conv_columns[size].name, actual, flags->layout.text, conv_columns[size].name,
                         value->integer);
}

static exit_status check_files_against_flags(const conv_layer *layer, const conv_flags *flags,
                                             const conv_files *files)
{
    TRY(agree(flags, SIZE_N, &files->input, layer->x.shape[0]));
    TRY(agree(flags, SIZE_C, &files->input, layer->x.shape[1]));
    TRY(agree(flags, SIZE_K, &files->filter, layer->w.shape[0]));
    for (int axis = DEPTH; axis <= WIDTH; axis++) {
        TRY(agree(flags, SIZE_IMAGE + axis, &files->input, conv_extent(&layer->x, axis)));
        TRY(agree(flags, SIZE_FILTER + axis, &files->filter, conv_extent(&layer->w, axis)));
    }
    return EXIT_OK;
}

static exit_status shape_from_files(conv_layer *layer, const conv_flags *flags, const conv_files *files)
{
    const tensor_file *x = &files->input;
    const tensor_file *w = &files->filter;
    const int rank = x->array.rank;
    if (rank < 3 || rank > 2 + WK_MAX_SPATIAL)
        return fail_for_file(x, "has %d axes; it must have the batch, the channels and 1 to 3 spatial axes",
                             rank);
    if (w->array.rank != rank)
        return fail_for_file(w, "has %d axes; it must have %d, as the input does", w->array.rank, rank);

    /* The library would refuse this too, but it cannot know that the layout is the usual cause. */
    const int64_t groups = layer->desc.groups;
    if (x->shape[1] % groups != 0 || x->shape[1] / groups != w->shape[1])
        return fail_for_file(x,
                             "has %" PRId64 " channels, but --filter=%s has %" PRId64 " for each of %" PRId64
                             " group(s); check --groups, and --layout, which is %s",
                             x->shape[1], w->path, w->shape[1], groups, flags->layout.text);

    wk_dtype dtype = flag_dtype(&flags->common.dtype, WK_F32);
    if (!flags->common.dtype.given)
        TRY(tensor_file_common_dtype(x, w, &dtype));
    layer->x = laid_out(flags, dtype, rank, x->shape);
    layer->w =
        laid_out(flags, flag_dtype(&flags->filter_dtype, tensor_file_dtype_beside(w, dtype)), rank, w->shape);
    return check_files_against_flags(layer, flags, files);
}

static exit_status check_count(const char *name, const flag_value *value, int axes, bool two_sided)
{
    if (!value->given || value->count == 1 || value->count == axes || (two_sided && value->count == 2 * axes))
        return EXIT_OK;
    return fail(EXIT_BAD_INPUT, "--%s is %s; a %dD convolution takes one value, or one for each axis%s", name,
                value->text, axes, two_sided ? ", or all the leading and then all the trailing ones" : "");
}

/* Entry `position` of a list that repeats to any length, or `otherwise` if the flag was not given. */
static int64_t entry(const flag_value *value, int position, int64_t otherwise)
{
    return value->given ? value->list[position % value->count] : otherwise;
}

static exit_status set_geometry(conv_layer *layer, const conv_flags *flags, const table_row *row)
{
    const int axes = layer->x.rank - 2;
    TRY(check_count("stride", &flags->stride, axes, false));
    TRY(check_count("dilation", &flags->dilation, axes, false));
    TRY(check_count("pad", &flags->pad, axes, true));

    wk_conv_desc *desc = &layer->desc;
    for (int i = 0; i < axes; i++) {
        const int axis = WK_MAX_SPATIAL - axes + i;
        const int64_t usual_pad = flags->input.given ? 0 : conv_extent(&layer->w, axis) / 2;
        const int64_t pad = geometry_cell(row, SIZE_PAD, axis, usual_pad);
        desc->stride[i] = entry(&flags->stride, i, geometry_cell(row, SIZE_STRIDE, axis, 1));
        desc->dilation[i] = entry(&flags->dilation, i, geometry_cell(row, SIZE_DILATION, axis, 1));
        desc->pad_before[i] = entry(&flags->pad, i, pad);
        desc->pad_after[i] = entry(&flags->pad, axes + i, pad);
    }
    return EXIT_OK;
}

static exit_status set_output(conv_layer *layer, const conv_flags *flags)
{
    int64_t shape[WK_MAX_RANK] = {0};
    TRY(from_library(wk_conv_output_shape(&layer->desc, shape)));
    layer->y = laid_out(flags, flag_dtype(&flags->common.out_dtype, layer->x.dtype), layer->x.rank, shape);
    if (wk_tensor_bytes(&layer->y) >= 0)
        return EXIT_OK;
    char sizes[256] = "";
    append_list(sizes, sizeof sizes, shape, layer->x.rank, " x ");
    return fail(EXIT_BAD_INPUT, "the output would be %s, which overflows a 64-bit size", sizes);
}

int64_t conv_extent(const wk_tensor *tensor, int axis)
{
    const int position = tensor->rank - WK_MAX_SPATIAL + axis;
    return position >= 2 ? tensor->shape[position] : 1;
}

exit_status conv_layer_describe(conv_layer *layer, const conv_flags *flags, const conv_files *files,
                                const table_row *row)
{
    wk_conv_desc *desc = &layer->desc;
    *desc = (wk_conv_desc)WK_CONV_DESC_INIT;
    desc->x = &layer->x;
    desc->w = &layer->w;
    desc->y = &layer->y;
    desc->epilogue = &layer->epilogue;
    desc->groups = size_of(flags, row, SIZE_GROUPS);
    desc->mode = (wk_conv_mode)flags->mode.integer;
    desc->math = flag_math(&flags->common);
    desc->filter_is_packed = flags->pack_filter.on;

    TRY(flags->input.given ? shape_from_files(layer, flags, files) : shape_from_sizes(layer, flags, row));
    if (flags->common.fast_accumulate.on && layer->x.dtype != WK_F8E4M3 && layer->x.dtype != WK_F8E5M2)
        return fail(EXIT_BAD_INPUT, "--fast-accumulate needs --dtype=f8e4m3 or f8e5m2, and the type is %s",
                    wk_dtype_name(layer->x.dtype));
    TRY(set_geometry(layer, flags, row));
    TRY(set_output(layer, flags));
    return conv_layer_add_epilogue(layer, flags, files);
}
