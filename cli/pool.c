/* warpknit pool. */
#include "command.h"
#include "tensor_job.h"

#include "reference/reductions.h"

typedef struct {
    common_flags common;
    flag_value input, shape, output, layout, kind, window, stride, dilation, pad, is_global, ceil_mode,
        count_padding, indices, with_indices;
} pool_flags;

#define AT(field) offsetof(pool_flags, field)

static const flag problem_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "x"},
    {"shape", FLAG_LIST, AT(shape), "N,N,...", "random data of this shape, in place of a file",
     .fallback = "1,56,56,64"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where the result is saved"},
    {"layout", FLAG_CHOICE, AT(layout), "nhwc|nchw", "in memory, in files and in --shape",
     .fallback = "nhwc"},
    {"kind", FLAG_CHOICE, AT(kind), "max|average", "of each window", .fallback = "max"},
    {"window", FLAG_LIST, AT(window), "N[,N...]", "one value, or one for each axis", .minimum = 1},
    {"stride", FLAG_LIST, AT(stride), "N[,N...]", "likewise", "1", 1},
    {"dilation", FLAG_LIST, AT(dilation), "N[,N...]", "likewise", "1", 1},
    {"pad", FLAG_LIST, AT(pad), "N[,N...]", "likewise, or top,left,bottom,right", "0", 0},
    {"global", FLAG_SWITCH, AT(is_global), .help = "the window is the whole image"},
    {"ceil-mode", FLAG_SWITCH, AT(ceil_mode), .help = "a last window may overhang the padding"},
    {"count-padding", FLAG_SWITCH, AT(count_padding), .help = "in an average's divisor"},
    {"indices", FLAG_TEXT, AT(indices), "FILE.npy",
     .help = "where each maximum's place in its image is saved"},
    {"with-indices", FLAG_SWITCH, AT(with_indices), .help = "compute those without saving them"},
    {0},
};

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_pool_plan(j->session->device, j->operation, &j->options, made);
}

static wk_pool_args args_of(const job *j, bool on_host)
{
    return (wk_pool_args){sizeof(wk_pool_args), data_of(&j->inputs[0], on_host),
                          data_of(&j->results[0], on_host), data_of(&j->results[1], on_host)};
}

static wk_status launch(const job *j)
{
    const wk_pool_args args = args_of(j, false);
    return wk_pool_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_pool_args args = args_of(j, true);
    ref_pool_check(j->operation, &args, budget, found);
    return true;
}

/* `trailing` is NULL unless the list may go on with a value for each axis's other side. */
static exit_status read_list(job *j, const char *name, const flag_value *value, int64_t *leading,
                             int64_t *trailing)
{
    const int axes = j->inputs[0].tensor.rank - 2;
    if (value->count != 1 && value->count != axes && (!trailing || value->count != 2 * axes))
        return fail(EXIT_BAD_INPUT, "--%s is %s; %dD pooling takes one value, or one for each axis%s", name,
                    value->text, axes, trailing ? ", or all the leading and then all the trailing ones" : "");
    for (int axis = 0; axis < axes; axis++) {
        leading[axis] = value->list[axis % value->count];
        if (trailing)
            trailing[axis] = value->list[(axes + axis) % value->count];
    }
    append(j->problem, JOB_TEXT_BYTES, " %s=%s", name, value->text);
    return EXIT_OK;
}

static exit_status read_geometry(job *j, const pool_flags *flags, wk_pool_desc *desc)
{
    if (desc->x->rank < 3 || desc->x->rank > 5)
        return fail(EXIT_BAD_INPUT, "the input has %d axes; it must have 3, 4 or 5", desc->x->rank);
    if (desc->is_global &&
        (flags->window.given || flags->stride.given || flags->dilation.given || flags->pad.given))
        return fail(EXIT_BAD_INPUT, "--global cannot go with --window, --stride, --dilation or --pad");
    if (desc->is_global)
        return EXIT_OK;
    if (!flags->window.given)
        return fail(EXIT_BAD_INPUT, "--window=N[,N...] is needed, or --global");
    TRY(read_list(j, "window", &flags->window, desc->window, NULL));
    TRY(read_list(j, "stride", &flags->stride, desc->stride, NULL));
    TRY(read_list(j, "dilation", &flags->dilation, desc->dilation, NULL));
    return read_list(j, "pad", &flags->pad, desc->pad_before, desc->pad_after);
}

static exit_status describe(tensor_job *t, const void *given, void *operation)
{
    const pool_flags *flags = given;
    const bool has_indices = flags->indices.text || flags->with_indices.on;
    job *j = &t->job;
    wk_pool_desc *desc = operation;
    if (flags->kind.integer == WK_POOL_MAX ? flags->count_padding.on : has_indices)
        return fail(EXIT_BAD_INPUT, "--kind is %s; indices go with max, and --count-padding with average",
                    flags->kind.text);
    j->layout = (file_layout)flags->layout.integer;
    t->integer_bits = flags->kind.integer == WK_POOL_MAX ? 8 : 0;
    TRY(tensor_job_first_input(t, "input", flags->input.text, &flags->shape));
    *desc = (wk_pool_desc){sizeof *desc,
                           (wk_pool_kind)flags->kind.integer,
                           &j->inputs[0].tensor,
                           .is_global = flags->is_global.on,
                           .ceil_mode = flags->ceil_mode.on,
                           .count_padding = flags->count_padding.on};
    append(j->problem, JOB_TEXT_BYTES, " layout=%s kind=%s%s%s%s%s", flags->layout.text, flags->kind.text,
           desc->is_global ? " global" : "", desc->ceil_mode ? " ceil-mode" : "",
           desc->count_padding ? " count-padding" : "", has_indices ? " with-indices" : "");
    TRY(read_geometry(j, flags, desc));

    wk_tensor like = {.rank = desc->x->rank};
    TRY(from_library(wk_pool_output_shape(desc, like.shape)));
    TRY(tensor_job_result(t, 0, "output", flags->output.text, 0, &like));
    if (has_indices)
        TRY(tensor_job_result(t, 1, "indices", flags->indices.text, WK_S64, &like));
    desc->y = tensor_of(&j->results[0]);
    desc->indices = tensor_of(&j->results[1]);
    return EXIT_OK;
}

static exit_status run(const void *flags)
{
    static const tensor_command kind = {"pool", {plan, launch, check}, describe, sizeof(wk_pool_desc)};
    return tensor_job_run(&kind, flags);
}

static const flag_group groups[] = {
    {"Problem", problem_flags, 0},
    {"Running", pool_running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command pool_command = {
    .syntax = {"pool", "Take the maximum or the average of each window of an image.",
               "  warpknit pool --kind=max --window=3,3 --stride=2,2 --pad=1,1 --input=x.npy --output=y.npy\n"
               "  warpknit pool --kind=average --global --shape=32,2048,7,7 --layout=nchw --ref-check\n",
               groups},
    .flags_size = sizeof(pool_flags),
    .run = run,
};
