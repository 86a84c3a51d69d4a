/* warpknit map, convert and permute: one operation, with three sets of flags. */
#include "activation.h"
#include "command.h"
#include "tensor_job.h"

#include "reference/check.h"
#include "reference/map.h"

#include <string.h>

enum { SCALE_SLOT = WK_MAX_MAP_INPUTS, LARGEST_ZERO_POINT = 1 << 24 };

typedef struct {
    common_flags common;
    flag_value input, shape, output, op, expression, alpha, activation, axes;
    flag_value scale, input_zero_point, output_zero_point;
} map_flags;

typedef struct {
    wk_map_desc desc;
    wk_tensor permuted;
} map_operation;

static wk_status plan(const job *j, wk_plan **made)
{
    return wk_map_plan(j->session->device, j->operation, &j->options, made);
}

static wk_map_args args_of(const job *j, bool on_host)
{
    wk_map_args args = WK_MAP_ARGS_INIT;
    for (int slot = 0; slot < WK_MAX_MAP_INPUTS; slot++)
        args.inputs[slot] = data_of(&j->inputs[slot], on_host);
    args.out_scale = data_of(&j->inputs[SCALE_SLOT], on_host);
    args.y = data_of(&j->result, on_host);
    return args;
}

static wk_status launch(const job *j)
{
    const wk_map_args args = args_of(j, false);
    return wk_map_run(j->plan, &args, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const wk_map_args args = args_of(j, true);
    return ref_map_check(j->operation, &args, budget, found);
}

static void mention(job *j, const char *name, const flag_value *value)
{
    if (value->given)
        append(j->problem, JOB_TEXT_BYTES, " %s=%s", name, value->text);
}

static exit_status read_zero_point(const char *name, const flag_value *value, int32_t *zero_point)
{
    tensor_file file;
    exit_status status = tensor_file_open_values(&file, name, value->text);
    if (status == EXIT_OK)
        status = tensor_file_zero_point(&file, -LARGEST_ZERO_POINT, LARGEST_ZERO_POINT, zero_point);
    tensor_file_close(&file);
    return status;
}

/* Sets the result, of this shape, and how values are quantised on their way to it. */
static exit_status describe_result(tensor_job *t, const map_flags *f, const wk_tensor *like,
                                   wk_map_desc *desc)
{
    job *j = &t->job;
    tensor_file *scale = &t->files[SCALE_SLOT];
    TRY(tensor_job_result(t, 0, "output", f->output.text, 0, like));
    TRY(read_zero_point("input-zero-point", &f->input_zero_point, &desc->in_zero_point));
    TRY(read_zero_point("output-zero-point", &f->output_zero_point, &desc->out_zero_point));
    TRY(tensor_file_open_values(scale, "scale", f->scale.text));
    if (scale->path) {
        const int rank = tensor_file_count(scale) == 1 ? 0 : scale->array.rank;
        j->inputs[SCALE_SLOT] =
            (operand){"scale", wk_tensor_contiguous(WK_F32, rank, scale->shape), .file = scale};
    }
    desc->out_scale = tensor_of(&j->inputs[SCALE_SLOT]);
    desc->y = tensor_of(&j->result);
    j->operations = (double)ref_count(desc->y);
    j->rounds_integers = desc->op != WK_MAP_COPY || desc->alpha != 1 || desc->activation != WK_IDENTITY ||
                         desc->in_zero_point || desc->out_zero_point || desc->out_scale;
    mention(j, "input-zero-point", &f->input_zero_point);
    mention(j, "scale", &f->scale);
    mention(j, "output-zero-point", &f->output_zero_point);
    return EXIT_OK;
}

static exit_status describe_first_input(tensor_job *t, const map_flags *f, wk_map_desc *desc)
{
    *desc = (wk_map_desc)WK_MAP_DESC_INIT;
    t->integer_bits = 64;
    TRY(tensor_job_first_input(t, "input", f->input.count ? f->input.texts[0] : f->input.text, &f->shape));
    desc->inputs[0] = tensor_of(&t->job.inputs[0]);
    return EXIT_OK;
}

/* As many as reach the last of the names a to f that it uses. */
static int inputs_of_expression(const char *text)
{
    static const char word[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    int inputs = 1;
    for (size_t length = 0; *text; text += length ? length : 1) {
        length = strspn(text, word);
        if (length == 1 && *text >= 'a' + inputs && *text < 'a' + WK_MAX_MAP_INPUTS)
            inputs = *text - 'a' + 1;
    }
    return inputs;
}

static exit_status describe_other_inputs(tensor_job *t, const map_flags *f, wk_map_desc *desc)
{
    int inputs = desc->op == WK_MAP_ADD || desc->op == WK_MAP_MULTIPLY ? 2 : 1;
    if (f->input.given)
        inputs = f->input.count;
    else if (desc->expression)
        inputs = inputs_of_expression(desc->expression);
    if (inputs > WK_MAX_MAP_INPUTS)
        return fail(EXIT_BAD_INPUT, "--input is given %d times; a map has at most %d", inputs,
                    WK_MAX_MAP_INPUTS);
    for (int slot = 1; slot < inputs; slot++) {
        TRY(tensor_job_input(t, slot, "input", f->input.texts[slot], 0, desc->inputs[0]));
        desc->inputs[slot] = tensor_of(&t->job.inputs[slot]);
        if (f->input.given && !f->common.dtype.given && tensor_file_gives_way(&t->files[0], &t->files[slot]))
            t->job.inputs[0].tensor.dtype = WK_F32; /* which is the result's type too */
    }
    return EXIT_OK;
}

static exit_status describe_map(tensor_job *t, const void *given, void *operation)
{
    const map_flags *f = given;
    wk_map_desc *desc = operation;
    wk_epilogue activation = WK_EPILOGUE_INIT;
    if (f->expression.given && f->op.given)
        return fail(EXIT_BAD_INPUT, "--expression takes the place of --op; give only one");
    if (f->expression.given && f->common.ref_check.on)
        return fail(EXIT_BAD_INPUT, "--ref-check cannot go with --expression, which only a GPU can evaluate");
    TRY(activation_parse(f->activation.text, &activation));
    TRY(describe_first_input(t, f, desc));
    desc->op = f->expression.given ? WK_MAP_EXPRESSION : (wk_map_op)f->op.integer;
    desc->expression = f->expression.text;
    desc->alpha = f->alpha.number;
    desc->activation = activation.activation;
    memcpy(desc->parameter, activation.parameter, sizeof desc->parameter);
    TRY(describe_other_inputs(t, f, desc));

    t->job.has_user_code = f->expression.given;
    mention(&t->job, "op", &f->op);
    mention(&t->job, "expression", &f->expression);
    mention(&t->job, "alpha", &f->alpha);
    mention(&t->job, "activation", &f->activation);
    wk_tensor like = {0};
    TRY(from_library(wk_map_output_shape(desc, &like.rank, like.shape)));
    return describe_result(t, f, &like, desc);
}

static exit_status describe_convert(tensor_job *t, const void *given, void *operation)
{
    wk_map_desc *desc = operation;
    TRY(describe_first_input(t, given, desc));
    return describe_result(t, given, desc->inputs[0], desc);
}

static exit_status describe_permute(tensor_job *t, const void *given, void *operation)
{
    const map_flags *f = given;
    map_operation *own = operation;
    TRY(describe_first_input(t, f, &own->desc));
    const int rank = own->desc.inputs[0]->rank;
    if (f->axes.given && f->axes.count != rank)
        return fail(EXIT_BAD_INPUT, "--axes has %d numbers; it must name each of the input's %d axes",
                    f->axes.count, rank);
    int32_t axes[WK_MAX_RANK] = {0};
    for (int place = 0; place < rank; place++)
        TRY(tensor_job_axis(t, "axes", f->axes.given ? f->axes.list[place] : rank - 1 - place, &axes[place]));
    TRY(from_library(wk_tensor_permute(own->desc.inputs[0], axes, &own->permuted)));
    own->desc.inputs[0] = &own->permuted;
    mention(&t->job, "axes", &f->axes);
    return describe_result(t, f, &own->permuted, &own->desc);
}

static exit_status run_map(const void *flags)
{
    return tensor_job_run(
        &(tensor_command){"map", {plan, launch, check}, describe_map, sizeof(map_operation)}, flags);
}

static exit_status run_convert(const void *flags)
{
    return tensor_job_run(
        &(tensor_command){"convert", {plan, launch, check}, describe_convert, sizeof(map_operation)}, flags);
}

static exit_status run_permute(const void *flags)
{
    return tensor_job_run(
        &(tensor_command){"permute", {plan, launch, check}, describe_permute, sizeof(map_operation)}, flags);
}

#define AT(member) offsetof(map_flags, member)

static const flag arithmetic_flags[] = {
    {"input", FLAG_TEXTS, AT(input), "FILE.npy", .help = "once for each of a, b and so on; they broadcast"},
    {"op", FLAG_CHOICE, AT(op), "copy|add|multiply|square", "what combines them", .fallback = "copy"},
    {"expression", FLAG_TEXT, AT(expression), "EXPRESSION",
     .help = "C in its place, such as 'a * b + 1'; on a GPU only"},
    {"alpha", FLAG_NUMBER, AT(alpha), "X", "multiplies what that gives", .fallback = "1"},
    {"activation", FLAG_TEXT, AT(activation), ACTIVATION_CHOICES, .help = "applied next"},
    {0},
};

static const flag convert_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "the tensor to convert to --out-dtype"},
    {0},
};

