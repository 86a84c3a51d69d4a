#include "tensor_job.h"

#include "interrupts.h"

#include "reference/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has_channels_last(const tensor_job *t, int rank)
{
    return t->job.layout == CHANNELS_LAST && rank > 2;
}

static exit_status lay_out(const tensor_job *t, operand *o, const char *role, wk_dtype dtype, int rank,
                           const int64_t *shape)
{
    const wk_tensor tensor =
        (has_channels_last(t, rank) ? wk_tensor_channels_last : wk_tensor_contiguous)(dtype, rank, shape);
    *o = (operand){role, tensor, .spread = INFINITY};
    if (wk_tensor_bytes(&tensor) >= 0)
        return EXIT_OK;
    char sizes[256] = "";
    append_list(sizes, sizeof sizes, shape, rank, " x ");
    return fail(EXIT_BAD_INPUT, "the %s would be %s of %s, which no tensor can be", role, sizes,
                wk_dtype_name(dtype));
}

static exit_status open_input(tensor_job *t, int slot, const char *role, const char *path, wk_dtype dtype)
{
    tensor_file *file = &t->files[slot];
    TRY(tensor_file_open(file, role, path, t->job.layout));
    if (file->array.rank > WK_MAX_RANK)
        return fail_for_file(file, "has %d axes; it must have at most %d", file->array.rank, WK_MAX_RANK);
    wk_dtype own = tensor_file_dtype(file);
    if (file->array.type.kind != NPY_FLOAT && wk_dtype_bits(own) > t->integer_bits)
        own = WK_F32;
    TRY(lay_out(t, &t->job.inputs[slot], role, dtype ? dtype : flag_dtype(&t->flags->dtype, own),
                file->array.rank, file->shape));
    t->job.inputs[slot].file = file;
    t->job.uses_files = true;
    return EXIT_OK;
}

exit_status tensor_job_first_input(tensor_job *t, const char *role, const char *path, const flag_value *shape)
{
    if (path && shape->given)
        return fail(EXIT_BAD_INPUT, "--shape stands for a file, so it cannot go with --%s", role);
    if (path)
        return open_input(t, 0, role, path, 0);
    t->has_default_shape = !shape->given;
    int64_t logical[FLAG_MAX_LIST];
    memcpy(logical, shape->list, sizeof logical);
    for (int axis = 1; has_channels_last(t, shape->count) && axis < shape->count; axis++)
        logical[axis] = shape->list[axis == 1 ? shape->count - 1 : axis - 1];
    return lay_out(t, &t->job.inputs[0], role, flag_dtype(&t->flags->dtype, WK_F32), shape->count, logical);
}

exit_status tensor_job_input(tensor_job *t, int slot, const char *role, const char *path, wk_dtype dtype,
                             const wk_tensor *like)
{
    const operand *first = &t->job.inputs[0];
    if (path && t->has_default_shape)
        return fail(EXIT_BAD_INPUT, "--%s needs --%s too", role, first->role);
    if (path)
        return open_input(t, slot, role, path, dtype);
    if (first->file)
        return fail(EXIT_BAD_INPUT, "--%s needs --%s too", first->role, role);
    return lay_out(t, &t->job.inputs[slot], role, dtype ? dtype : flag_dtype(&t->flags->dtype, like->dtype),
                   like->rank, like->shape);
}

exit_status tensor_job_derived(tensor_job *t, int slot, const char *role, wk_dtype dtype,
                               const wk_tensor *like)
{
    TRY(lay_out(t, &t->job.inputs[slot], role, dtype, like->rank, like->shape));
    t->job.inputs[slot].is_derived = true;
    return EXIT_OK;
}

static exit_status check_path(const tensor_job *t, const char *role, const char *path)
{
    if (t->flags->compare_tensor_cores.on)
        return fail(EXIT_BAD_INPUT, "--compare-tensor-cores has two results, so it cannot go with --%s",
                    role);
    for (const operand *o = t->job.results; o < t->job.results + JOB_MAX_RESULTS; o++)
        if (o->path && file_same_place(o->path, path))
            return fail(EXIT_BAD_INPUT, "--%s and --%s are both %s; each needs a file", o->role, role, path);
    file_error error;
    return check_writable(path, &error) ? EXIT_OK
                                        : fail(EXIT_BAD_INPUT, "--%s=%s %s", role, path, error.text);
}

