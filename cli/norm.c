#include "command.h"
#include "tensor_job.h"

#include "reference/rows.h"

#include <inttypes.h>

typedef struct {
    common_flags common;
    flag_value kind, axis, epsilon, pass, shape, input, scale, bias, grad_output;
    flag_value output, mean, inverse_deviation, grad_scale, grad_bias;
} norm_flags;

typedef struct {
    wk_norm_desc forward;
    wk_norm_gradient_desc gradient;
} norm;

/* The gradient derives the last three by the forward pass. */
enum { X, SCALE, BIAS, DY, Y, MEAN, INVERSE_DEVIATION };

static const norm *norm_of(const job *j)
{
    return j->operation;
}

static bool is_gradient(const job *j)
{
    return norm_of(j)->gradient.dx != NULL;
}

/* The forward pass's y and statistics. */
static const operand *forward_results(const job *j)
{
    return is_gradient(j) ? &j->inputs[Y] : j->results;
}

static wk_norm_args forward_args(const job *j, bool on_host)
{
    const operand *in = j->inputs, *out = forward_results(j);
    return (wk_norm_args){sizeof(wk_norm_args),         data_of(&in[X], on_host),
                          data_of(&in[SCALE], on_host), data_of(&in[BIAS], on_host),
                          data_of(&out[0], on_host),    data_of(&out[1], on_host),
                          data_of(&out[2], on_host)};
}

static wk_norm_gradient_args gradient_args(const job *j, bool on_host)
{
    const operand *in = j->inputs, *out = j->results;
    return (wk_norm_gradient_args){sizeof(wk_norm_gradient_args),
                                   data_of(&in[X], on_host),
                                   data_of(&in[SCALE], on_host),
                                   data_of(&in[MEAN], on_host),
                                   data_of(&in[INVERSE_DEVIATION], on_host),
                                   data_of(&in[DY], on_host),
                                   data_of(&out[0], on_host),
                                   data_of(&out[1], on_host),
                                   data_of(&out[2], on_host)};
}

static wk_status plan(const job *j, wk_plan **made)
{
    return is_gradient(j)
               ? wk_norm_gradient_plan(j->session->device, &norm_of(j)->gradient, &j->options, made)
               : wk_norm_plan(j->session->device, &norm_of(j)->forward, &j->options, made);
}

static wk_status derive(const job *j)
{
    const wk_norm_args args = forward_args(j, false);
    const wk_plan_options options = tensor_job_deriving_options(j);
    return wk_norm(j->session->device, &norm_of(j)->forward, &args, &options, NULL);
}

