/* The families attention_mma and attention_simt, and those of their gradients: kernels and launches. */
#include "cuda/families/attention_sweeps.h"

#include "attention_merge.h"
#include "core/arithmetic.h"
#include "core/status.h"
#include "cuda/attention_parts.h"
#include "cuda/divisor.h"
#include "cuda/gpu.h"
#include "cuda/runs.h"
#include "parts/attention_sweep.h"

#include <stdio.h>
#include <stdlib.h>

/* Arguments are without addresses. A launch without blocks is left out. */
typedef struct {
    attention_sweep_args args;
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
    int first_result;
} sweep_launch;

typedef struct {
    attention_merge_args args;
    wk_launch_shape launch;
} merge_launch;

typedef struct {
    wk_row_terms terms;
    sweep_launch sweeps[2];
    const wk_cuda_kernel *merger; /* NULL unless the first sweep is split */
    merge_launch merges[2];
    int64_t part_offsets[2]; /* in the workspace */
} sweeps_state;

/* The results of a sweep are this operand and, but for dquery, the next. */
static int first_result_of(wk_attention_role role)
{
    return role == WK_SWEEP_FOR_DKEY_AND_DVALUE ? WK_DKEY : WK_Y;
}

static int result_access(const wk_attention_job *job, const wk_attention_sweep *sweep)
{
    const int first = first_result_of(sweep->role), last = first == WK_DKEY ? WK_DVALUE : first;
    int64_t access = 4;
    for (int result = first; result <= last && sweep->splits == 1; result++) {
        const wk_tensor *tensor = &job->problem.operand[result];
        access = wk_min(access, wk_run_along(tensor, WK_AXIS_COLUMN, tensor->shape[WK_AXIS_COLUMN]));
    }
    return (int)access;
}

static wk_kernel_spec sweep_spec(const wk_attention_job *job, const wk_family *family,
                                 const wk_attention_sweep *sweep)
{
    const wk_attention_extent extent = wk_attention_extent_of(job, sweep);
    const int type = (int)job->problem.operand[WK_QUERY].dtype;
    wk_kernel_spec spec = wk_attention_spec(family->name, &job->problem);
    wk_add_defines(&spec, (wk_define[]){{"TILE_ROWS", sweep->tile_rows},
                                        {"WARP_ROWS", sweep->warp_rows},
                                        {"STEP_ROWS", sweep->step_rows},
                                        {"STAGES", sweep->stages},
                                        {"HEAD_COLUMNS", job->head_columns},
                                        {"VALUE_COLUMNS", job->value_columns},
                                        {"ACCESS", job->access},
                                        {"RESULT_ACCESS", result_access(job, sweep)},
                                        {"SPLIT", sweep->splits > 1},
                                        {"BY_KEYS", sweep->role == WK_SWEEP_FOR_DKEY_AND_DVALUE},
                                        {"APART", extent.apart},
                                        {"RESIDENT_BLOCKS", extent.resident_blocks},
                                        {"MMA_A_TYPE", type},
                                        {"MMA_B_TYPE", type},
                                        {0}});
    return spec;
}

/* The sweeps, then a gradient's row terms, then the merger. */
static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    const wk_attention_job job = wk_attention_job_of(problem, device, config->family->tensor_cores);
    wk_attention_sweep sweeps[2];
    int count = wk_attention_sweeps_of(&job, config, sweeps);
    for (int index = 0; index < count; index++)
        specs[index] = sweep_spec(&job, config->family, &sweeps[index]);
    if (problem->op == WK_OP_ATTENTION_GRADIENT)
        specs[count++] = wk_row_terms_spec(&job.problem);
    if (sweeps[0].splits > 1) {
        specs[count] = wk_attention_spec("attention_merge", &job.problem);
        wk_add_defines(&specs[count++], (wk_define[]){{"WEIGHS", problem->op == WK_OP_ATTENTION}, {0}});
    }
    return count;
}

static attention_tensor result_of(const wk_attention_job *job, const wk_attention_sweep *sweep, int result)
{
    if (sweep->splits == 1)
        return wk_attention_tensor(&job->problem, first_result_of(sweep->role) + result);
    const wk_attention_extent extent = wk_attention_extent_of(job, sweep);
    const int64_t row = wk_attention_part_columns(job, sweep->role, result), head = extent.rows * row;
    return (attention_tensor){NULL, extent.heads / job->sizes.batch * sweep->splits * head, head, row, 1};
}

