/* The attention command, for both passes. */
#include "command.h"
#include "tensor_job.h"

#include "reference/attention.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    common_flags common;
    flag_value shape, key_heads, keys, value_size;
    flag_value causal, scale, layout, pass;
    flag_value query, key, value, mask, output, log_sum_exp;
    flag_value grad_output, grad_query, grad_key, grad_value;
} attention_flags;

enum { QUERY, KEY, VALUE, MASK, DY, GIVEN_Y, GIVEN_LOG_SUM_EXP };
enum { Y, LOG_SUM_EXP };
enum { BATCH, HEADS, LENGTH, SIZE, RANK };

typedef struct {
    wk_attention_desc forward;
    wk_attention_gradient_desc gradient;                        /* zeros in the forward pass */
    wk_tensor inputs[JOB_MAX_INPUTS], results[JOB_MAX_RESULTS]; /* the job's, with their axes as in BHSD */
    float scale;
} attention;

static wk_status plan(const job *j, wk_plan **made)
{
    const attention *a = j->operation;
    return a->gradient.size ? wk_attention_gradient_plan(j->session->device, &a->gradient, &j->options, made)
                            : wk_attention_plan(j->session->device, &a->forward, &j->options, made);
}

static wk_attention_args forward_args(const job *j, const operand *outputs, bool on_host)
{
    const operand *in = j->inputs;
    return (wk_attention_args){sizeof(wk_attention_args),
                               data_of(&in[QUERY], on_host),
                               data_of(&in[KEY], on_host),
                               data_of(&in[VALUE], on_host),
                               data_of(&in[MASK], on_host),
                               data_of(&outputs[Y], on_host),
                               data_of(&outputs[LOG_SUM_EXP], on_host)};
}

static wk_attention_gradient_args gradient_args(const job *j, bool on_host)
{
    const wk_attention_args forward = forward_args(j, &j->inputs[GIVEN_Y], on_host);
    return (wk_attention_gradient_args){.size = sizeof(wk_attention_gradient_args),
                                        .query = forward.query,
                                        .key = forward.key,
                                        .value = forward.value,
                                        .mask = forward.mask,
                                        .y = forward.y,
                                        .log_sum_exp = forward.log_sum_exp,
                                        .dy = data_of(&j->inputs[DY], on_host),
                                        .dquery = data_of(&j->results[QUERY], on_host),
                                        .dkey = data_of(&j->results[KEY], on_host),
                                        .dvalue = data_of(&j->results[VALUE], on_host)};
}

static wk_status launch(const job *j)
{
    const attention *a = j->operation;
    const wk_attention_args forward = forward_args(j, j->results, false);
    const wk_attention_gradient_args gradient = gradient_args(j, false);
    return a->gradient.size ? wk_attention_gradient_run(j->plan, &gradient, j->workspace, NULL)
                            : wk_attention_run(j->plan, &forward, j->workspace, NULL);
}

static bool check(const job *j, int64_t budget, ref_report *found)
{
    const attention *a = j->operation;
    const wk_attention_args forward = forward_args(j, j->results, true);
    const wk_attention_gradient_args gradient = gradient_args(j, true);
    return a->gradient.size ? ref_attention_gradient_check(&a->gradient, &gradient, budget, found)
                            : ref_attention_check(&a->forward, &forward, budget, found);
}

/* A pin is for the gradient. */
static wk_status run_forward_pass(const job *j)
{
    const wk_attention_args args = forward_args(j, &j->inputs[GIVEN_Y], false);
    wk_plan_options options = j->options;
    options.pin = NULL;
    options.effort = WK_EFFORT_MODEL;
    return wk_attention(j->session->device, &((const attention *)j->operation)->forward, &args, &options,
                        NULL);
}