static const flag permute_flags[] = {
    {"input", FLAG_TEXT, AT(input), "FILE.npy", .help = "the tensor to permute"},
    {"axes", FLAG_LIST, AT(axes), "A,A,...", "the input's axes in their new order (default reversed)",
     .minimum = -WK_MAX_RANK},
    {0},
};

static const flag data_flags[] = {
    {"shape", FLAG_LIST, AT(shape), "N,N,...", "random data of this shape, in place of files",
     .fallback = "1024,1024"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where the result goes"},
    {"input-zero-point", FLAG_TEXT, AT(input_zero_point), "N|FILE.npy",
     .help = "taken from the first input before all else"},
    {"scale", FLAG_TEXT, AT(scale), "X|FILE.npy",
     .help = "multiplies the result, to whose shape it broadcasts"},
    {"output-zero-point", FLAG_TEXT, AT(output_zero_point), "N|FILE.npy", .help = "added last"},
    {0},
};

#define GROUPS(own)                                                                                 \
    (const flag_group[])                                                                            \
    {                                                                                               \
        {"Operation", own, 0}, {"Data", data_flags, 0}, {"Running", map_running_flags, AT(common)}, \
            {"Choice of kernel", planning_flags, AT(common)},                                       \
        {                                                                                           \
            0                                                                                       \
        }                                                                                           \
    }

const command map_command = {
    {"map", "Combine tensors element by element.",
     "  warpknit map --op=add --input=a.npy --input=b.npy --output=y.npy\n"
     "  warpknit map --expression='a * b + c' --shape=8192,8192 --dtype=bf16\n",
     GROUPS(arithmetic_flags)},
    sizeof(map_flags),
    run_map,
};

const command convert_command = {
    {"convert", "Convert a tensor to another type, or quantise it.",
     "  warpknit convert --input=x.npy --out-dtype=s8 --scale=12.5 --output=y.npy\n", GROUPS(convert_flags)},
    sizeof(map_flags),
    run_convert,
};

const command permute_command = {
    {"permute", "Reorder the axes of a tensor.",
     "  warpknit permute --input=x.npy --axes=0,2,3,1 --output=y.npy\n"
     "  warpknit permute --shape=8192,8192 --dtype=f16\n",
     GROUPS(permute_flags)},
    sizeof(map_flags),
    run_permute,
};
