/* A convolution as a job: its text, and the three methods of the forward pass and of a gradient. */
#include "conv.h"
#include "other_sizes.h"

static const conv_layer *layer_of(const job *j)
{
    return j->operation;
}

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_conv_plan(j->session->device, &layer_of(j)->desc, &j->options, made);
}

static wk_conv_args inputs_of(const job *j, bool on_host)
{
    return (wk_conv_args){.size = sizeof(wk_conv_args),
                          .x = sum_input(j, SUM_X, on_host),
                          .w = sum_input(j, SUM_W, on_host),
                          .bias = sum_input(j, SUM_BIAS, on_host),
                          .addend = sum_input(j, SUM_ADDEND, on_host),
                          .scale = sum_input(j, SUM_SCALE, on_host),
                          .out_scale = sum_input(j, SUM_OUT_SCALE, on_host),
                          .w_zero_point = sum_input(j, SUM_W_ZERO_POINT, on_host)};
}

static wk_status launch(const job *j)
{
    wk_conv_args args = inputs_of(j, false);
    args.y = j->result.device;
    if (j->to_pack)
        args.w = j->packed;
    return wk_conv_run(j->plan, &args, j->workspace, j->stream);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_conv_args args = inputs_of(j, true);
    wk_conv_desc desc = layer_of(j)->desc;
    desc.math = sum_math_used(j, desc.math);
    return ref_conv_check(&desc, &args, j->result.host, budget, found);
}

static wk_status plan_gradient(const job *j, wk_plan **made)
{
    return wk_conv_gradient_plan(j->session->device, &layer_of(j)->gradient, &j->options, made);
}

/* A gradient's first factor is dy, and it ignores whichever of x and w is not its second. */
static wk_conv_gradient_args gradient_inputs_of(const job *j, bool on_host)
{
    return (wk_conv_gradient_args){.size = sizeof(wk_conv_gradient_args),
                                   .x = sum_input(j, SUM_W, on_host),
                                   .w = sum_input(j, SUM_W, on_host),
                                   .dy = sum_input(j, SUM_X, on_host),
                                   .addend = sum_input(j, SUM_ADDEND, on_host)};
}

static wk_status launch_gradient(const job *j)
{
    wk_conv_gradient_args args = gradient_inputs_of(j, false);
    args.result = j->result.device;
    return wk_conv_gradient_run(j->plan, &args, j->workspace, j->stream);
}

static bool check_gradient(const job *j, int64_t budget, ref_report *found)
{
    const wk_conv_gradient_args args = gradient_inputs_of(j, true);
    wk_conv_desc conv = layer_of(j)->desc;
    wk_conv_gradient_desc desc = layer_of(j)->gradient;
    conv.math = sum_math_used(j, conv.math);
    desc.conv = &conv;
    return ref_conv_gradient_check(&desc, &args, j->result.host, budget, found);
}

static const job_methods methods = {plan, launch, check};
static const job_methods gradient_methods = {plan_gradient, launch_gradient, check_gradient};

static void append_setting(char *text, const char *name, const int64_t *values, int count)
{
    append(text, JOB_TEXT_BYTES, " %s=", name);
    append_list(text, JOB_TEXT_BYTES, values, count, ",");
}

/* In the words of the flags, with every default spelled out. */
static void describe(char *text, const conv_layer *layer, const conv_flags *flags)
{
    const wk_conv_desc *desc = &layer->desc;
    const int axes = layer->x.rank - 2;
    if (conv_gradient(flags))
        append(text, JOB_TEXT_BYTES, " pass=%s", flags->pass.text);
    append_setting(text, "n", &layer->x.shape[0], 1);
    for (int i = 0; i < axes; i++)
        append_setting(text, conv_columns[SIZE_IMAGE + WK_MAX_SPATIAL - axes + i].name,
                       &layer->x.shape[2 + i], 1);
    append_setting(text, "c", &layer->x.shape[1], 1);
    append_setting(text, "k", &layer->y.shape[1], 1);
    for (int i = 0; i < axes; i++)
        append_setting(text, conv_columns[SIZE_FILTER + WK_MAX_SPATIAL - axes + i].name,
                       &layer->w.shape[2 + i], 1);
    append_setting(text, "stride", desc->stride, axes);
    append_setting(text, "dilation", desc->dilation, axes);
    append_setting(text, "pad", desc->pad_before, axes);
    append(text, JOB_TEXT_BYTES, ",");
    append_list(text, JOB_TEXT_BYTES, desc->pad_after, axes, ",");
    append_setting(text, "groups", &desc->groups, 1);
    if (desc->transposed)
        append_setting(text, "transposed output-padding", desc->output_padding, axes);
    append(text, JOB_TEXT_BYTES, " mode=%s", desc->mode == WK_CONVOLUTION ? "convolution" : "correlation");
}

static const char *axis_letters(const conv_layer *layer, wk_gradient gradient)
{
    static const char *const letters[][WK_MAX_SPATIAL] = {{"nkq", "nkpq", "nkzpq"},
                                                          [WK_DATA_GRADIENT] = {"ncw", "nchw", "ncdhw"},
                                                          [WK_WEIGHT_GRADIENT] = {"kcs", "kcrs", "kctrs"},
                                                          [WK_BIAS_GRADIENT] = {"k", "k", "k"},
                                                          {"cks", "ckrs", "cktrs"}};
    const bool turned = gradient == WK_WEIGHT_GRADIENT && layer->desc.transposed;
    return letters[turned ? WK_BIAS_GRADIENT + 1 : gradient][layer->x.rank - 3];
}

exit_status conv_layer_run(const conv_layer *layer, const conv_flags *flags, const sum_request *r, session *s)
{
    const wk_gradient gradient = conv_gradient(flags);
    const wk_tensor *x = &layer->x, *w = &layer->w;
    job j = {.methods = gradient ? &gradient_methods : &methods,
             .operation = layer,
             .session = s,
             .axis_letters = axis_letters(layer, gradient)};
    sum_job_start(&j, &layer->sum, r);
    j.to_pack = layer->desc.filter_is_packed ? &j.inputs[SUM_W] : NULL;
    describe(j.problem, layer, flags);
    const int64_t sizes[] = {x->shape[0],       conv_extent(x, HEIGHT), conv_extent(x, WIDTH), x->shape[1],
                             layer->y.shape[1], conv_extent(w, HEIGHT), conv_extent(w, WIDTH)};
    if (s->spread_count > 0)
        return conv_spread_run(&j, flags, r, sizes, COUNT_OF(sizes));
    TRY(sum_job_run(&j, &layer->sum, r, sizes, COUNT_OF(sizes)));
    return plan_other_images(s, &layer->desc, gradient ? &layer->gradient : NULL,
                             r->layout == CHANNELS_FIRST);
}
