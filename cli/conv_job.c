/* A convolution as a job: its operands, its texts and its three methods. */
#include "conv.h"
#include "job.h"
#include "random.h"

#include <inttypes.h>
#include <math.h>

enum { INPUT, FILTER, BIAS, ADDEND };

static const wk_conv_desc *desc_of(const job *j)
{
    return &((const conv_layer *)j->operation)->desc;
}

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_conv_plan(j->session->device, desc_of(j), &j->session->options, made);
}

static wk_status launch(const job *j)
{
    const wk_conv_args args = {.size = sizeof args,
                               .x = j->inputs[INPUT].device,
                               .w = j->to_pack ? j->packed : j->inputs[FILTER].device,
                               .y = j->result.device,
                               .bias = j->inputs[BIAS].device,
                               .addend = j->inputs[ADDEND].device};
    return wk_conv_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_conv_args args = {.size = sizeof args,
                               .x = j->inputs[INPUT].host,
                               .w = j->inputs[FILTER].host,
                               .bias = j->inputs[BIAS].host,
                               .addend = j->inputs[ADDEND].host};
    return ref_conv_check(desc_of(j), &args, j->result.host, budget, found);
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
 * that is right. The addend has memory of its own, so that repeated runs do the same work. */
static void add_operands(job *j, const conv_layer *layer, const conv_files *files)
{
    const wk_epilogue *epilogue = &layer->epilogue;
    const double terms = volume(&layer->w, 1);
    const double room = random_room(layer->y.dtype);
    const double spread = random_factor_spread(layer->x.dtype, terms, room / fabsf(epilogue->alpha));
    const double widest_sum = pow(random_full_spread(layer->x.dtype), 2) * sqrt(terms);
    j->full_range_alpha = room / widest_sum;
    j->rounds_to_zero = !files->input.path && ref_is_integer(layer->y.dtype) && epilogue->beta == 0 &&
                        !epilogue->bias && fabsf(epilogue->alpha) * widest_sum < 0.25;

    j->inputs[INPUT] = (operand){"input", layer->x, if_given(&files->input), .spread = spread};
    j->inputs[FILTER] = (operand){"filter", layer->w, if_given(&files->filter), .spread = spread};
    if (epilogue->bias)
        j->inputs[BIAS] = (operand){"bias", layer->bias, .file = &files->bias};
    if (epilogue->beta != 0)
        j->inputs[ADDEND] = (operand){"addend", layer->y, if_given(&files->addend),
                                      .spread = fmax(room / 2 / fabsf(epilogue->beta), 0.5)};
    j->result = (operand){"output", .tensor = layer->y};
    j->operations = 2 * volume(&layer->y, 0) * terms;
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
    append(text, JOB_TEXT_BYTES, "conv dtype=%s out-dtype=%s", wk_dtype_name(layer->x.dtype),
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

exit_status conv_layer_run(const conv_layer *layer, const conv_flags *flags, const conv_files *files,
                           session *s)
{
    static const char *const axis_letters[] = {"nkq", "nkpq", "nkzpq"};
    job j = {.methods = &methods,
             .operation = layer,
             .session = s,
             .name = layer->name,
             .axis_letters = axis_letters[layer->x.rank - 3],
             .uses_files = flags->input.given,
             .layout = (file_layout)flags->layout.integer,
             .output_path = flags->output.text};
    add_operands(&j, layer, files);
    j.to_pack = layer->desc.filter_is_packed ? &j.inputs[FILTER] : NULL;
    describe(j.problem, layer);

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