static wk_status launch(const job *j)
{
    const wk_norm_args forward = forward_args(j, false);
    const wk_norm_gradient_args gradient = gradient_args(j, false);
    return is_gradient(j) ? wk_norm_gradient_run(j->plan, &gradient, j->workspace, NULL)
                          : wk_norm_run(j->plan, &forward, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_norm_args forward = forward_args(j, true);
    const wk_norm_gradient_args gradient = gradient_args(j, true);
    if (is_gradient(j))
        ref_norm_gradient_check(&norm_of(j)->gradient, &gradient, budget, found);
    else
        ref_norm_check(&norm_of(j)->forward, &forward, budget, found);
    return true;
}

static exit_status check_pass(const norm_flags *flags)
{
    const char *gradient_only = flags->grad_output.given  ? "grad-output"
                                : flags->grad_scale.given ? "grad-scale"
                                : flags->grad_bias.given  ? "grad-bias"
                                                          : NULL;
    const char *forward_only = flags->bias.given                ? "bias"
                               : flags->mean.given              ? "mean"
                               : flags->inverse_deviation.given ? "inverse-deviation"
                                                                : NULL;
    const char *misplaced = flags->pass.integer ? forward_only : gradient_only;
    return misplaced ? fail(EXIT_BAD_INPUT, "--%s needs --pass=%s", misplaced,
                            flags->pass.integer ? "forward" : "gradient")
                     : EXIT_OK;
}

/* The shapes of a row, and of a statistic. */
typedef struct {
    wk_tensor row, statistic;
    bool has_scale, has_bias; /* where no flag asks for them, as random data does */
} norm_shapes;

static norm_shapes shapes_of(const wk_norm_desc *desc, const norm_flags *flags)
{
    const wk_tensor *x = desc->x;
    norm_shapes shapes = {wk_tensor_contiguous(x->dtype, x->rank - desc->axis, x->shape + desc->axis), *x,
                          !flags->input.given, !flags->input.given && desc->kind == WK_NORM_LAYER};
    for (int axis = desc->axis; axis < x->rank; axis++)
        shapes.statistic.shape[axis] = 1;
    return shapes;
}

static exit_status add_forward(tensor_job *t, const norm_flags *flags, const norm_shapes *shapes)
{
    if (flags->bias.given || shapes->has_bias)
        TRY(tensor_job_input(t, BIAS, "bias", flags->bias.text, 0, &shapes->row));
    if (flags->mean.given)
        TRY(tensor_job_result(t, 1, "mean", flags->mean.text, WK_F32, &shapes->statistic));
    if (flags->inverse_deviation.given)
        TRY(tensor_job_result(t, 2, "inverse-deviation", flags->inverse_deviation.text, WK_F32,
                              &shapes->statistic));
    return EXIT_OK;
}

static exit_status add_gradient(tensor_job *t, const norm_flags *flags, const norm_shapes *shapes, norm *n)
{
    job *j = &t->job;
    const wk_tensor *x = n->forward.x;
    TRY(tensor_job_input(t, DY, "grad-output", flags->grad_output.text, 0, x));
    TRY(tensor_job_derived(t, Y, "norm", x->dtype, x));
    TRY(tensor_job_derived(t, MEAN, "mean", WK_F32, &shapes->statistic));
    TRY(tensor_job_derived(t, INVERSE_DEVIATION, "inverse-deviation", WK_F32, &shapes->statistic));
    if (flags->grad_scale.given || shapes->has_scale)
        TRY(tensor_job_result(t, 1, "grad-scale", flags->grad_scale.text, 0, &shapes->row));
    if (flags->grad_bias.given || shapes->has_bias)
        TRY(tensor_job_result(t, 2, "grad-bias", flags->grad_bias.text, 0, &shapes->row));
    j->inputs[Y].only_derives = true;
    j->derive = derive;
    n->gradient = (wk_norm_gradient_desc){sizeof n->gradient,        &n->forward,
                                          &j->inputs[DY].tensor,     &j->results[0].tensor,
                                          tensor_of(&j->results[1]), tensor_of(&j->results[2])};
    append(j->problem, JOB_TEXT_BYTES, " pass=%s", flags->pass.text);
    return EXIT_OK;
}

static exit_status describe(tensor_job *t, const void *given, void *operation)
{
    const norm_flags *flags = given;
    job *j = &t->job;
    wk_norm_desc *desc = &((norm *)operation)->forward;
    TRY(check_pass(flags));
    if (flags->epsilon.number < 0)
        return fail(EXIT_BAD_INPUT, "--epsilon is %s; it must not be negative", flags->epsilon.text);
    TRY(tensor_job_first_input(t, "input", flags->input.text, &flags->shape));
    *desc = (wk_norm_desc){sizeof *desc, (wk_norm_kind)flags->kind.integer, &j->inputs[X].tensor,
                           .epsilon = flags->epsilon.number};
    TRY(tensor_job_row_axis(t, flags->axis.integer, &desc->axis));
    append(j->problem, JOB_TEXT_BYTES, " kind=%s axis=%" PRId32 " epsilon=%.7g", flags->kind.text, desc->axis,
           desc->epsilon);

    const norm_shapes shapes = shapes_of(desc, flags);
    if (flags->scale.given || shapes.has_scale)
        TRY(tensor_job_input(t, SCALE, "scale", flags->scale.text, 0, &shapes.row));
    TRY(tensor_job_result(t, 0, "output", flags->output.text, 0, desc->x));
    TRY(flags->pass.integer ? add_gradient(t, flags, &shapes, operation) : add_forward(t, flags, &shapes));
    desc->scale = tensor_of(&j->inputs[SCALE]);
    desc->bias = tensor_of(&j->inputs[BIAS]);
    desc->y = tensor_of(&forward_results(j)[0]);
    desc->mean = tensor_of(&forward_results(j)[1]);
    desc->inverse_deviation = tensor_of(&forward_results(j)[2]);
    return EXIT_OK;
}

static exit_status run(const void *flags)
{
    static const tensor_command kind = {"norm", {plan, launch, check}, describe, sizeof(norm)};
    return tensor_job_run(&kind, flags);
}

#define AT(member) offsetof(norm_flags, member)

static const flag operation_flags[] = {
    {"kind", FLAG_CHOICE, AT(kind), "layer|rms", "an RMS norm takes the mean to be 0", .fallback = "layer"},
    {"axis", FLAG_INTEGER, AT(axis), "N", "a row spans this axis and those after it", "-1", -WK_MAX_RANK},
    {"epsilon", FLAG_NUMBER, AT(epsilon), "X", "added to the variance", .fallback = "1e-5"},
    {"pass", FLAG_CHOICE, AT(pass), "forward|gradient", "y, or the gradients from x and dy",
     .fallback = "forward"},
    {"shape", FLAG_LIST, AT(shape), "N,N,...",
     "random data of this shape, with a scale and a layer norm's bias", .fallback = "1024,1024"},
    {0},
};

static const flag file_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "x"},
    {"scale", FLAG_TEXT, AT(scale), "FILE.npy", .help = "of any shape that broadcasts to a row's"},
    {"bias", FLAG_TEXT, AT(bias), "FILE.npy", .help = "likewise"},
    {"grad-output", FLAG_TEXT, AT(grad_output), "FILE.npy", .help = "dy"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where to write y or dx"},
    {"mean", FLAG_TEXT, AT(mean), "FILE.npy", .help = "where to write each row's mean"},
    {"inverse-deviation", FLAG_TEXT, AT(inverse_deviation), "FILE.npy",
     .help = "and its 1 / sqrt(variance + epsilon)"},
    {"grad-scale", FLAG_TEXT, AT(grad_scale), "FILE.npy",
     .help = "where to write dscale, which has a row's shape"},
    {"grad-bias", FLAG_TEXT, AT(grad_bias), "FILE.npy", .help = "and dbias"},
    {0},
};

static const flag_group groups[] = {
    {"Operation", operation_flags, 0},
    {"Files", file_flags, 0},
    {"Running", float_running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command norm_command = {
    .syntax = {.command = "norm",
               .summary =
                   "Normalise each row, as a layer norm or an RMS norm, or take the gradients of that.\n"
                   "The gradients' time leaves out the forward pass, which runs once before them.",
               .examples =
                   "  warpknit norm --kind=layer --input=x.npy --scale=g.npy --bias=b.npy --output=y.npy\n"
                   "  warpknit norm --kind=rms --shape=16384,4096 --dtype=bf16 --pass=gradient --ref-check\n",
               .groups = groups},
    .flags_size = sizeof(norm_flags),
    .run = run,
};
