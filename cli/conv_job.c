/* A convolution as a job: its operands, its texts and its three methods. */
#include "conv.h"
#include "job.h"
#include "random.h"

#include <inttypes.h>
#include <math.h>

enum { INPUT, FILTER, BIAS, ADDEND, SCALE, OUT_SCALE, FILTER_ZERO_POINT };

static const wk_conv_desc *desc_of(const job *j)
{
    return &((const conv_layer *)j->operation)->desc;
}

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_conv_plan(j->session->device, desc_of(j), &j->options, made);
}

static wk_conv_args inputs_of(const job *j, bool on_host)
{
    const void *data[JOB_MAX_INPUTS];
    for (int i = 0; i < JOB_MAX_INPUTS; i++)
        data[i] = on_host ? j->inputs[i].host : j->inputs[i].device;
    return (wk_conv_args){.size = sizeof(wk_conv_args),
                          .x = data[INPUT],
                          .w = data[FILTER],
                          .bias = data[BIAS],
                          .addend = data[ADDEND],
                          .scale = data[SCALE],
                          .out_scale = data[OUT_SCALE],
                          .w_zero_point = data[FILTER_ZERO_POINT]};
}

static wk_status launch(const job *j)
{
    wk_conv_args args = inputs_of(j, false);
    args.y = j->result.device;
    if (j->to_pack)
        args.w = j->packed;
    return wk_conv_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_conv_args args = inputs_of(j, true);
    wk_conv_desc desc = *desc_of(j);
    if (!j->info.tensor_cores) /* only they make use of a permission, so the bound need not widen for it */
        desc.math = WK_MATH_DEFAULT;
    return ref_conv_check(&desc, &args, j->result.host, budget, found);
}

static const job_methods methods = {plan, launch, check};

/* The product of a tensor's sizes from `first` on. */
static double volume(const wk_tensor *tensor, int first)
{
    double product = 1;
    for (int axis = first; axis < tensor->rank; axis++)
        product *= (double)tensor->shape[axis];
    return product;
}

static const tensor_file *if_given(const tensor_file *file)
{
    return file->path ? file : NULL;
}

/* Random data is only as wide as keeps the results in range: a kernel that is wrong saturates as well as one
 * that is right. `room` is the spread that suits alpha times a sum. */
static void add_factors(job *j, const conv_layer *layer, const conv_files *files, double room)
{
    const wk_epilogue *epilogue = &layer->epilogue;
    const double terms = volume(&layer->w, 1), sum_room = room / fabsf(epilogue->alpha);
    const double x_centre = layer->desc.x_zero_point,
                 w_centre = tensor_file_first(&files->filter_zero_point, 0);
    const double full = random_full_spread(layer->x.dtype);
    double spread = random_factor_spread(layer->x.dtype, terms, sum_room);

    /* Factors that lie to one side of their zero points give products that do not cancel. */
    const double drift = terms * fabs((random_full_mean(layer->x.dtype) - x_centre) *
                                      (random_full_mean(layer->w.dtype) - w_centre));
    if (drift > sum_room)
        spread = fmin(fmin(spread, full / 2), 2.5 * sqrt(fmax(sum_room, 1) / terms));

    j->full_range_alpha = room / fmax(full * full * sqrt(terms), drift);
    j->inputs[INPUT] = (operand){"input", layer->x, if_given(&files->input), spread, .centre = x_centre};
    j->inputs[FILTER] = (operand){"filter", layer->w, if_given(&files->filter), spread, .centre = w_centre};
}

static void add_values(job *j, int index, const wk_tensor *tensor, const tensor_file *file)
{
    if (tensor)
        j->inputs[index] = (operand){file->flag, *tensor, .file = file};
}

/* The addend has memory of its own, so that repeated runs do the same work. */
static void add_operands(job *j, const conv_layer *layer, const conv_files *files)
{
    const wk_epilogue *epilogue = &layer->epilogue;
    const double y_room = random_room(layer->y.dtype);
    const double room = y_room / fabs(tensor_file_first(&files->output_scale, 1));
    add_factors(j, layer, files, room / fabs(tensor_file_first(&files->scale, 1)));
    j->rounds_to_zero = !files->input.path && ref_is_integer(layer->y.dtype) && epilogue->beta == 0 &&
                        !epilogue->bias && y_room * fabsf(epilogue->alpha) / j->full_range_alpha < 0.25;

    add_values(j, BIAS, epilogue->bias, &files->bias);
    add_values(j, SCALE, epilogue->scale, &files->scale);
    add_values(j, OUT_SCALE, epilogue->out_scale, &files->output_scale);
    add_values(j, FILTER_ZERO_POINT, layer->desc.w_zero_point, &files->filter_zero_point);
    if (epilogue->beta != 0)
        j->inputs[ADDEND] = (operand){"addend", layer->y, if_given(&files->addend),
                                      .spread = fmax(room / 2 / fabsf(epilogue->beta), 0.5)};
    j->result = (operand){"output", .tensor = layer->y};
    j->operations = 2 * volume(&layer->y, 0) * volume(&layer->w, 1);
}

