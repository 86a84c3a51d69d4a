#include "job.h"

#include "memory.h"

#include <string.h>

/* A job whose result nobody looks at is only timed, and the host never holds its tensors. */
static bool result_matters(const job *j)
{
    for (int i = 0; i < JOB_MAX_RESULTS; i++)
        if (j->results[i].path)
            return true;
    return j->session->flags->ref_check.on || j->workspace_prefix;
}

static bool is_timed(const job *j)
{
    const common_flags *flags = j->session->flags;
    return flags->perf_check.given ? flags->perf_check.on : !j->uses_files || flags->compare_tensor_cores.on;
}

static bool needs_host_copy(const job *j, const operand *o)
{
    return o->file || o->path || j->session->flags->ref_check.on || j->workspace_prefix;
}

/* With `host_only`, the bytes of the copies that a GPU's operands have on the host. */
static double operand_bytes(const job *j, bool host_only)
{
    double bytes = 0;
    for (int i = 0; i < JOB_MAX_OPERANDS; i++) {
        const operand *o = job_operand(j, i);
        if (o->role && (!host_only || (j->session->info.is_gpu && needs_host_copy(j, o))))
            bytes += (double)wk_tensor_bytes(&o->tensor);
    }
    return bytes;
}

static double moved_bytes(const job *j)
{
    double bytes = operand_bytes(j, false);
    for (const operand *o = j->inputs; o < j->inputs + JOB_MAX_INPUTS; o++)
        bytes -= o->only_derives ? (double)wk_tensor_bytes(&o->tensor) : 0;
    return bytes;
}

static exit_status check_memory(const job *j)
{
    const double scratch =
        (double)j->info.workspace_bytes + (j->to_pack ? (double)j->info.packed_filter_bytes : 0);
    return memory_check(&j->session->info, operand_bytes(j, false) + scratch, operand_bytes(j, true));
}

static void name_problem(const job *j)
{
    say("problem", "%s", j->problem);
    session_name_device(j->session);
}

static exit_status make_plan(job *j)
{
    const session *s = j->session;
    show_progress(s->options.effort == WK_EFFORT_TUNE ? "tuning" : "planning");
    const wk_status status = j->methods->plan(j, &j->plan);
    if (status == WK_OK)
        return from_library(wk_plan_get_info(j->plan, &j->info));
    if (status == WK_ERR_COMPILE && j->has_user_code && strstr(wk_last_error(), "expression")) {
        say_lines("error", wk_last_error());
        return EXIT_BAD_INPUT;
    }
    if (status != WK_ERR_INVALID && status != WK_ERR_OUT_OF_MEMORY)
        name_problem(j); /* bad input gets one line and no more */
    const bool cpu_could = !j->has_user_code && j->options.tensor_cores != WK_TENSOR_CORES_REQUIRE &&
                           !j->options.compute_capability;
    if (s->info.is_gpu && cpu_could && (status == WK_ERR_UNSUPPORTED || status == WK_ERR_MISSING))
        return fail(EXIT_UNSUPPORTED, "%s; try --device=cpu", wk_last_error());
    return from_library(status);
}

static exit_status allocate(job *j)
{
    const session *s = j->session;
    for (operand *o = j->inputs; o < j->inputs + JOB_MAX_INPUTS; o++)
        if (o->role)
            TRY(operand_allocate(o, s, needs_host_copy(j, o)));
    for (operand *o = j->results; o < j->results + JOB_MAX_RESULTS; o++)
        if (o->role)
            TRY(operand_allocate(o, s, needs_host_copy(j, o)));
    if (j->to_pack)
        TRY(from_library(wk_allocate(s->device, j->info.packed_filter_bytes, &j->packed)));
    return from_library(wk_allocate(s->device, j->info.workspace_bytes, &j->workspace));
}

static exit_status pack(const job *j)
{
    return j->to_pack ? from_library(wk_pack_filter(j->plan, j->to_pack->device, j->packed, NULL)) : EXIT_OK;
}

static exit_status derive_inputs(const job *j)
{
    if (j->derive)
        TRY(from_library(j->derive(j)));
    for (const operand *o = j->inputs; o < j->inputs + JOB_MAX_INPUTS; o++)
        if (o->is_derived)
            TRY(operand_download(o, j->session));
    return EXIT_OK;
}

static exit_status fill_inputs(job *j)
{
    show_progress("filling");
    for (unsigned i = 0; i < JOB_MAX_INPUTS; i++) {
        operand *o = &j->inputs[i];
        if (!o->role || o->is_derived)
            continue;
        const bool as_described = o->file || result_matters(j);
        TRY(as_described ? operand_fill(o, j->session, i) : operand_fill_for_timing(o, j->session, i));
    }
    TRY(derive_inputs(j));
    return pack(j);
}

/* A GPU draws less power on data that is mostly zeros, and so runs faster than it would on real data. */
static exit_status widen_inputs(const job *j)
{
    if (!j->session->info.is_gpu || !result_matters(j))
        return EXIT_OK;
    for (unsigned i = 0; i < JOB_MAX_INPUTS; i++)
        if (j->inputs[i].role && operand_is_narrowed(&j->inputs[i]))
            TRY(operand_fill_for_timing(&j->inputs[i], j->session, i));
    return pack(j);
}

/* Results that are as documented, but perhaps not as NumPy would give them. */
static void note_limits(const job *j, const operand *o)
{
    const common_flags *flags = j->session->flags;
    const tensor_file *file = o->file;
    const wk_dtype dtype = o->tensor.dtype;
    if (o == j->inputs && file->array.type.bytes > 1 && dtype == WK_S8 && !flags->dtype.given &&
        !flags->out_dtype.given)
        note("the result is s8 too, which saturates at -128 and 127; --out-dtype=s32 holds the sums");
    if (j->rounds_integers && (dtype == WK_S32 || dtype == WK_S64) && tensor_file_largest(file) > 0x1p24)
        note("--%s=%s holds integers beyond 2^24, and arithmetic in f32 rounds those", file->flag,
             file->path);
}