/* Operands keep the order of axes that their files have. This turns that into BHSD, and back. */
static wk_tensor reordered(const attention_flags *flags, wk_tensor tensor)
{
    const wk_tensor given = tensor;
    for (int axis = HEADS; flags->layout.integer == 1 && axis <= LENGTH; axis++) {
        tensor.shape[axis] = given.shape[HEADS + LENGTH - axis];
        tensor.strides[axis] = given.strides[HEADS + LENGTH - axis];
    }
    return tensor;
}

static exit_status check_rank(const operand *o)
{
    if (o->tensor.rank == RANK)
        return EXIT_OK;
    return fail(EXIT_BAD_INPUT, "the %s has %d axes; it must have 4: batch, heads, length and head size",
                o->role, o->tensor.rank);
}

static exit_status refuse_any(const flag_value *const values[3], const char *message)
{
    for (int i = 0; i < 3; i++)
        if (values[i]->given)
            return fail(EXIT_BAD_INPUT, "%s", message);
    return EXIT_OK;
}

static exit_status check_flags(const attention_flags *f, bool backward)
{
    if (f->query.given)
        TRY(refuse_any(
            (const flag_value *[]){&f->key_heads, &f->keys, &f->value_size},
            "--key-heads, --keys and --value-size are for random data; files give their own sizes"));
    if (backward)
        return refuse_any((const flag_value *[]){&f->output, &f->log_sum_exp, &f->output},
                          "--output and --log-sum-exp are the forward pass's; --pass=gradient writes "
                          "--grad-query, --grad-key and --grad-value");
    if (f->grad_output.given)
        return fail(EXIT_BAD_INPUT, "--grad-output needs --pass=gradient");
    return refuse_any((const flag_value *[]){&f->grad_query, &f->grad_key, &f->grad_value},
                      "--grad-query, --grad-key and --grad-value need --pass=gradient");
}

static void set_size(wk_tensor *tensor, int axis, const flag_value *size)
{
    if (size->given)
        tensor->shape[axis] = size->integer;
}

/* The operands have one type, which a float64 or int64 file leaves to the others. */
static void match_type(tensor_job *t, int slot)
{
    operand *in = t->job.inputs;
    for (int other = QUERY; other <= VALUE; other++)
        if (in[slot].file && in[other].file && tensor_file_gives_way(in[slot].file, in[other].file))
            in[slot].tensor.dtype = in[other].tensor.dtype;
}

/* It keeps its type, whatever --dtype says. */
static exit_status open_mask(tensor_job *t, const char *path)
{
    const tensor_file *file = &t->files[MASK];
    TRY(tensor_job_input(t, MASK, "mask", path, WK_F32, NULL));
    if (file->array.type.kind != NPY_FLOAT && file->array.type.kind != NPY_BOOL)
        return fail_for_file(file,
                             "holds %s, which could mean either kind of mask; save it as bool to say which "
                             "keys are seen, or as floats to add to the scores",
                             npy_type_name(file->array.type));
    t->job.inputs[MASK].tensor.dtype = tensor_file_dtype(file);
    return EXIT_OK;
}

static exit_status open_inputs(tensor_job *t, const attention_flags *f)
{
    const operand *in = t->job.inputs;
    TRY(tensor_job_first_input(t, "query", f->query.text, &f->shape));
    TRY(check_rank(&in[QUERY]));
    wk_tensor like = reordered(f, in[QUERY].tensor);
    set_size(&like, HEADS, &f->key_heads);
    set_size(&like, LENGTH, &f->keys);
    like = reordered(f, like);
    TRY(tensor_job_input(t, KEY, "key", f->key.text, 0, &like));
    TRY(check_rank(&in[KEY]));
    set_size(&like, SIZE, &f->value_size);
    TRY(tensor_job_input(t, VALUE, "value", f->value.text, 0, &like));
    TRY(check_rank(&in[VALUE]));
    for (int slot = QUERY; slot <= VALUE; slot++)
        match_type(t, slot);
    return f->mask.text ? open_mask(t, f->mask.text) : EXIT_OK;
}

