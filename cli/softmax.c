#include "command.h"
#include "tensor_job.h"

#include "reference/rows.h"

#include <inttypes.h>

typedef struct {
    common_flags common;
    flag_value axis, logarithm, pass, shape, input, grad_output, output;
} softmax_flags;

typedef struct {
    wk_softmax_desc forward;
    wk_softmax_gradient_desc gradient;
} softmax;

/* The gradient starts from x too, and derives y from it. */
enum { X, DY, Y };

static const softmax *softmax_of(const job *j)
{
    return j->operation;
}

static bool is_gradient(const job *j)
{
    return softmax_of(j)->gradient.dx != NULL;
}

static wk_softmax_args forward_args(const job *j, bool on_host)
{
    return (wk_softmax_args){sizeof(wk_softmax_args), data_of(&j->inputs[X], on_host),
                             data_of(is_gradient(j) ? &j->inputs[Y] : &j->result, on_host)};
}

static wk_softmax_gradient_args gradient_args(const job *j, bool on_host)
{
    return (wk_softmax_gradient_args){sizeof(wk_softmax_gradient_args), data_of(&j->inputs[Y], on_host),
                                      data_of(&j->inputs[DY], on_host), data_of(&j->result, on_host)};
}

static wk_status plan(const job *j, wk_plan **made)
{
    return is_gradient(j)
               ? wk_softmax_gradient_plan(j->session->device, &softmax_of(j)->gradient, &j->options, made)
               : wk_softmax_plan(j->session->device, &softmax_of(j)->forward, &j->options, made);
}

static wk_status derive(const job *j)
{
    const wk_softmax_args args = forward_args(j, false);
    const wk_plan_options options = tensor_job_deriving_options(j);
    return wk_softmax(j->session->device, &softmax_of(j)->forward, &args, &options, NULL);
}

static wk_status launch(const job *j)
{
    const wk_softmax_args forward = forward_args(j, false);
    const wk_softmax_gradient_args gradient = gradient_args(j, false);
    return is_gradient(j) ? wk_softmax_gradient_run(j->plan, &gradient, j->workspace, NULL)
                          : wk_softmax_run(j->plan, &forward, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_softmax_args forward = forward_args(j, true);
    const wk_softmax_gradient_args gradient = gradient_args(j, true);
    if (is_gradient(j))
        ref_softmax_gradient_check(&softmax_of(j)->gradient, &gradient, budget, found);
    else
        ref_softmax_check(&softmax_of(j)->forward, &forward, budget, found);
    return true;
}

static exit_status describe_gradient(tensor_job *t, const softmax_flags *flags, softmax *s)
{
    job *j = &t->job;
    const wk_tensor *x = &j->inputs[X].tensor;
    TRY(tensor_job_input(t, DY, "grad-output", flags->grad_output.text, 0, x));
    TRY(tensor_job_derived(t, Y, "softmax", x->dtype, x));
    j->inputs[X].only_derives = true;
    j->derive = derive;
    s->forward.y = &j->inputs[Y].tensor;
    s->gradient =
        (wk_softmax_gradient_desc){sizeof s->gradient, &s->forward, &j->inputs[DY].tensor, &j->result.tensor};
    append(j->problem, JOB_TEXT_BYTES, " pass=%s", flags->pass.text);
    return EXIT_OK;
}

static exit_status describe(tensor_job *t, const void *given, void *operation)
{
    const softmax_flags *flags = given;
    softmax *s = operation;
    job *j = &t->job;
    if (flags->grad_output.given && !flags->pass.integer)
        return fail(EXIT_BAD_INPUT, "--grad-output needs --pass=gradient");
    TRY(tensor_job_first_input(t, "input", flags->input.text, &flags->shape));
    s->forward =
        (wk_softmax_desc){sizeof s->forward, &j->inputs[X].tensor, &j->result.tensor, 0, flags->logarithm.on};
    TRY(tensor_job_row_axis(t, flags->axis.integer, &s->forward.axis));
    TRY(tensor_job_result(t, 0, "output", flags->output.text, 0, s->forward.x));
    append(j->problem, JOB_TEXT_BYTES, " axis=%" PRId32 "%s", s->forward.axis,
           flags->logarithm.on ? " log" : "");
    return flags->pass.integer ? describe_gradient(t, flags, s) : EXIT_OK;
}

static exit_status run(const void *flags)
{
    static const tensor_command kind = {"softmax", {plan, launch, check}, describe, sizeof(softmax)};
    return tensor_job_run(&kind, flags);
}

#define AT(member) offsetof(softmax_flags, member)

static const flag own_flags[] = {
    {"axis", FLAG_INTEGER, AT(axis), "N", "the axis that sums to 1; a negative one counts from the end", "-1",
     -WK_MAX_RANK},
    {"log", FLAG_SWITCH, AT(logarithm), .help = "give the logarithm"},
    {"pass", FLAG_CHOICE, AT(pass), "forward|gradient", "y, or dx from x and dy", .fallback = "forward"},
    {"shape", FLAG_LIST, AT(shape), "N,N,...", "random data of this shape, in place of files",
     .fallback = "1024,1024"},
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "x, in either pass"},
    {"grad-output", FLAG_TEXT, AT(grad_output), "FILE.npy", .help = "dy"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where to write y or dx"},
    {0},
};

static const flag_group groups[] = {
    {"Operation", own_flags, 0},
    {"Running", float_running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command softmax_command = {
    .syntax = {.command = "softmax",
               .summary = "Take a softmax or its logarithm along an axis, or the gradient of that.\n"
                          "The gradient's time leaves out the forward pass, which runs once before it.",
               .examples = "  warpknit softmax --axis=-1 --input=x.npy --output=y.npy\n"
                           "  warpknit softmax --shape=16384,4096 --dtype=f16 --pass=gradient --ref-check\n",
               .groups = groups},
    .flags_size = sizeof(softmax_flags),
    .run = run,
};