/* Said once nothing can be refused any more. */
static void announce(const job *j)
{
    name_problem(j);
    say("kernel", "%s (%s; from the %s)", j->info.choice, j->info.instruction, j->info.origin);
    for (const operand *o = j->inputs; o < j->inputs + JOB_MAX_INPUTS; o++)
        if (o->file) {
            tensor_file_note_conversion(o->file, o->tensor.dtype, o->rounded);
            note_limits(j, o);
        }
    if (!is_timed(j) && j->session->flags->iterations.given && j->session->flags->iterations.integer > 1)
        note("there is one run; --iterations counts only with --perf-check");
    if (j->to_pack)
        note("the %s is packed once, ahead of the runs, and that is not timed", j->to_pack->role);
    if (j->session->flags->explain.on)
        fputs(j->info.explanation, stderr);
}

/* The plan runs all the same, so this fails only if the record was all that the command would have left. */
static exit_status check_record_was_saved(const job *j)
{
    const common_flags *flags = j->session->flags;
    if (!j->info.record_error)
        return EXIT_OK;
    if (flags->only_tunes && !flags->bundle.given)
        return fail(EXIT_RUN_FAILED, "the tuning record was not saved: %s", j->info.record_error);
    note("the tuning record was not saved: %s", j->info.record_error);
    return EXIT_OK;
}

/* Gives the mean time of `runs` launches, one after the other. */
static exit_status time_launches(const job *j, int64_t runs, double *milliseconds)
{
    show_progress("running");
    wk_timer *timer = NULL;
    TRY(from_library(wk_timer_create(j->session->device, &timer)));
    wk_status status = wk_timer_start(timer, NULL);
    for (int64_t run = 0; run < runs && status == WK_OK; run++)
        status = j->methods->launch(j);
    if (status == WK_OK)
        status = wk_timer_stop(timer, NULL, milliseconds);
    const exit_status outcome = from_library(status);
    wk_timer_destroy(timer);
    *milliseconds /= (double)runs;
    return outcome;
}

/* The first run gives the result, and warms up for those that are timed. */
static exit_status measure(const job *j, report_row *row)
{
    const common_flags *flags = j->session->flags;
    for (int i = 0; result_matters(j) && i < JOB_MAX_RESULTS; i++)
        TRY(operand_poison(&j->results[i], j->session));
    TRY(time_launches(j, 1, &row->milliseconds));
    for (int i = 0; i < JOB_MAX_RESULTS; i++)
        TRY(operand_download(&j->results[i], j->session));
    if (flags->ref_check.on)
        TRY(job_check(j, &row->check));

    if (!is_timed(j))
        return EXIT_OK;
    TRY(widen_inputs(j));
    return time_launches(j, flags->iterations.integer, &row->milliseconds);
}

static exit_status prepare(job *j)
{
    TRY(check_memory(j)); /* before the tuner allocates, */
    TRY(make_plan(j));
    TRY(check_memory(j)); /* and again with the plan's own needs */
    TRY(allocate(j));
    return fill_inputs(j);
}

static exit_status perform(job *j)
{
    TRY(prepare(j));
    announce(j);
    TRY(check_record_was_saved(j));
    report_row row = {.name = j->name,
                      .problem = j->problem,
                      .sizes = j->sizes,
                      .device = &j->session->info,
                      .plan = &j->info,
                      .operations = j->operations,
                      .bytes = moved_bytes(j)};
    TRY(measure(j, &row));
    j->milliseconds = row.milliseconds;
    TRY(job_save(j, row.check == CHECK_FAILED));
    report_add(&j->session->results, &row);
    return row.check == CHECK_FAILED ? EXIT_CHECK_FAILED : EXIT_OK;
}

static exit_status run_once(job *j, wk_tensor_cores tensor_cores)
{
    j->options = j->session->options;
    j->options.tensor_cores = tensor_cores;
    j->info = (wk_plan_info)WK_PLAN_INFO_INIT;
    const exit_status status = perform(j);

    const session *s = j->session;
    for (int i = 0; i < JOB_MAX_INPUTS; i++)
        operand_free(&j->inputs[i], s);
    for (int i = 0; i < JOB_MAX_RESULTS; i++)
        operand_free(&j->results[i], s);
    wk_free(s->device, j->workspace);
    wk_free(s->device, j->packed);
    wk_plan_destroy(j->plan);
    j->workspace = j->packed = NULL;
    j->plan = NULL;
    return status;
}

exit_status job_run(job *j)
{
    if (!j->session->flags->compare_tensor_cores.on)
        return run_once(j, j->session->options.tensor_cores);

    const exit_status with = run_once(j, WK_TENSOR_CORES_REQUIRE);
    if (with != EXIT_OK && with != EXIT_CHECK_FAILED)
        return with;
    const double milliseconds_with = j->milliseconds;
    const bool used_them = j->info.tensor_cores;
    const exit_status both = combine_statuses(with, run_once(j, WK_TENSOR_CORES_FORBID));
    if (both == EXIT_OK && used_them)
        say("compare", "%g ms with Tensor Cores and %g ms without, a ratio of %.3g", milliseconds_with,
            j->milliseconds, j->milliseconds / milliseconds_with);
    else if (both == EXIT_OK)
        say("compare", "the best kernel for this problem does not use Tensor Cores");
    return both;
}