static exit_status name_results(tensor_job *t, const attention_flags *f, bool backward)
{
    const operand *in = t->job.inputs;
    wk_tensor y = in[QUERY].tensor, statistic = reordered(f, y);
    y.shape[SIZE] = in[VALUE].tensor.shape[SIZE];
    statistic.rank = RANK - 1;
    if (!backward) {
        TRY(tensor_job_result(t, Y, "output", f->output.text, 0, &y));
        return f->log_sum_exp.text
                   ? tensor_job_result(t, LOG_SUM_EXP, "log-sum-exp", f->log_sum_exp.text, WK_F32, &statistic)
                   : EXIT_OK;
    }
    TRY(tensor_job_input(t, DY, "grad-output", f->grad_output.text, 0, &y));
    TRY(check_rank(&in[DY]));
    match_type(t, DY);
    TRY(tensor_job_derived(t, GIVEN_Y, "output", y.dtype, &y));
    TRY(tensor_job_derived(t, GIVEN_LOG_SUM_EXP, "log-sum-exp", WK_F32, &statistic));
    t->job.derive = run_forward_pass;
    TRY(tensor_job_result(t, QUERY, "grad-query", f->grad_query.text, 0, &in[QUERY].tensor));
    TRY(tensor_job_result(t, KEY, "grad-key", f->grad_key.text, 0, &in[KEY].tensor));
    return tensor_job_result(t, VALUE, "grad-value", f->grad_value.text, 0, &in[VALUE].tensor);
}

static void fill_descriptors(const job *j, const attention_flags *f, bool backward, attention *a)
{
    for (int i = 0; i < JOB_MAX_INPUTS; i++)
        a->inputs[i] = reordered(f, j->inputs[i].tensor);
    for (int i = 0; i < JOB_MAX_RESULTS; i++)
        a->results[i] = reordered(f, j->results[i].tensor);
    a->scale = f->scale.number;
    a->forward = (wk_attention_desc){
        .size = sizeof a->forward,
        .query = &a->inputs[QUERY],
        .key = &a->inputs[KEY],
        .value = &a->inputs[VALUE],
        .y = backward ? &a->inputs[GIVEN_Y] : &a->results[Y],
        .mask = tensor_of(&j->inputs[MASK]),
        .causal = f->causal.on,
        .scale = f->scale.given ? &a->scale : NULL,
        .log_sum_exp = tensor_of(backward ? &j->inputs[GIVEN_LOG_SUM_EXP] : &j->results[LOG_SUM_EXP])};
    if (backward)
        a->gradient = (wk_attention_gradient_desc){sizeof a->gradient, &a->forward,      &a->inputs[DY],
                                                   &a->results[QUERY], &a->results[KEY], &a->results[VALUE]};
}

/* Of the products for the scores that are not hidden causally: two forward, and five backward. */
static double count_operations(const attention *a)
{
    const int64_t *query = a->inputs[QUERY].shape, *value = a->inputs[VALUE].shape;
    const double queries = (double)query[LENGTH], keys = (double)value[LENGTH], side = fmin(queries, keys);
    const double scores =
        a->forward.causal ? side * (side + 1) / 2 + (queries - side) * keys : queries * keys;
    const double size = (double)query[SIZE], value_size = (double)value[SIZE];
    const double columns = a->gradient.size ? 3 * size + 2 * value_size : size + value_size;
    return 2 * (double)query[BATCH] * (double)query[HEADS] * scores * columns;
}

static exit_status describe(tensor_job *t, const void *given, void *operation)
{
    const attention_flags *f = given;
    const bool backward = f->pass.integer == 1;
    attention *a = operation;
    job *j = &t->job;
    TRY(check_flags(f, backward));
    TRY(open_inputs(t, f));
    TRY(name_results(t, f, backward));
    fill_descriptors(j, f, backward, a);
    j->operations = count_operations(a);
    const int64_t *value = a->inputs[VALUE].shape;
    append(j->problem, JOB_TEXT_BYTES,
           " layout=%s key-heads=%" PRId64 " keys=%" PRId64 " value-size=%" PRId64 " pass=%s%s",
           f->layout.text, value[HEADS], value[LENGTH], value[SIZE], f->pass.text,
           f->causal.on ? " causal" : "");
    if (f->scale.given)
        append(j->problem, JOB_TEXT_BYTES, " scale=%g", (double)a->scale);
    if (f->mask.text)
        append(j->problem, JOB_TEXT_BYTES, " mask=%s", wk_dtype_name(a->forward.mask->dtype));
    return EXIT_OK;
}

