/* The commands that work on plain tensors. Each has a table of flags, a job's three methods, and a function
 * that names its operands and fills in its descriptor; the rest is here. */
#pragma once

#include "job.h"

typedef struct {
    job job;
    const common_flags *flags;
    tensor_file files[JOB_MAX_INPUTS];
    bool has_default_shape;
    int integer_bits; /* of the widest integers that the operation takes; a file of wider ones becomes f32 */
} tensor_job;

typedef struct {
    const char *name;
    job_methods methods;
    /* `operation` starts as zeros, and is the job's. Settings worth reporting are appended to job.problem. */
    exit_status (*describe)(tensor_job *t, const void *flags, void *operation);
    size_t operation_size;
} tensor_command;

/* `flags` starts with a common_flags. */
exit_status tensor_job_run(const tensor_command *kind, const void *flags);

/* Each of the next four sets an operand of the job, without gaps and laid out as job.layout says: NO_CHANNELS
 * unless it was changed before. `role` is the name of its flag. */

/* Input 0, from the file at `path`, or else random data of the shape in --shape. Its type is --dtype, or the
 * file's, or f32. */
exit_status tensor_job_first_input(tensor_job *t, const char *role, const char *path,
                                   const flag_value *shape);

/* A further input, with its file's shape. If `path` is NULL it is random data with the shape of `like`, and
 * refused if input 0 has a file. A `dtype` of 0 means --dtype, or the file's, or that of `like`. */
exit_status tensor_job_input(tensor_job *t, int slot, const char *role, const char *path, wk_dtype dtype,
                             const wk_tensor *like);

/* An input with the shape of `like` that job.derive writes on the device, such as a forward pass's result. */
exit_status tensor_job_derived(tensor_job *t, int slot, const char *role, wk_dtype dtype,
                               const wk_tensor *like);

/* A result with the shape of `like`, saved at `path` unless that is NULL. A `dtype` of 0 means --out-dtype,
 * or input 0's. */
exit_status tensor_job_result(tensor_job *t, int slot, const char *role, const char *path, wk_dtype dtype,
                              const wk_tensor *like);

/* Turns an axis of input 0 that may count from the end into one that does not. */
exit_status tensor_job_axis(const tensor_job *t, const char *role, int64_t given, int32_t *axis);

/* Likewise for --axis, where a scalar is a row of one element. */
exit_status tensor_job_row_axis(const tensor_job *t, int64_t given, int32_t *axis);

/* For job.derive: the job's options, but for those that choose among the kernels of its own operation. */
wk_plan_options tensor_job_deriving_options(const job *j);

/* For descriptors: NULL if the operand was not set. */
static inline const wk_tensor *tensor_of(const operand *o)
{
    return o->role ? &o->tensor : NULL;
}

/* For arguments: a launch takes the device's copy, and a check the host's. */
static inline void *data_of(const operand *o, bool on_host)
{
    return on_host ? o->host : o->device;
}
