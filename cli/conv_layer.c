/* From flags, files and a table's row to the library's descriptor. */
#include "conv.h"

#include "reference/elements.h"

#include <inttypes.h>
#include <math.h>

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

/* Until lay_out(), the layer's tensors have a rank and a shape and no more. */
static exit_status set_filter_channels(conv_layer *layer, int64_t c, int64_t k)
{
    const int64_t groups = layer->desc.groups, inner = layer->desc.transposed ? k : c;
    if (inner % groups != 0)
        return fail(EXIT_BAD_INPUT, "%s is %" PRId64 "; it must be a multiple of groups, which is %" PRId64,
                    layer->desc.transposed ? "k" : "c", inner, groups);
    layer->w.shape[0] = layer->desc.transposed ? c : k;
    layer->w.shape[1] = inner / groups;
    return EXIT_OK;
}

/* The input's or the output's channels, by a filter of this shape. */
static int64_t channels_by_filter(const wk_conv_desc *desc, const int64_t *w, bool of_input)
{
    int64_t inner = 0;
    if (__builtin_mul_overflow(w[1], desc->groups, &inner))
        inner = INT64_MAX;
    return of_input == desc->transposed ? w[0] : inner;
}

static exit_status shape_from_sizes(conv_layer *layer, const conv_flags *flags, const table_row *row)
{
    int rank = 2;
    layer->x.shape[0] = size_of(flags, row, SIZE_N);
    layer->x.shape[1] = size_of(flags, row, SIZE_C);
    for (int axis = is_3d(flags, row) ? DEPTH : HEIGHT; axis <= WIDTH; axis++, rank++) {
        layer->x.shape[rank] = size_of(flags, row, SIZE_IMAGE + axis);
        layer->w.shape[rank] = size_of(flags, row, SIZE_FILTER + axis);
    }
    layer->x.rank = layer->w.rank = rank;
    return set_filter_channels(layer, layer->x.shape[1], size_of(flags, row, SIZE_K));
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
                                             const sum_files *files)
{
    const tensor_file *x = files->input.path ? &files->input : &files->grad_output;
    const tensor_file *w = files->filter.path ? &files->filter : &files->grad_output;
    TRY(agree(flags, SIZE_N, x, layer->x.shape[0]));
    TRY(agree(flags, SIZE_C, files->input.path ? x : w, layer->x.shape[1]));
    TRY(agree(flags, SIZE_K, w, channels_by_filter(&layer->desc, layer->w.shape, false)));
    for (int axis = DEPTH; axis <= WIDTH; axis++) {
        TRY(agree(flags, SIZE_IMAGE + axis, x, conv_extent(&layer->x, axis)));
        TRY(agree(flags, SIZE_FILTER + axis, w, conv_extent(&layer->w, axis)));
    }
    return EXIT_OK;
}

static exit_status rank_from_files(conv_layer *layer, const sum_files *files)
{
    const tensor_file *first = files->input.path ? &files->input : &files->grad_output;
    const tensor_file *const others[] = {&files->filter, &files->grad_output, NULL};
    const int rank = layer->x.rank = layer->w.rank = first->array.rank;
    if (rank < 3 || rank > 2 + WK_MAX_SPATIAL)
        return fail_for_file(
            first, "has %d axes; it must have the batch, the channels and 1 to 3 spatial axes", rank);
    for (int i = 0; others[i]; i++)
        if (others[i]->path && others[i]->array.rank != rank)
            return fail_for_file(others[i], "has %d axes; it must have %d, as the %s does",
                                 others[i]->array.rank, rank, first->flag);
    return EXIT_OK;
}

static exit_status channels_from_files(conv_layer *layer, const conv_flags *flags, const sum_files *files)
{
    const tensor_file *x = &files->input, *w = &files->filter, *dy = &files->grad_output;
    const wk_conv_desc *desc = &layer->desc;
    const int64_t c = w->path ? channels_by_filter(desc, w->shape, true) : x->shape[1];
    /* The library would refuse this too, but it cannot know that the layout is the usual cause. */
    if (x->path && w->path && x->shape[1] != c)
        return fail_for_file(x,
                             "has %" PRId64 " channels, but --filter=%s has %" PRId64 " %s %" PRId64
                             " group(s); check --groups, and --layout, which is %s",
                             x->shape[1], w->path, w->shape[!desc->transposed],
                             desc->transposed ? "in all" : "for each of", desc->groups, flags->layout.text);
    layer->x.shape[0] = (x->path ? x : dy)->shape[0];
    layer->x.shape[1] = c;
    return set_filter_channels(layer, c, w->path ? channels_by_filter(desc, w->shape, false) : dy->shape[1]);
}