static void append_setting(char *text, const char *name, const int64_t *values, int count)
{
    append(text, JOB_TEXT_BYTES, " %s=", name);
    append_list(text, JOB_TEXT_BYTES, values, count, ",");
}

/* In the words of the flags, with every default spelled out. */
static void describe(char *text, const conv_layer *layer)
{
    const wk_conv_desc *desc = &layer->desc;
    const int axes = layer->x.rank - 2;
    append(text, JOB_TEXT_BYTES, "conv dtype=%s out-dtype=%s",
           desc->math == WK_MATH_TF32 ? "tf32" : wk_dtype_name(layer->x.dtype),
           wk_dtype_name(layer->y.dtype));
    append_setting(text, "n", &layer->x.shape[0], 1);
    for (int i = 0; i < axes; i++)
        append_setting(text, conv_columns[SIZE_IMAGE + WK_MAX_SPATIAL - axes + i].name,
                       &layer->x.shape[2 + i], 1);
    append_setting(text, "c", &layer->x.shape[1], 1);
    append_setting(text, "k", &layer->w.shape[0], 1);
    for (int i = 0; i < axes; i++)
        append_setting(text, conv_columns[SIZE_FILTER + WK_MAX_SPATIAL - axes + i].name,
                       &layer->w.shape[2 + i], 1);
    append_setting(text, "stride", desc->stride, axes);
    append_setting(text, "dilation", desc->dilation, axes);
    append_setting(text, "pad", desc->pad_before, axes);
    append(text, JOB_TEXT_BYTES, ",");
    append_list(text, JOB_TEXT_BYTES, desc->pad_after, axes, ",");
    append_setting(text, "groups", &desc->groups, 1);
    append(text, JOB_TEXT_BYTES, " mode=%s alpha=%.7g beta=%.7g",
           desc->mode == WK_CONVOLUTION ? "convolution" : "correlation", layer->epilogue.alpha,
           layer->epilogue.beta);
    if (layer->epilogue.bias)
        append(text, JOB_TEXT_BYTES, " bias=%s", wk_dtype_name(layer->bias.dtype));
}

static void append_if_given(char *text, const char *name, const flag_value *value)
{
    if (value->given)
        append(text, JOB_TEXT_BYTES, " %s=%s", name, value->text);
}

/* What most problems lack is named only where it is there. */
static void describe_extras(char *text, const conv_layer *layer, const conv_flags *flags)
{
    if (flags->layout.integer == CHANNELS_FIRST)
        append(text, JOB_TEXT_BYTES, " layout=nchw");
    if (layer->w.dtype != layer->x.dtype)
        append(text, JOB_TEXT_BYTES, " filter-dtype=%s", wk_dtype_name(layer->w.dtype));
    append_if_given(text, "fast-accumulate", &flags->common.fast_accumulate);
    append_if_given(text, "input-zero-point", &flags->input_zero_point);
    append_if_given(text, "filter-zero-point", &flags->filter_zero_point);
    append_if_given(text, "scale", &flags->scale);
    append_if_given(text, "activation", &flags->activation);
    append_if_given(text, "output-scale", &flags->output_scale);
    append_if_given(text, "output-zero-point", &flags->output_zero_point);
    if (flags->expression.given)
        append(text, JOB_TEXT_BYTES, " epilogue='%s'", flags->expression.text);
}

exit_status conv_layer_run(const conv_layer *layer, const conv_flags *flags, const conv_files *files,
                           session *s)
{
    static const char *const axis_letters[] = {"nkq", "nkpq", "nkzpq"};
    job j = {.methods = &methods,
             .operation = layer,
             .session = s,
             .name = layer->name,
             .axis_letters = axis_letters[layer->x.rank - 3],
             .has_user_code = flags->expression.given,
             .uses_files = flags->input.given,
             .layout = (file_layout)flags->layout.integer,
             .output_path = flags->output.text};
    add_operands(&j, layer, files);
    j.to_pack = layer->desc.filter_is_packed ? &j.inputs[FILTER] : NULL;
    describe(j.problem, layer);
    describe_extras(j.problem, layer, flags);

    const wk_tensor *x = &layer->x;
    const wk_tensor *w = &layer->w;
    const int64_t sizes[] = {x->shape[0], conv_extent(x, HEIGHT), conv_extent(x, WIDTH), x->shape[1],
                             w->shape[0], conv_extent(w, HEIGHT), conv_extent(w, WIDTH)};
    append_list(j.sizes, sizeof j.sizes, sizes, COUNT_OF(sizes), ",");

    /* Numbers alone: a name from a table must not choose a path. */
    char prefix[JOB_TEXT_BYTES] = "";
    append(prefix, sizeof prefix, "conv_%" PRId64 "_", layer->number);
    append_list(prefix, sizeof prefix, sizes, COUNT_OF(sizes), "x");
    j.workspace_prefix = flags->save_workspace.on ? prefix : NULL;
    return job_run(&j);
}
