/* What conv and gemm share, as sums of products with an epilogue. sum_flags.c has the flags, sum_request.c
 * opens the files and tables that they name, sum_epilogue.c describes the epilogue, and sum_job.c fills in a
 * job. */
#pragma once

#include "job.h"

#include "files/table.h"

/* The first member of either command's flags. */
typedef struct {
    common_flags common;
    flag_value filter_dtype, input_zero_point, filter_zero_point;
    flag_value alpha, beta, bias_dtype, scale, activation, expression, output_scale, output_zero_point;
    flag_value input, filter, grad_output, bias, addend, output, save_workspace, shapes;
} sum_flags;

extern const flag epilogue_flags[];

/* What a command calls the flags of its two factors. */
typedef struct {
    const char *input, *filter, *filter_dtype, *input_zero_point, *filter_zero_point;
} sum_words;

typedef struct {
    tensor_file input, filter, grad_output, bias, addend;
    tensor_file scale, output_scale, input_zero_point, filter_zero_point, output_zero_point; /* or numbers */
} sum_files;

/* Everything that the flags point to. It starts zeroed but for the first three, and ends with
 * sum_request_close. */
typedef struct {
    const sum_flags *flags;
    const sum_words *words;
    file_layout layout;
    sum_files files;
    table rows; /* empty for a single problem */
} sum_request;

static inline bool sum_uses_files(const sum_flags *flags)
{
    return flags->input.given || flags->filter.given || flags->grad_output.given;
}

/* `table_flag` names the flag that asks for many problems, or is NULL. */
exit_status sum_request_open(sum_request *r, const char *table_flag);
void sum_request_close(sum_request *r);

/* Reads the table of --shapes. */
exit_status sum_request_read_table(sum_request *r, const table_column *columns, int count);

/* The types of the two factors. `second` may be NULL. Without files the first is `usual`, unless a flag says.
 */
exit_status sum_choose_dtypes(const sum_flags *flags, const tensor_file *first, const tensor_file *second,
                              wk_dtype usual, wk_dtype dtypes[2]);

typedef struct {
    const char *role; /* NULL if there is no such factor */
    wk_tensor tensor; /* with the axes of its file */
    const tensor_file *file;
} sum_factor;

/* Points into itself, so it is never copied. */
typedef struct {
    char name[TABLE_NAME_BYTES], subject[TABLE_NAME_BYTES + 32];
    const char *command;
    int64_t number; /* its place in the table, from 1 */
    sum_factor x, w;
    wk_tensor y, addend;
    int64_t channels;
    double terms;
    /* What sum_add_epilogue fills in. */
    wk_tensor bias, scale, out_scale, w_zero_point_tensor;
    wk_epilogue epilogue;
    int32_t x_zero_point;
    const wk_tensor *w_zero_point;
} sum_problem;

/* Names the problem, and makes a table's row the subject of messages until set_subject(NULL). */
void sum_problem_start(sum_problem *p, const char *command, const sum_request *r, const table_row *row,
                       int64_t number);

/* Once the problem has all that comes before `bias`. The caller checks the addend's file. */
exit_status sum_add_epilogue(sum_problem *p, const sum_request *r);

double sum_elements(const wk_tensor *tensor);

/* Refuses a result whose size overflows. */
exit_status sum_check_result(const wk_tensor *y);

/* The inputs of a job, in the order of wk_conv_args and wk_gemm_args. */
enum { SUM_X, SUM_W, SUM_BIAS, SUM_ADDEND, SUM_SCALE, SUM_OUT_SCALE, SUM_W_ZERO_POINT };

/* Starts the job's text with the command and the types. */
void sum_job_start(job *j, const sum_problem *p, const sum_request *r);

/* Ends the text with the epilogue, and runs the job. `sizes` are its fields of the CSV. */
exit_status sum_job_run(job *j, const sum_problem *p, const sum_request *r, const int64_t *sizes, int count);

static inline const void *sum_input(const job *j, int index, bool on_host)
{
    return on_host ? j->inputs[index].host : j->inputs[index].device;
}

/* Only Tensor Cores make use of a permission, so a check's bound need not otherwise widen for it. */
static inline wk_math sum_math_used(const job *j, wk_math permitted)
{
    return j->info.tensor_cores ? permitted : WK_MATH_DEFAULT;
}