/* The length along axis `i` of whichever of x and w has no file: the only one that gives dy's. */
static exit_status infer_length(const conv_layer *layer, int i, bool of_input, const tensor_file *dy,
                                int64_t *length)
{
    const wk_conv_desc *desc = &layer->desc;
    const int size = (of_input ? SIZE_IMAGE : SIZE_FILTER) + WK_MAX_SPATIAL - (layer->x.rank - 2) + i;
    const double stride = (double)desc->stride[i], dilation = (double)desc->dilation[i];
    const double padding = (double)desc->pad_before[i] + (double)desc->pad_after[i];
    const double in = (double)layer->x.shape[2 + i], out = (double)dy->shape[2 + i];
    const double reach = ((double)layer->w.shape[2 + i] - 1) * dilation + 1;
    const double whole = out + padding - (double)desc->output_padding[i];
    if (!desc->transposed && stride > 1)
        return fail(EXIT_BAD_INPUT,
                    "--%s is needed: at a stride of %" PRId64
                    ", several values give the shape of --grad-output=%s",
                    conv_columns[size].name, desc->stride[i], dy->path);
    const double found_reach = desc->transposed ? whole - (in - 1) * stride : in + padding - (out - 1);
    const double found_in = desc->transposed ? (whole - reach) / stride + 1 : out - 1 + reach - padding;
    /* Should none fit, the check of dy's shape will say so. */
    *length = (int64_t)fmin(fmax(of_input ? found_in : (found_reach - 1) / dilation + 1, 1), 0x1p56);
    return EXIT_OK;
}

static exit_status lengths_from_files(conv_layer *layer, const conv_flags *flags, const sum_files *files)
{
    const int axes = layer->x.rank - 2;
    for (int i = 0; i < axes; i++) {
        const flag_value *image = &flags->size[SIZE_IMAGE + WK_MAX_SPATIAL - axes + i],
                         *taps = image + WK_MAX_SPATIAL;
        int64_t *in = &layer->x.shape[2 + i], *filter = &layer->w.shape[2 + i];
        *in = files->input.path ? files->input.shape[2 + i] : image->integer;
        *filter = files->filter.path ? files->filter.shape[2 + i] : taps->integer;
        if (!files->input.path && !image->given)
            TRY(infer_length(layer, i, true, &files->grad_output, in));
        else if (!files->filter.path && !taps->given)
            TRY(infer_length(layer, i, false, &files->grad_output, filter));
    }
    return EXIT_OK;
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
    TRY(check_count("output-padding", &flags->output_padding, axes, false));
    TRY(check_count("pad", &flags->pad, axes, true));

    wk_conv_desc *desc = &layer->desc;
    for (int i = 0; i < axes; i++) {
        const int axis = WK_MAX_SPATIAL - axes + i;
        const int64_t usual_pad = sum_uses_files(&flags->sum) ? 0 : conv_extent(&layer->w, axis) / 2;
        const int64_t pad = geometry_cell(row, SIZE_PAD, axis, usual_pad);
        desc->stride[i] = entry(&flags->stride, i, geometry_cell(row, SIZE_STRIDE, axis, 1));
        desc->dilation[i] = entry(&flags->dilation, i, geometry_cell(row, SIZE_DILATION, axis, 1));
        desc->output_padding[i] = entry(&flags->output_padding, i, 0);
        desc->pad_before[i] = entry(&flags->pad, i, pad);
        desc->pad_after[i] = entry(&flags->pad, axes + i, pad);
    }
    return EXIT_OK;
}

/* A bias gradient depends on dy alone, so a pointwise layer with that output will do. */
static exit_status take_any_layer(conv_layer *layer, const conv_flags *flags, const tensor_file *dy)
{
    for (int axis = 0; axis < layer->x.rank; axis++) {
        layer->x.shape[axis] = dy->shape[axis];
        layer->w.shape[axis] = axis < 2 ? dy->shape[1] : 1;
    }
    layer->desc.groups = 1;
    TRY(agree(flags, SIZE_N, dy, dy->shape[0]));
    return agree(flags, SIZE_K, dy, dy->shape[1]);
}

static exit_status find_sizes(conv_layer *layer, const conv_flags *flags, const sum_files *files,
                              const table_row *row)
{
    if (!sum_uses_files(&flags->sum)) {
        TRY(shape_from_sizes(layer, flags, row));
        return set_geometry(layer, flags, row);
    }
    TRY(rank_from_files(layer, files));
    if (!files->input.path && !files->filter.path)
        return take_any_layer(layer, flags, &files->grad_output);
    TRY(channels_from_files(layer, flags, files));
    TRY(set_geometry(layer, flags, row));
    TRY(lengths_from_files(layer, flags, files));
    return check_files_against_flags(layer, flags, files);
}