exit_status tensor_job_result(tensor_job *t, int slot, const char *role, const char *path, wk_dtype dtype,
                              const wk_tensor *like)
{
    if (path)
        TRY(check_path(t, role, path));
    const wk_dtype usual = flag_dtype(&t->flags->out_dtype, t->job.inputs[0].tensor.dtype);
    TRY(lay_out(t, &t->job.results[slot], role, dtype ? dtype : usual, like->rank, like->shape));
    t->job.results[slot].path = path;
    return EXIT_OK;
}

exit_status tensor_job_axis(const tensor_job *t, const char *role, int64_t given, int32_t *axis)
{
    const operand *first = &t->job.inputs[0];
    const int rank = first->tensor.rank;
    if (rank == 0)
        return fail(EXIT_BAD_INPUT, "--%s has %" PRId64 ", but the %s has no axes", role, given, first->role);
    if (given < -rank || given >= rank)
        return fail(EXIT_BAD_INPUT, "--%s has %" PRId64 "; the axes of the %s are %d to %d", role, given,
                    first->role, -rank, rank - 1);
    *axis = (int32_t)(given < 0 ? given + rank : given);
    return EXIT_OK;
}

exit_status tensor_job_row_axis(const tensor_job *t, int64_t given, int32_t *axis)
{
    *axis = 0;
    const bool is_scalar_row = t->job.inputs[0].tensor.rank == 0 && (given == 0 || given == -1);
    return is_scalar_row ? EXIT_OK : tensor_job_axis(t, "axis", given, axis);
}

wk_plan_options tensor_job_deriving_options(const job *j)
{
    wk_plan_options options = j->options;
    options.effort = WK_EFFORT_MODEL;
    options.pin = NULL;
    return options;
}

/* The types and the shape, as --shape takes it, go before the command's own settings. */
static void name_problem(tensor_job *t, const char *name)
{
    job *j = &t->job;
    const wk_tensor *x = &j->inputs[0].tensor;
    int64_t shape[WK_MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    for (int axis = 1; has_channels_last(t, x->rank) && axis < x->rank; axis++)
        shape[axis] = x->shape[axis == x->rank - 1 ? 1 : axis + 1];
    const operand *result = j->results;
    while (!result->role && result < j->results + JOB_MAX_RESULTS - 1)
        result++;

    char text[JOB_TEXT_BYTES] = "";
    append(text, sizeof text, "%s dtype=%s out-dtype=%s shape=", name, wk_dtype_name(x->dtype),
           wk_dtype_name(result->tensor.dtype));
    append_list(text, sizeof text, shape, x->rank, ",");
    append(text, sizeof text, "%s", j->problem);
    memcpy(j->problem, text, sizeof text);
    append_list(j->sizes, sizeof j->sizes, shape, x->rank, "x");
}

static exit_status serve(tensor_job *t, const tensor_command *kind, void *operation)
{
    job *j = &t->job;
    TRY(kind->describe(t, t->flags, operation));
    name_problem(t, kind->name);
    if (j->operations == 0)
        j->operations = (double)ref_count(&j->inputs[0].tensor);
    session s;
    TRY(session_open(&s, t->flags, "Shape"));
    s.results.shows_bandwidth = true;
    j->session = &s;
    const exit_status status = job_run(j);
    j->session = NULL;
    return session_close(&s, status);
}

exit_status tensor_job_run(const tensor_command *kind, const void *flags)
{
    void *operation = calloc(1, kind->operation_size);
    if (!operation)
        return fail_for_memory();
    char name[64] = "";
    append(name, sizeof name, "%s_1", kind->name);
    tensor_job t = {
        .job = {.methods = &kind->methods, .operation = operation, .name = name, .layout = NO_CHANNELS},
        .flags = flags};
    const exit_status status = serve(&t, kind, operation);
    for (int i = 0; i < JOB_MAX_INPUTS; i++)
        tensor_file_close(&t.files[i]);
    free(operation);
    return status;
}
