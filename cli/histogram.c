/* warpknit histogram. */
#include "command.h"
#include "tensor_job.h"

#include "reference/reductions.h"

#include <stdlib.h>

typedef struct {
    common_flags common;
    flag_value input, shape, output, bins, range;
} histogram_flags;

#define AT(field) offsetof(histogram_flags, field)

static const flag problem_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "x"},
    {"shape", FLAG_LIST, AT(shape), "N,N,...", "random data of this shape, in place of a file",
     .fallback = "1024,1024"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where the result is saved"},
    {"bins", FLAG_INTEGER, AT(bins), "N", "of equal width", "256", 1},
    {"range", FLAG_TEXT, AT(range), "LOW,HIGH",
     .help = "both included; other values are not counted (default -4,4 for random data)"},
    {0},
};

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_histogram_plan(j->session->device, j->operation, &j->options, made);
}

static wk_histogram_args args_of(const job *j, bool on_host)
{
    return (wk_histogram_args){sizeof(wk_histogram_args), data_of(&j->inputs[0], on_host),
                               data_of(&j->results[0], on_host)};
}

static wk_status launch(const job *j)
{
    const wk_histogram_args args = args_of(j, false);
    return wk_histogram_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_histogram_args args = args_of(j, true);
    (void)budget;
    return ref_histogram_check(j->operation, &args, found);
}

static exit_status read_range(const char *text, wk_histogram_desc *desc)
{
    char *comma = NULL, *end = NULL;
    desc->lowest = strtof(text, &comma);
    if (comma != text && *comma == ',')
        desc->highest = strtof(comma + 1, &end);
    if (!end || end == comma + 1 || *end || !(desc->lowest < desc->highest))
        return fail(EXIT_BAD_INPUT, "--range is %s; it must be two numbers, the lower first, such as -4,4",
                    text);
    return EXIT_OK;
}

static exit_status describe(tensor_job *t, const void *given, void *operation)
{
    const histogram_flags *flags = given;
    const char *range = flags->range.text ? flags->range.text : "-4,4";
    job *j = &t->job;
    wk_histogram_desc *desc = operation;
    if (flags->input.text && !flags->range.text)
        return fail(EXIT_BAD_INPUT, "--input needs --range=LOW,HIGH");
    TRY(tensor_job_first_input(t, "input", flags->input.text, &flags->shape));
    TRY(tensor_job_result(t, 0, "output", flags->output.text, WK_S64,
                          &(wk_tensor){.rank = 1, .shape = {flags->bins.integer}}));
    *desc = (wk_histogram_desc){sizeof *desc, tensor_of(&j->inputs[0]), .y = tensor_of(&j->results[0])};
    append(j->problem, JOB_TEXT_BYTES, " bins=%s range=%s", flags->bins.text, range);
    return read_range(range, desc);
}

static exit_status run(const void *flags)
{
    static const tensor_command kind = {
        "histogram", {plan, launch, check}, describe, sizeof(wk_histogram_desc)};
    return tensor_job_run(&kind, flags);
}

static const flag_group groups[] = {
    {"Problem", problem_flags, 0},
    {"Running", histogram_running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command histogram_command = {
    .syntax = {"histogram", "Count the elements in bins of equal width.",
               "  warpknit histogram --bins=256 --range=-4,4 --input=x.npy --output=y.npy\n", groups},
    .flags_size = sizeof(histogram_flags),
    .run = run,
};
