#include "cuda/families/attention_wgmma_launch.h"

#include "core/status.h"
#include "cuda/attention_parts.h"
#include "cuda/tensor_map.h"

enum { ELEMENT_BYTES = 2, COPY_BYTES = 16, ABSENT = -1, LOAD_RANK = 5, STORE_RANK = 4 };

bool wk_attention_can_map(const wk_tensor *tensor)
{
    const int64_t run = COPY_BYTES / ELEMENT_BYTES;
    for (int axis = WK_AXIS_BATCH; axis <= WK_AXIS_ROW; axis++)
        if (tensor->strides[axis] % run != 0 || tensor->strides[axis] >= WK_MAP_STRIDE_LIMIT / ELEMENT_BYTES)
            return false;
    return tensor->alignment >= COPY_BYTES && tensor->strides[WK_AXIS_COLUMN] == 1 &&
           tensor->shape[WK_AXIS_COLUMN] % run == 0 &&
           (tensor->strides[WK_AXIS_ROW] > 0 || tensor->shape[WK_AXIS_ROW] == 1);
}

wk_kernel_spec wk_attention_pass_spec(const wk_problem *problem, const wk_attention_pass *pass, int turns)
{
    const bool is_forward = problem->op == WK_OP_ATTENTION;
    wk_kernel_spec spec =
        wk_attention_spec(is_forward ? "attention_wgmma" : "attention_gradient_wgmma", problem);
    wk_add_defines(&spec, (wk_define[]){{"GROUPS", pass->groups},
                                        {"WGMMA_N_SCORES", pass->step_rows},
                                        {"WGMMA_N_HEAD", pass->sizes[OF_HEAD]},
                                        {"WGMMA_N_VALUE", pass->sizes[OF_VALUE]},
                                        {"BY_KEYS", pass->by_keys},
                                        {"OWN_OPERANDS", pass->own_operands},
                                        {"SUMS_SLOPES", pass->sums[OF_HEAD]},
                                        {"SUMS_WEIGHTS", pass->sums[OF_VALUE]},
                                        {"CLUSTER_BLOCKS", pass->cluster_blocks},
                                        {"TURNS", pass->groups > 1 ? turns : TURNS_NONE},
                                        {"STAGED_COLUMNS", pass->staged_columns},
                                        {"MATH_REGISTERS", pass->math_registers},
                                        {"LOADER_REGISTERS", pass->loader_registers},
                                        {0}});
    return spec;
}

/* An axis with stride 0 gets length 1. Loads have a fifth axis, since only those can reach two blocks. */
static wk_status map_rows(wk_device *device, const wk_tensor *tensor, int rank, int size, int rows,
                          tensor_map *map)
{
    wk_map_tensor view = {.element_bytes = ELEMENT_BYTES, .rank = rank};
    for (int i = 0; i < rank; i++) {
        const int64_t stride = i < WK_ATTENTION_RANK ? tensor->strides[WK_AXIS_COLUMN - i] : 0;
        view.shape[i] = stride ? tensor->shape[WK_AXIS_COLUMN - i] : 1;
        view.stride_bytes[i] = stride ? stride * ELEMENT_BYTES : COPY_BYTES;
    }
    return wk_tensor_map_tiled(device, &view, (int[]){BLOCK_BYTES_OF(size) / ELEMENT_BYTES, rows, 1, 1, 1},
                               map);
}

static wk_status map_input(wk_device *device, const wk_tensor *tensor, int size, int rows, tensor_map *map,
                           kept_axes *kept)
{
    *kept = (kept_axes){tensor->strides[WK_AXIS_BATCH] ? -1 : 0, tensor->strides[WK_AXIS_HEAD] ? -1 : 0};
    return map_rows(device, tensor, LOAD_RANK, size, rows, map);
}

static wk_status map_terms(const wk_problem *problem, wk_device *device, int rows, tensor_map *map)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const wk_map_tensor words = {
        .element_bytes = sizeof(float),
        .rank = 2,
        .shape = {2 * sizes.queries, sizes.batch * sizes.heads},
        .stride_bytes = {0, ROW_TERMS_PITCH(sizes.queries) * (int64_t)sizeof(row_terms)}};
    return wk_tensor_map_tiled(device, &words, (int[]){2 * rows, 1}, map);
}

