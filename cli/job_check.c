/* --ref-check: what was compared, what was wrong, and how much a pass is worth. */
#include "job.h"

#include <inttypes.h>
#include <math.h>

/* Multiplications that the reference does in about a second. */
static const int64_t budget = 500000000;

static void name_first_wrong(const job *j, const operand *result, const ref_report *found)
{
    char element[JOB_TEXT_BYTES] = "";
    if (!j->axis_letters) {
        append(element, sizeof element, "%s[", result->role);
        append_list(element, sizeof element, found->index, result->tensor.rank, ", ");
        append(element, sizeof element, "]");
    }
    for (int axis = 0; j->axis_letters && j->axis_letters[axis]; axis++)
        append(element, sizeof element, "%s%c=%" PRId64, axis ? " " : "", j->axis_letters[axis],
               found->index[axis]);
    char allowed[JOB_TEXT_BYTES] = "";
    if (found->lowest < found->highest)
        append(allowed, sizeof allowed, " (%.10g to %.10g would pass)", found->lowest, found->highest);
    say("error", "%" PRId64 " wrong; the first, at %s, is %.10g and should be %.10g%s", found->wrong, element,
        found->got, found->expected, allowed);
}

static double round_down_to_one_digit(double value)
{
    const double unit = pow(10, floor(log10(value)));
    return floor(value / unit) * unit;
}

static void note_weaknesses(const job *j, const ref_report *found)
{
    const double alpha = round_down_to_one_digit(j->full_range_alpha);
    if (operand_is_narrowed(&j->inputs[0]))
        note("the checked data is narrowed to suit alpha and the result's type; --alpha=%g checks the full "
             "range",
             alpha);
    if (j->rounds_to_zero)
        note("nearly all results round to zero, so a wrong kernel could pass; try --alpha=%g", alpha);
    if (found->saturated > found->checked / 2)
        note("%.0f%% of the checked results saturate, so a wrong kernel could pass; try a smaller --alpha or "
             "a "
             "wider --out-dtype",
             100 * (double)found->saturated / (double)found->checked);
}

static void say_extent(const operand *result, bool is_named, const ref_report *found)
{
    const char *of = is_named ? " of the " : "", *role = is_named ? result->role : "";
    if (found->checked == found->elements)
        say("check", "all %" PRId64 " elements%s%s", found->elements, of, role);
    else
        say("check",
            "a sample of %" PRId64 " of the %" PRId64 " elements%s%s: corners, edges and random ones",
            found->checked, found->elements, of, role);
}

exit_status job_check(const job *j, check_verdict *verdict)
{
    show_progress("checking");
    ref_report found[JOB_MAX_RESULTS] = {0};
    if (!j->methods->check(j, budget, found))
        return fail(EXIT_BAD_INPUT, "too little memory on the host for the reference");

    *verdict = CHECK_PASSED;
    for (int i = 0; i < JOB_MAX_RESULTS; i++) {
        if (!j->results[i].role)
            continue;
        say_extent(&j->results[i], i > 0, &found[i]);
        note_weaknesses(j, &found[i]);
        if (found[i].wrong) {
            *verdict = CHECK_FAILED;
            name_first_wrong(j, &j->results[i], &found[i]);
        }
    }
    return EXIT_OK;
}