static sweep_launch sweep_launch_of(const wk_attention_job *job, const wk_attention_sweep *sweep)
{
    const wk_problem *problem = &job->problem;
    const wk_attention_extent extent = wk_attention_extent_of(job, sweep);
    return (sweep_launch){.args = {.attention = wk_attention_shared_args(problem),
                                   .query = wk_attention_tensor(problem, WK_QUERY),
                                   .key = wk_attention_tensor(problem, WK_KEY),
                                   .value = wk_attention_tensor(problem, WK_VALUE),
                                   .dy = wk_attention_tensor(problem, WK_ATTENTION_DY),
                                   .result = {result_of(job, sweep, 0), result_of(job, sweep, 1)},
                                   .head_size = job->sizes.head_size,
                                   .value_size = job->sizes.value_size,
                                   .tiles = wk_divisor(wk_max(extent.tiles, 1)),
                                   .splits = wk_divisor(sweep->splits),
                                   .head_steps = wk_divisor(wk_max(extent.head_steps, 1)),
                                   .split_steps = (int)wk_divide_up(extent.steps, sweep->splits)},
                          .launch = {.blocks = extent.blocks,
                                     .threads = (unsigned)extent.threads,
                                     .shared_bytes = (unsigned)extent.shared_bytes,
                                     .overlap = problem->compute_capability >= 90},
                          .first_result = first_result_of(sweep->role)};
}

static merge_launch merge_launch_of(const wk_attention_job *job, const wk_attention_sweep *sweep, int result)
{
    const wk_problem *problem = &job->problem;
    const wk_attention_extent extent = wk_attention_extent_of(job, sweep);
    const int operand = first_result_of(sweep->role) + result;
    const int64_t size = problem->operand[operand].shape[WK_AXIS_COLUMN];
    const int64_t row_warps = wk_divide_up(size, MERGE_COLUMNS),
                  warps = extent.heads * extent.rows * row_warps;
    return (merge_launch){.args = {.parts = result_of(job, sweep, result),
                                   .softmax = result_of(job, sweep, 1),
                                   .result = wk_attention_tensor(problem, operand),
                                   .log_sum_exp = wk_attention_tensor(problem, WK_LOG_SUM_EXP),
                                   .row_warps = wk_divisor(row_warps),
                                   .rows = wk_divisor(wk_max(extent.rows, 1)),
                                   .heads = wk_divisor(extent.heads / job->sizes.batch),
                                   .warps = (int)warps,
                                   .splits = sweep->splits,
                                   .size = (int)size},
                          .launch = {.blocks = wk_divide_up(warps, MERGE_THREADS / 32),
                                     .threads = MERGE_THREADS,
                                     .overlap = problem->compute_capability >= 90}};
}

