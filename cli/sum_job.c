/* A sum of products as a job: its operands, its random data and its texts. */
#include "random.h"
#include "sum.h"

#include <inttypes.h>
#include <math.h>

double sum_elements(const wk_tensor *tensor)
{
    double product = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        product *= (double)tensor->shape[axis];
    return product;
}

static const tensor_file *if_given(const tensor_file *file)
{
    return file->path ? file : NULL;
}

/* Random data is only as wide as keeps the results in range: a kernel that is wrong saturates as well as one
 * that is right. `room` is the spread that suits alpha times a sum. */
static void add_factors(job *j, const sum_problem *p, const sum_files *files, double room)
{
    const wk_epilogue *epilogue = &p->epilogue;
    const double terms = fmax(p->terms, 1), sum_room = room / fabsf(epilogue->alpha);
    const double x_centre = p->x_zero_point, w_centre = tensor_file_first(&files->filter_zero_point, 0);
    const double full = random_full_spread(p->x.tensor.dtype);
    double spread = random_factor_spread(p->x.tensor.dtype, terms, sum_room);

    /* Factors that lie to one side of their zero points give products that do not cancel. */
    const double drift = terms * fabs((random_full_mean(p->x.tensor.dtype) - x_centre) *
                                      (random_full_mean(p->w.tensor.dtype) - w_centre));
    if (drift > sum_room)
        spread = fmin(fmin(spread, full / 2), 2.5 * sqrt(fmax(sum_room, 1) / terms));

    j->full_range_alpha = room / fmax(full * full * sqrt(terms), drift);
    j->inputs[SUM_X] = (operand){p->x.role, p->x.tensor, if_given(p->x.file), spread, .centre = x_centre};
    if (p->w.role)
        j->inputs[SUM_W] = (operand){p->w.role, p->w.tensor, if_given(p->w.file), spread, .centre = w_centre};
}

static void add_values(job *j, int index, const wk_tensor *tensor, const tensor_file *file)
{
    if (tensor)
        j->inputs[index] = (operand){file->flag, *tensor, if_given(file), .spread = 1};
}

/* The addend has memory of its own, so that repeated runs do the same work. */
static void add_operands(job *j, const sum_problem *p, const sum_files *files)
{
    const wk_epilogue *epilogue = &p->epilogue;
    const double y_room = random_room(p->y.dtype);
    const double room = y_room / fabs(tensor_file_first(&files->output_scale, 1));
    add_factors(j, p, files, room / fabs(tensor_file_first(&files->scale, 1)));
    j->rounds_to_zero = !j->uses_files && ref_is_integer(p->y.dtype) && epilogue->beta == 0 &&
                        !epilogue->bias && y_room * fabsf(epilogue->alpha) / j->full_range_alpha < 0.25;

    add_values(j, SUM_BIAS, epilogue->bias, &files->bias);
    add_values(j, SUM_SCALE, epilogue->scale, &files->scale);
    add_values(j, SUM_OUT_SCALE, epilogue->out_scale, &files->output_scale);
    add_values(j, SUM_W_ZERO_POINT, p->w_zero_point, &files->filter_zero_point);
    if (epilogue->beta != 0)
        j->inputs[SUM_ADDEND] = (operand){"addend", p->addend, if_given(&files->addend),
                                          .spread = fmax(room / 2 / fabsf(epilogue->beta), 0.5)};
    j->result = (operand){"output", .tensor = p->y};
    j->operations = (p->w.role ? 2 : 1) * sum_elements(&p->y) * p->terms;
}

static void append_if_given(char *text, const char *name, const flag_value *value)
{
    if (value->given)
        append(text, JOB_TEXT_BYTES, " %s=%s", name, value->text);
}

void sum_job_start(job *j, const sum_problem *p, const sum_request *r)
{
    j->name = p->name;
    j->has_user_code = r->flags->expression.given;
    j->uses_files = sum_uses_files(r->flags);
    j->layout = r->layout;
    add_operands(j, p, &r->files);
    j->result.path = r->flags->output.text;
    append(j->problem, JOB_TEXT_BYTES, "%s dtype=%s out-dtype=%s", p->command,
           flag_math(&r->flags->common) == WK_MATH_TF32 ? "tf32" : wk_dtype_name(p->x.tensor.dtype),
           wk_dtype_name(p->y.dtype));
}

/* What most problems lack is named only where it is there. */
static void describe_epilogue(char *text, const sum_problem *p, const sum_request *r)
{
    const sum_flags *flags = r->flags;
    append(text, JOB_TEXT_BYTES, " alpha=%.7g beta=%.7g", p->epilogue.alpha, p->epilogue.beta);
    if (p->epilogue.bias)
        append(text, JOB_TEXT_BYTES, " bias=%s", wk_dtype_name(p->bias.dtype));
    if (r->layout == CHANNELS_FIRST)
        append(text, JOB_TEXT_BYTES, " layout=nchw");
    if (p->w.tensor.dtype != p->x.tensor.dtype)
        append(text, JOB_TEXT_BYTES, " %s=%s", r->words->filter_dtype, wk_dtype_name(p->w.tensor.dtype));
    append_if_given(text, "fast-accumulate", &flags->common.fast_accumulate);
    append_if_given(text, r->words->input_zero_point, &flags->input_zero_point);
    append_if_given(text, r->words->filter_zero_point, &flags->filter_zero_point);
    append_if_given(text, "scale", &flags->scale);
    append_if_given(text, "activation", &flags->activation);
    append_if_given(text, "output-scale", &flags->output_scale);
    append_if_given(text, "output-zero-point", &flags->output_zero_point);
    if (flags->expression.given)
        append(text, JOB_TEXT_BYTES, " epilogue='%s'", flags->expression.text);
}

exit_status sum_job_run(job *j, const sum_problem *p, const sum_request *r, const int64_t *sizes, int count)
{
    describe_epilogue(j->problem, p, r);
    append_list(j->sizes, sizeof j->sizes, sizes, count, ",");

    /* Numbers alone: a name from a table must not choose a path. */
    char prefix[JOB_TEXT_BYTES] = "";
    append(prefix, sizeof prefix, "%s_%" PRId64 "_", p->command, p->number);
    append_list(prefix, sizeof prefix, sizes, count, "x");
    j->workspace_prefix = r->flags->save_workspace.on ? prefix : NULL;
    const exit_status status = job_run(j);
    j->workspace_prefix = NULL;
    return status;
}