/* Gives x, w and y their types and strides, and the pass its factors and its result. */
static exit_status lay_out(conv_layer *layer, const conv_flags *flags, const sum_files *files)
{
    const wk_gradient gradient = conv_gradient(flags);
    const bool second_is_x = gradient == WK_WEIGHT_GRADIENT, has_second = gradient != WK_BIAS_GRADIENT;
    const tensor_file *first = gradient ? &files->grad_output : &files->input;
    const tensor_file *second = second_is_x ? &files->input : &files->filter;
    wk_dtype dtypes[2];
    TRY(sum_choose_dtypes(&flags->sum, first, has_second ? second : NULL,
                          gradient || flags->transposed.on ? WK_F16 : WK_S4, dtypes));
    if (gradient && !flags->sum.common.dtype.given && ref_is_integer(dtypes[0]))
        dtypes[0] = dtypes[1] = WK_F32; /* gradients take no integers, so the files' are converted */
    const wk_dtype result = flag_dtype(&flags->sum.common.out_dtype, dtypes[0]);
    const int rank = layer->x.rank;
    layer->x = laid_out(flags, dtypes[second_is_x], rank, layer->x.shape);
    layer->w = laid_out(flags, dtypes[1], rank, layer->w.shape);
    TRY(from_library(wk_conv_output_shape(&layer->desc, layer->y.shape)));
    layer->y = laid_out(flags, gradient ? dtypes[0] : result, rank, layer->y.shape);
    TRY(sum_check_result(&layer->y));

    sum_problem *p = &layer->sum;
    const wk_tensor bias = {.rank = 1, .shape = {layer->y.shape[1]}};
    const wk_tensor *const shaped[] = {&layer->y, &layer->x, &layer->w, &bias};
    p->x = (sum_factor){first->flag, gradient ? layer->y : layer->x, first};
    p->w = (sum_factor){has_second ? second->flag : NULL, second_is_x ? layer->x : layer->w, second};
    p->y = p->addend = laid_out(flags, result, shaped[gradient]->rank, shaped[gradient]->shape);
    p->channels = layer->y.shape[1];
    return EXIT_OK;
}

/* On average. Every pass but the bias gradient has the same products: each weight meets each position of the
 * layer's side that the stride thins out. */
static double terms_of(const conv_layer *layer, wk_gradient gradient)
{
    const wk_tensor *thinned = layer->desc.transposed ? &layer->x : &layer->y;
    const double products =
        gradient == WK_BIAS_GRADIENT
            ? sum_elements(&layer->y)
            : sum_elements(thinned) * (sum_elements(&layer->w) / (double)layer->w.shape[0]);
    return products / fmax(sum_elements(&layer->sum.y), 1);
}

int64_t conv_extent(const wk_tensor *tensor, int axis)
{
    const int position = tensor->rank - WK_MAX_SPATIAL + axis;
    return position >= 2 ? tensor->shape[position] : 1;
}

exit_status conv_layer_describe(conv_layer *layer, const conv_flags *flags, const sum_request *r,
                                const table_row *row)
{
    const sum_files *files = &r->files;
    const wk_gradient gradient = conv_gradient(flags);
    sum_problem *p = &layer->sum;
    wk_conv_desc *desc = &layer->desc;
    layer->x = layer->w = layer->y = (wk_tensor){0};
    *desc = (wk_conv_desc)WK_CONV_DESC_INIT;
    desc->x = &layer->x;
    desc->w = &layer->w;
    desc->y = &layer->y;
    desc->epilogue = &p->epilogue;
    desc->groups = size_of(flags, row, SIZE_GROUPS);
    desc->mode = (wk_conv_mode)flags->mode.integer;
    desc->math = flag_math(&flags->sum.common);
    desc->filter_is_packed = flags->pack_filter.on;
    desc->transposed = flags->transposed.on;
    layer->gradient = (wk_conv_gradient_desc){sizeof layer->gradient, desc, gradient, &p->y, &p->epilogue};
    if (desc->filter_is_packed && (gradient || desc->transposed))
        return fail(EXIT_BAD_INPUT, "--pack-filter serves the forward pass alone, and not with --transposed");

    TRY(find_sizes(layer, flags, files, row));
    TRY(lay_out(layer, flags, files));
    p->terms = terms_of(layer, gradient);
    if (files->grad_output.path)
        TRY(tensor_file_expect_shape(&files->grad_output, &layer->y, "that of the layer's output"));
    if (files->addend.path)
        TRY(tensor_file_expect_shape(&files->addend, &p->y, "the output's"));
    TRY(sum_add_epilogue(p, r));
    desc->x_zero_point = p->x_zero_point;
    desc->w_zero_point = p->w_zero_point;
    return EXIT_OK;
}

void conv_layer_resize(conv_layer *part, const conv_layer *layer, int64_t batch)
{
    *part = *layer;
    sum_problem *p = &part->sum;
    part->x.shape[0] = part->y.shape[0] = p->y.shape[0] = p->addend.shape[0] = batch;
    part->desc.x = &part->x;
    part->desc.y = &part->y;
    part->desc.epilogue = part->gradient.epilogue = &p->epilogue;
    part->gradient.conv = &part->desc;
    part->gradient.result = &p->y;
    if (p->epilogue.addend)
        p->epilogue.addend = &p->addend;
}