static void name_instruction(const wk_attention_job *job, wk_prepared *prepared)
{
    if (job->tensor_cores)
        (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m16n8k%d.%s",
                       job->problem.compute_capability < 80 ? 8 : 16,
                       wk_dtype_name(job->problem.operand[WK_QUERY].dtype));
    else
        (void)snprintf(prepared->instruction, sizeof prepared->instruction, "fma.f32");
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const wk_attention_job job = wk_attention_job_of(problem, device, config->family->tensor_cores);
    wk_attention_sweep sweeps[2];
    wk_kernel_spec specs[WK_MAX_KERNELS];
    const int count = wk_attention_sweeps_of(&job, config, sweeps);
    const int kernels = specialise(problem, device, config, specs);
    sweeps_state *state = prepared->state = calloc(1, sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    name_instruction(&job, prepared);
    for (int index = 0; index < count; index++) {
        state->sweeps[index] = sweep_launch_of(&job, &sweeps[index]);
        WK_TRY(wk_cuda_kernel_get(device, &specs[index], &state->sweeps[index].kernel));
    }
    if (problem->op == WK_OP_ATTENTION_GRADIENT) {
        WK_TRY(wk_row_terms_prepare(&job.problem, device, &state->terms));
        state->part_offsets[0] = wk_row_terms_bytes(&job.problem);
    }
    if (sweeps[0].splits == 1)
        return WK_OK;
    state->part_offsets[1] = state->part_offsets[0] + wk_attention_extent_of(&job, &sweeps[0]).part_bytes[0];
    for (int result = 0; result < count; result++)
        state->merges[result] = merge_launch_of(&job, &sweeps[0], result);
    return wk_cuda_kernel_get(device, &specs[kernels - 1], &state->merger);
}

static char *part_in(const sweeps_state *state, const wk_buffers *buffers, int result)
{
    return (char *)buffers->workspace + state->part_offsets[result];
}

static wk_status launch_sweep(const sweeps_state *state, const sweep_launch *sweep, const wk_buffers *buffers,
                              wk_stream stream)
{
    attention_sweep_args args = sweep->args;
    args.query.data = buffers->operand[WK_QUERY];
    args.key.data = buffers->operand[WK_KEY];
    args.value.data = buffers->operand[WK_VALUE];
    args.attention.mask.data = buffers->operand[WK_MASK];
    args.dy.data = buffers->operand[WK_ATTENTION_DY];
    args.terms = buffers->workspace;
    for (int result = 0; result < 2; result++)
        args.result[result].data = args.splits.value > 1 ? part_in(state, buffers, result)
                                                         : buffers->operand[sweep->first_result + result];
    return wk_cuda_launch(sweep->kernel, &sweep->launch, &args, stream);
}

static wk_status launch_merge(const sweeps_state *state, int result, const wk_buffers *buffers,
                              wk_stream stream)
{
    attention_merge_args args = state->merges[result].args;
    args.parts.data = part_in(state, buffers, result);
    args.softmax.data = part_in(state, buffers, 1);
    args.result.data = buffers->operand[state->sweeps[0].first_result + result];
    args.log_sum_exp.data = buffers->operand[WK_LOG_SUM_EXP];
    return wk_cuda_launch(state->merger, &state->merges[result].launch, &args, stream);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const sweeps_state *state = prepared;
    if (state->terms.kernel)
        WK_TRY(wk_row_terms_launch(&state->terms, buffers, stream));
    for (int index = 0; index < 2; index++)
        if (state->sweeps[index].launch.blocks)
            WK_TRY(launch_sweep(state, &state->sweeps[index], buffers, stream));
    for (int result = 0; result < 2; result++)
        if (state->merges[result].launch.blocks)
            WK_TRY(launch_merge(state, result, buffers, stream));
    return WK_OK;
}

static const char *mma_obstacle(const wk_problem *problem)
{
    const wk_dtype dtype = problem->operand[WK_QUERY].dtype;
    if (dtype == WK_F32)
        return "needs f16 or bf16";
    if (dtype == WK_BF16 && problem->compute_capability < 80)
        return "needs compute capability 8.0 for bf16";
    return NULL;
}

/* Under batch_invariant only the first family that can run a problem does, whatever the costs. */
static const char *yields_to_faster(const wk_problem *problem, const wk_device *device, bool tensor_cores)
{
    const wk_family *wgmma =
        problem->op == WK_OP_ATTENTION ? &wk_attention_wgmma : &wk_attention_gradient_wgmma;
    if (problem->batch_invariant && problem->tensor_cores != WK_TENSOR_CORES_FORBID &&
        (tensor_cores ? !wgmma->supports(problem, device) : !mma_obstacle(problem)))
        return "batch_invariant holds this problem to another family";
    return wk_attention_size_limit(problem);
}

static const char *mma_supports(const wk_problem *problem, const wk_device *device)
{
    return mma_obstacle(problem) ? mma_obstacle(problem) : yields_to_faster(problem, device, true);
}

static const char *simt_supports(const wk_problem *problem, const wk_device *device)
{
    return yields_to_faster(problem, device, false);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const wk_attention_job job = wk_attention_job_of(problem, device, pins->family->tensor_cores);
    wk_attention_list_sweeps(&job, pins, list);
}

static const wk_knob forward_knobs[] = {{.name = "warp_rows"}, {.name = "stages"}, {0}};
static const wk_knob gradient_knobs[] = {{.name = "warp_rows"},
                                         {.name = "stages"},
                                         {.name = "dquery_rows"},
                                         {.name = "dquery_step", .orders_sums = true},
                                         {.name = "dquery_warp_rows"},
                                         {.name = "dquery_stages"},
                                         {0}};

#define SWEEP_FAMILY(family, family_op, family_knobs, uses_tensor_cores)                           \
    const wk_family wk_##family = {.name = #family,                                                \
                                   .op = (family_op),                                              \
                                   .device_kind = WK_CUDA,                                         \
                                   .tensor_cores = (uses_tensor_cores),                            \
                                   .knobs = (family_knobs),                                        \
                                   .supports = (uses_tensor_cores) ? mma_supports : simt_supports, \
                                   .candidates = candidates,                                       \
                                   .specialise = specialise,                                       \
                                   .prepare = prepare,                                             \
                                   .run = run}

SWEEP_FAMILY(attention_mma, WK_OP_ATTENTION, forward_knobs, true);
SWEEP_FAMILY(attention_simt, WK_OP_ATTENTION, forward_knobs, false);
SWEEP_FAMILY(attention_gradient_mma, WK_OP_ATTENTION_GRADIENT, gradient_knobs, true);
SWEEP_FAMILY(attention_gradient_simt, WK_OP_ATTENTION_GRADIENT, gradient_knobs, false);
