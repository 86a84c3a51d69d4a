#include "ops/options.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_TUNE_CANDIDATES = 24 };

static wk_status check_search(const wk_plan_options *options)
{
    if ((unsigned)options->effort > WK_EFFORT_TUNE)
        return wk_fail(WK_ERR_INVALID, "effort is %d; it must be WK_EFFORT_DEFAULT, _REUSE, _MODEL or _TUNE",
                       (int)options->effort);
    if (options->tune_candidates < 0)
        return wk_fail(WK_ERR_INVALID, "tune_candidates is %d; it must be positive, or 0 for the default",
                       options->tune_candidates);
    if (options->workspace_limit < 0)
        return wk_fail(WK_ERR_INVALID, "workspace_limit is %" PRId64 "; it must not be negative",
                       options->workspace_limit);
    return WK_OK;
}

static wk_status read_tensor_cores(wk_tensor_cores given, wk_tensor_cores *rule)
{
    if ((unsigned)given > WK_TENSOR_CORES_FORBID)
        return wk_fail(WK_ERR_INVALID,
                       "tensor_cores is %d; it must be WK_TENSOR_CORES_UNSET, _AUTO, _REQUIRE or _FORBID",
                       (int)given);
    *rule = given;
    if (given != WK_TENSOR_CORES_UNSET)
        return WK_OK;

    const char *setting = getenv("WARPKNIT_TENSOR_CORES");
    for (*rule = WK_TENSOR_CORES_AUTO; *rule <= WK_TENSOR_CORES_FORBID; ++*rule)
        if (!setting || !setting[0] || strcmp(setting, wk_tensor_cores_name(*rule)) == 0)
            return WK_OK;
    return wk_fail(WK_ERR_INVALID, "WARPKNIT_TENSOR_CORES is \"%s\"; it must be auto, require or forbid",
                   setting);
}

static bool is_known_capability(int32_t capability)
{
    static const int32_t known[] = {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121};
    for (int index = 0; index < WK_COUNT(known); index++)
        if (capability == known[index])
            return true;
    return false;
}

static wk_status read_capability(const wk_device_info *device, int32_t given, int32_t *capability)
{
    *capability = given ? given : device->compute_capability;
    if (*capability == device->compute_capability)
        return WK_OK;
    if (!is_known_capability(given))
        return wk_fail(
            WK_ERR_INVALID,
            "compute_capability is %d; it must be 0 for the device's own, or one of 75, 80, 86, 87, "
            "89, 90, 100, 103, 110, 120 and 121",
            given);
    if (!device->is_gpu)
        return wk_fail(WK_ERR_UNSUPPORTED,
                       "compute_capability is %d, but the CPU runs no GPU's kernels; it must be 0 there",
                       given);
    if (given > device->compute_capability)
        return wk_fail(
            WK_ERR_UNSUPPORTED,
            "compute_capability is %d, but %s has %d; a GPU runs only its own kernels and older ones", given,
            device->name, device->compute_capability);
    return WK_OK;
}

/* In any order: even with the largest products, none saturates. */
static bool sums_are_exact(const wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X];
    if (!wk_is_sum_of_products(problem->op))
        return problem->op == WK_OP_MAP || problem->op == WK_OP_HISTOGRAM;
    const int64_t terms = problem->op == WK_OP_GEMM ? x->shape[x->rank - 1] : wk_problem_terms(problem);
    return wk_dtype_is_integer(x->dtype) && terms <= INT32_MAX / (UINT8_MAX * UINT8_MAX);
}

static bool require_binds(const wk_problem *problem)
{
    if (!wk_is_sum_of_products(problem->op))
        return problem->op == WK_OP_ATTENTION || problem->op == WK_OP_ATTENTION_GRADIENT;
    return problem->op != WK_OP_CHANNEL_SUMS && problem->conv.groups <= 1;
}

wk_status wk_read_options(const wk_device *device, const wk_plan_options *given, wk_effort default_effort,
                          wk_plan_options *options, wk_problem *problem)
{
    *options = (wk_plan_options)WK_PLAN_OPTIONS_INIT;
    if (given)
        WK_TRY(wk_read_struct("options", given, options));
    if (!options->pin)
        options->pin = "";
    if (options->effort == WK_EFFORT_DEFAULT)
        options->effort = default_effort;
    if (options->tune_candidates == 0)
        options->tune_candidates = DEFAULT_TUNE_CANDIDATES;
    WK_TRY(check_search(options));
    WK_TRY(read_tensor_cores(options->tensor_cores, &problem->tensor_cores));
    WK_TRY(read_capability(&device->info, options->compute_capability, &problem->compute_capability));

    /* Settings that have no effect must not make two problems of one. */
    problem->batch_invariant =
        options->batch_invariant && !wk_sums_over_batch(problem->op) && !sums_are_exact(problem);
    if (problem->tensor_cores == WK_TENSOR_CORES_FORBID || !device->info.is_gpu)
        problem->math = WK_MATH_DEFAULT;
    if ((problem->tensor_cores == WK_TENSOR_CORES_REQUIRE && !require_binds(problem)) ||
        (problem->tensor_cores == WK_TENSOR_CORES_FORBID && !device->info.is_gpu))
        problem->tensor_cores = WK_TENSOR_CORES_AUTO;
    return WK_OK;
}
