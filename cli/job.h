/* One problem of any operation, from planning to its row of the report. An operation fills in the first part
 * of a job and three functions; allocating, filling, checking, timing and saving are the same for all. */
#pragma once

#include "operand.h"

#include "reference/reference.h"

enum { JOB_MAX_INPUTS = 8, JOB_MAX_RESULTS = 3, JOB_TEXT_BYTES = 2048 };
enum { JOB_MAX_OPERANDS = JOB_MAX_INPUTS + JOB_MAX_RESULTS };

typedef struct job job;

typedef struct {
    wk_status (*plan)(const job *j, wk_plan **plan);
    wk_status (*launch)(const job *j);
    /* Compares the host's copies within a budget of multiplications. `found` has a report for each result,
     * and starts as zeros. False if memory runs out. */
    bool (*check)(const job *j, int64_t budget, ref_report *found);
} job_methods;

struct job {
    const job_methods *methods;
    const void *operation; /* whatever the methods need */
    session *session;

    const char *name;
    char problem[JOB_TEXT_BYTES];
    char sizes[JOB_TEXT_BYTES]; /* the operation's own fields of the CSV */
    const char *axis_letters;   /* of the result, in logical order, or NULL */
    double operations;
    double full_range_alpha; /* up to this alpha random data need not be narrowed */
    bool rounds_to_zero;     /* alpha is so small that random data gives zeros */
    bool has_user_code;      /* which the compiler may reject */
    bool rounds_integers;    /* it takes s32 and s64, but computes in f32 */
    bool uses_files;         /* then it runs once unless told otherwise */

    operand inputs[JOB_MAX_INPUTS];
    union {
        operand results[JOB_MAX_RESULTS];
        operand result; /* the first */
    };
    wk_status (*derive)(const job *j); /* NULL, or what writes the inputs that are derived from the others */
    const operand *to_pack;            /* NULL, or the input that launches take from `packed` */

    file_layout layout;
    const char *workspace_prefix; /* or NULL; every operand is saved as PREFIX_ROLE.npy */

    /* What job_run makes. */
    wk_plan_options options;
    wk_plan *plan;
    wk_plan_info info;
    void *workspace;
    void *packed;
    wk_stream stream; /* NULL, but in a pipeline */
    double milliseconds;
};

/* The inputs and then the results. Those that the problem lacks have no role. */
static inline const operand *job_operand(const job *j, int i)
{
    return i < JOB_MAX_INPUTS ? &j->inputs[i] : &j->results[i - JOB_MAX_INPUTS];
}

/* Once, or twice under --compare-tensor-cores. */
exit_status job_run(job *j);

/* Writes the files that the job asks for, all or none. A wrong result is saved only as part of a workspace.
 */
exit_status job_save(const job *j, bool result_is_wrong);

/* Compares the result with the reference, and tells standard error what was checked and found. */
exit_status job_check(const job *j, check_verdict *verdict);