static exit_status run(const void *flags)
{
    static const tensor_command kind = {"attention", {plan, launch, check}, describe, sizeof(attention)};
    return tensor_job_run(&kind, flags);
}

#define AT(member) offsetof(attention_flags, member)

static const flag size_flags[] = {
    {"shape", FLAG_LIST, AT(shape), "N,N,N,N", "the query's, in the order of --layout",
     .fallback = "1,8,256,64"},
    {"key-heads", FLAG_INTEGER, AT(key_heads), "N", "of keys and values, if fewer than the query's", NULL, 1},
    {"keys", FLAG_INTEGER, AT(keys), "N", "if not as many as the queries", NULL, 1},
    {"value-size", FLAG_INTEGER, AT(value_size), "N", "if not the head size", NULL, 1},
    {0},
};

static const flag operation_flags[] = {
    {"causal", FLAG_SWITCH, AT(causal), .help = "query i sees no key after key i"},
    {"scale", FLAG_NUMBER, AT(scale), "X", .help = "of the scores, if not 1 / sqrt(head size)"},
    {"layout", FLAG_CHOICE, AT(layout), "bhsd|bshd", "of all but the mask and the log-sum-exp", "bhsd", 0},
    {"pass", FLAG_CHOICE, AT(pass), "forward|gradient", "a gradient first runs forward, untimed", "forward",
     0},
    {0},
};

static const flag file_flags[] = {
    {"query", FLAG_TEXT, AT(query), "FILE.npy", .help = "batch, heads, queries, head size"},
    {"key", FLAG_TEXT, AT(key), "FILE.npy", .help = "batch, key heads, keys, head size"},
    {"value", FLAG_TEXT, AT(value), "FILE.npy", .help = "batch, key heads, keys, value size"},
    {"mask", FLAG_TEXT, AT(mask), "FILE.npy",
     .help = "true to see a key, or a number to add; broadcasts to batch, heads, queries, keys"},
    {"output", FLAG_TEXT, AT(output), "FILE.npy", .help = "where to write y"},
    {"log-sum-exp", FLAG_TEXT, AT(log_sum_exp), "FILE.npy", .help = "and the softmax's statistic"},
    {"grad-output", FLAG_TEXT, AT(grad_output), "FILE.npy", .help = "dy, for the gradient"},
    {"grad-query", FLAG_TEXT, AT(grad_query), "FILE.npy", .help = "where to write the query's gradient"},
    {"grad-key", FLAG_TEXT, AT(grad_key), "FILE.npy", .help = "and the key's"},
    {"grad-value", FLAG_TEXT, AT(grad_value), "FILE.npy", .help = "and the value's"},
    {0},
};

static const flag_group groups[] = {
    {"Sizes of random data", size_flags, 0},
    {"Operation", operation_flags, 0},
    {"Files", file_flags, 0},
    {"Running", float_running_flags, AT(common)},
    {"Choice of kernel", planning_flags, AT(common)},
    {0},
};

const command attention_command = {
    .syntax = {.command = "attention",
               .summary = "Attend: y = softmax(scale * query key^T + mask) value, or find its gradients.",
               .examples =
                   "  warpknit attention --query=q.npy --key=k.npy --value=v.npy --causal --output=y.npy\n"
                   "  warpknit attention --shape=4,16,4096,128 --dtype=bf16 --pass=gradient\n",
               .groups = groups},
    .flags_size = sizeof(attention_flags),
    .run = run,
};
