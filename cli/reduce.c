/* warpknit reduce. */
#include "command.h"
#include "tensor_job.h"

#include "reference/reductions.h"

#include <string.h>

typedef struct {
    common_flags common;
    flag_value input, shape, output, op, axes, keep_axes, variance, with_variance, correction, last_of_ties;
} reduce_flags;

#define AT(field) offsetof(reduce_flags, field)

static const flag problem_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "x"},
    {"shape", FLAG_LIST, AT(shape), "N,N,...", "random data of this shape, in place of a file",
     .fallback = "1024,1024"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where the result is saved"},
    {"op", FLAG_CHOICE, AT(op), "sum|sum-of-magnitudes|min|max|argmax|mean", "what is made of the elements",
     .fallback = "sum"},
    {"axes", FLAG_TEXT, AT(axes), "N[,N...]|all|none",
     "those that are reduced; negative ones count from the end", .fallback = "all"},
    {"keep-axes", FLAG_SWITCH, AT(keep_axes), .help = "leave them in the result, with length 1"},
    {"variance", FLAG_TEXT, AT(variance), "FILE.npy",
     .help = "where the variance that comes with a mean is saved"},
    {"with-variance", FLAG_SWITCH, AT(with_variance), .help = "compute it without saving it"},
    {"correction", FLAG_INTEGER, AT(correction), "N", "the variance of n elements is divided by n - N", "0",
     0},
    {"last-of-ties", FLAG_SWITCH, AT(last_of_ties), .help = "argmax gives the last of equal elements"},
    {0},
};

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_reduce_plan(j->session->device, j->operation, &j->options, made);
}

static wk_reduce_args args_of(const job *j, bool on_host)
{
    return (wk_reduce_args){sizeof(wk_reduce_args), data_of(&j->inputs[0], on_host),
                            data_of(&j->results[0], on_host), data_of(&j->results[1], on_host)};
}

static wk_status launch(const job *j)
{
    const wk_reduce_args args = args_of(j, false);
    return wk_reduce_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_reduce_args args = args_of(j, true);
    ref_reduce_check(j->operation, &args, budget, found);
    return true;
}

static exit_status parse_axes(const char *text, int rank, flag_value *axes)
{
    static const flag list_flag[] = {{"axes", FLAG_LIST, 0, "N[,N...]|all|none", .minimum = INT64_MIN}, {0}};
    const flag_syntax syntax = {"reduce", .groups = (const flag_group[]){{"", list_flag, 0}, {0}}};
    flag_error error;
    if (strcmp(text, "all") == 0 || strcmp(text, "none") == 0) {
        *axes = (flag_value){.count = text[0] == 'a' ? rank : 0, .list = {0, 1, 2, 3, 4, 5, 6, 7}};
        return EXIT_OK;
    }
    if (flags_parse(&syntax, 2, (char *[]){"--axes", (char *)text}, axes, &error) != FLAGS_PARSED)
        return fail(EXIT_BAD_INPUT,
                    "--axes is %s; it must be all, none, or up to %d integers with commas between them", text,
                    FLAG_MAX_LIST);
    return EXIT_OK;
}

/* Gives the results' shape too. */
static exit_status read_axes(const tensor_job *t, const reduce_flags *flags, wk_reduce_desc *desc,
                             wk_tensor *like)
{
    flag_value axes = {0};
    bool is_reduced[WK_MAX_RANK] = {0};
    TRY(parse_axes(flags->axes.text, desc->x->rank, &axes));
    for (int i = 0; i < axes.count; i++) {
        TRY(tensor_job_axis(t, "axes", axes.list[i], &desc->axes[i]));
        if (is_reduced[desc->axes[i]])
            return fail(EXIT_BAD_INPUT, "--axes is %s, which names axis %d twice", flags->axes.text,
                        desc->axes[i]);
        is_reduced[desc->axes[i]] = true;
    }
    desc->axis_count = axes.count;
    for (int axis = 0; axis < desc->x->rank; axis++)
        if (!is_reduced[axis] || flags->keep_axes.on)
            like->shape[like->rank++] = is_reduced[axis] ? 1 : desc->x->shape[axis];
    return EXIT_OK;
}

static exit_status check_settings(const reduce_flags *flags, bool has_variance)
{
    if (has_variance && flags->op.integer != WK_REDUCE_MEAN)
        return fail(EXIT_BAD_INPUT, "a variance comes with --op=mean, and --op is %s", flags->op.text);
    if (flags->correction.given && !has_variance)
        return fail(EXIT_BAD_INPUT, "--correction needs --variance or --with-variance");
    if (flags->correction.integer > INT32_MAX)
        return fail(EXIT_BAD_INPUT, "--correction is %s; it must be below 2^31", flags->correction.text);
    if (flags->last_of_ties.on && flags->op.integer != WK_REDUCE_ARGMAX)
        return fail(EXIT_BAD_INPUT, "--last-of-ties goes with --op=argmax, and --op is %s", flags->op.text);
    return EXIT_OK;
}

static exit_status describe(tensor_job *t, const void *given, void *operation)
{
    const reduce_flags *flags = given;
    const bool has_variance = flags->variance.text || flags->with_variance.on;
    const bool counts = flags->op.integer == WK_REDUCE_ARGMAX && !flags->common.out_dtype.given;
    job *j = &t->job;
    wk_reduce_desc *desc = operation;
    wk_tensor like = {0};
    TRY(check_settings(flags, has_variance));
    const int64_t op = flags->op.integer;
    t->integer_bits = op == WK_REDUCE_MIN || op == WK_REDUCE_MAX || op == WK_REDUCE_ARGMAX ? 8 : 0;
    TRY(tensor_job_first_input(t, "input", flags->input.text, &flags->shape));
    *desc = (wk_reduce_desc){sizeof *desc, (wk_reduce_op)flags->op.integer, &j->inputs[0].tensor,
                             .correction = (int32_t)flags->correction.integer,
                             .last_of_ties = flags->last_of_ties.on};
    TRY(read_axes(t, flags, desc, &like));
    TRY(tensor_job_result(t, 0, "output", flags->output.text, counts ? WK_S64 : 0, &like));
    if (has_variance)
        TRY(tensor_job_result(t, 1, "variance", flags->variance.text, 0, &like));
    desc->y = tensor_of(&j->results[0]);
    desc->variance = tensor_of(&j->results[1]);
    append(j->problem, JOB_TEXT_BYTES, " op=%s axes=%s%s%s", flags->op.text, flags->axes.text,
           flags->keep_axes.on ? " keep-axes" : "", flags->last_of_ties.on ? " last-of-ties" : "");
    if (has_variance)
        append(j->problem, JOB_TEXT_BYTES, " with-variance correction=%d", desc->correction);
    return EXIT_OK;
}

static exit_status run(const void *flags)
{
    static const tensor_command kind = {"reduce", {plan, launch, check}, describe, sizeof(wk_reduce_desc)};
    return tensor_job_run(&kind, flags);
}

static const flag_group groups[] = {
    {"Problem", problem_flags, 0},
    {"Running", reduce_running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command reduce_command = {
    .syntax = {"reduce", "Sum, average or compare the elements along some axes.",
               "  warpknit reduce --op=sum --axes=1 --input=x.npy --output=y.npy\n"
               "  warpknit reduce --op=mean --with-variance --shape=4096,4096 --axes=0 --ref-check\n",
               groups},
    .flags_size = sizeof(reduce_flags),
    .run = run,
};