static wk_status map_operands(const wk_problem *problem, wk_device *device, const wk_attention_pass *pass,
                              int i, wk_attention_launch *prepared)
{
    static const int of_queries[] = {WK_QUERY, WK_ATTENTION_DY}, of_keys[] = {WK_KEY, WK_VALUE};
    const int own = pass->by_keys ? of_keys[i] : of_queries[i],
              streamed = pass->by_keys ? of_queries[i] : of_keys[i];
    const int result = pass->by_keys ? WK_DKEY + i : WK_Y, size = pass->sizes[i];
    attention_wgmma_args *args = &prepared->args;
    prepared->own[i] = i < pass->own_operands ? own : ABSENT;
    prepared->streamed[i] = streamed;
    prepared->result[i] = pass->sums[i] ? result : ABSENT;
    if (i < pass->own_operands)
        WK_TRY(map_input(device, &problem->operand[own], size, SLAB_ROWS, &args->own[i], &args->own_axes[i]));
    if (pass->sums[i])
        WK_TRY(map_rows(device, &problem->operand[result], STORE_RANK, size, WARP_ROWS, &args->result[i]));
    return map_input(device, &problem->operand[streamed], size, pass->step_rows / pass->cluster_blocks,
                     &args->streamed[i], &args->streamed_axes[i]);
}

wk_status wk_attention_pass_prepare(const wk_problem *problem, wk_device *device,
                                    const wk_attention_pass *pass, int turns, wk_attention_launch *prepared)
{
    *prepared = (wk_attention_launch){
        .args = {.attention = wk_attention_shared_args(problem),
                 .schedule = pass->schedule,
                 .own_ring = pass->own_ring,
                 .streamed_ring = {pass->streamed_ring[OF_HEAD], pass->streamed_ring[OF_VALUE]},
                 .terms_ring = pass->terms_ring,
                 .log_sum_exp = wk_attention_tensor(problem, WK_LOG_SUM_EXP)},
        .launch = {.blocks = (int64_t)pass->schedule.clusters * pass->cluster_blocks,
                   .threads = 128 * (unsigned)(pass->groups + 1),
                   .shared_bytes = pass->shared_bytes,
                   .cluster_blocks = (unsigned)pass->cluster_blocks,
                   .overlap = true},
        .by_keys = pass->by_keys};
    WK_TRY(map_operands(problem, device, pass, OF_HEAD, prepared));
    WK_TRY(map_operands(problem, device, pass, OF_VALUE, prepared));
    if (pass->by_keys)
        WK_TRY(map_terms(problem, device, pass->step_rows, &prepared->args.terms_map));

    const wk_kernel_spec spec = wk_attention_pass_spec(problem, pass, turns);
    WK_TRY(wk_cuda_kernel_get(device, &spec, &prepared->kernel));
    /* With fewer, the warpgroups that grow would wait for ever. */
    const int registers = wk_cuda_kernel_registers(prepared->kernel);
    if (registers < pass->launch_registers)
        return wk_fail(WK_ERR_COMPILE, "wk_%s was compiled with %d registers; it must start with %d",
                       spec.name, registers, pass->launch_registers);
    return WK_OK;
}

static wk_status point(wk_device *device, tensor_map *map, const wk_buffers *buffers, int operand)
{
    return operand == ABSENT ? WK_OK : wk_tensor_map_point(device, map, buffers->operand[operand]);
}

wk_status wk_attention_pass_launch(wk_device *device, const wk_attention_launch *prepared,
                                   const wk_buffers *buffers, wk_stream stream)
{
    attention_wgmma_args args = prepared->args;
    args.attention.mask.data = buffers->operand[WK_MASK];
    args.log_sum_exp.data = buffers->operand[WK_LOG_SUM_EXP]; /* only the forward pass looks at it */
    args.terms = buffers->workspace;
    for (int i = OF_HEAD; i <= OF_VALUE; i++) {
        WK_TRY(point(device, &args.own[i], buffers, prepared->own[i]));
        WK_TRY(point(device, &args.streamed[i], buffers, prepared->streamed[i]));
        WK_TRY(point(device, &args.result[i], buffers, prepared->result[i]));
    }
    if (prepared->by_keys)
        WK_TRY(wk_tensor_map_point(device, &args.terms_map, buffers->workspace));
    return wk_cuda_launch(prepared->kernel, &prepared->launch, &args, stream);
}
