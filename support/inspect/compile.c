#include "inspect/compile.h"

#include <stdlib.h>

static bool run(const char *const *arguments, const compile_job *job, trouble *t)
{
    const tool_call call = {arguments, job->options, job->option_count, .handle = NULL};
    int status = 0;
    return tool_run(&call, &status, t) &&
           (status == 0 || give_up(t, status < 128 || status == 255 ? TROUBLE_INPUT : TROUBLE_FAILURE,
                                   "%.300s did not compile it for %s", arguments[0], job->arch));
}

bool compile_with_nvcc(const char *nvcc, const compile_job *job, trouble *t)
{
    /* nvcc hands both forms of the name to a shell, between double quotes. */
    static const char active[] = "$`\"\\\n";
    char whole[PATH_MAX];
    if (strpbrk(job->path, active) || (realpath(job->path, whole) && strpbrk(whole, active)))
        return give_up(t, TROUBLE_INPUT,
                       "nvcc would let a shell read the $, `, \" or \\ in this path; rename it, or use "
                       "--compiler=nvrtc");
    const char *product = after_prefix(job->arch, "compute_") ? "-ptx" : "-cubin";
    const tool_path source = tool_operand(job->path);
    const char *arguments[] = {nvcc, product, "-arch",           job->arch,   "-x",
                               "cu", "-o",    job->output->path, source.text, NULL};
    return run(arguments, job, t);
}

bool compile_with_ptxas(const char *ptxas, const compile_job *job, trouble *t)
{
    const tool_path source = tool_operand(job->path);
    const char *arguments[] = {ptxas, "-arch", job->arch, "-o", job->output->path, source.text, NULL};
    return run(arguments, job, t);
}
