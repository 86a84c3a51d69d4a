#include "cuda/attention_parts.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/divisor.h"
#include "cuda/runs.h"

/* Leaves room for a tile beyond the end. */
enum { MOST_COUNT = INT32_MAX - 65535 };

const char *wk_attention_size_limit(const wk_problem *problem)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const int64_t longer = wk_max(wk_max(sizes.queries, sizes.keys), 1);
    if (longer > MOST_COUNT)
        return "needs fewer than 2^31 queries and keys";
    if ((double)sizes.batch * (double)sizes.heads * (double)wk_divide_up(longer, 16) > MOST_COUNT)
        return "needs fewer than 2^31 tiles of 16 queries or keys in all heads together";
    return NULL;
}

static int64_t row_access(const wk_tensor *tensor)
{
    return wk_run_along(tensor, WK_AXIS_COLUMN, tensor->shape[WK_AXIS_COLUMN]);
}

int wk_attention_mask_access(const wk_tensor *mask)
{
    if (wk_max(mask->strides[WK_AXIS_ROW], mask->strides[WK_AXIS_COLUMN]) > INT32_MAX / 4)
        return 0;
    return mask->dtype && row_access(mask) >= 2 ? 2 : 1;
}

wk_kernel_spec wk_attention_spec(const char *name, const wk_problem *problem)
{
    const wk_tensor *mask = &problem->operand[WK_MASK];
    const bool adds = mask->dtype && mask->dtype != WK_BOOL;
    const bool scale_joins_exponent = problem->alpha > 1e-30F && problem->alpha < 1e30F;
    return (wk_kernel_spec){.name = name,
                            .compute_capability = problem->compute_capability,
                            .defines = {{"IN_TYPE", (int)problem->operand[WK_QUERY].dtype},
                                        {"MASK_TYPE", (int)mask->dtype},
                                        {"MASK_ACCESS", wk_attention_mask_access(mask)},
                                        {"SCALES_FIRST", adds || !scale_joins_exponent}}};
}

attention_tensor wk_attention_tensor(const wk_problem *problem, int operand)
{
    const int64_t *strides = problem->operand[operand].strides;
    return (attention_tensor){NULL, strides[WK_AXIS_BATCH], strides[WK_AXIS_HEAD], strides[WK_AXIS_ROW],
                              strides[WK_AXIS_COLUMN]};
}

attention_args wk_attention_shared_args(const wk_problem *problem)
{
    static const double log2_e = 1.4426950408889634;
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    return (attention_args){.queries = (int)sizes.queries,
                            .keys = (int)sizes.keys,
                            .heads = wk_divisor(sizes.heads),
                            .key_heads = wk_divisor(sizes.key_heads),
                            .group = wk_divisor(sizes.group),
                            .causal = problem->attention.causal,
                            .scale = problem->alpha,
                            .exponent_scale = (float)(problem->alpha * log2_e),
                            .mask = wk_attention_tensor(problem, WK_MASK)};
}

int64_t wk_row_terms_bytes(const wk_problem *problem)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    return sizes.batch * sizes.heads * ROW_TERMS_PITCH(sizes.queries) * (int64_t)sizeof(row_terms);
}

double wk_row_terms_microseconds(const wk_problem *problem, const wk_device *device)
{
    static const double launch_microseconds = 2, bytes_per_processor_microsecond = 22e3;
    return launch_microseconds + 2 * wk_tensor_element_bytes(&problem->operand[WK_GIVEN_Y]) /
                                     (bytes_per_processor_microsecond * device->info.processors);
}

wk_kernel_spec wk_row_terms_spec(const wk_problem *problem)
{
    const int64_t access =
        wk_min(row_access(&problem->operand[WK_GIVEN_Y]), row_access(&problem->operand[WK_ATTENTION_DY]));
    wk_problem unmasked = *problem; /* so that fewer kernels are compiled */
    wk_tensor *mask = &unmasked.operand[WK_MASK];
    *mask = (wk_tensor){.dtype = mask->dtype && mask->dtype != WK_BOOL ? WK_F32 : 0};
    wk_kernel_spec spec = wk_attention_spec("attention_row_terms", &unmasked);
    wk_add_defines(&spec, (wk_define[]){{"ACCESS", (int)access}, {0}});
    return spec;
}

wk_status wk_row_terms_prepare(const wk_problem *problem, wk_device *device, wk_row_terms *prepared)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const int64_t head_blocks = wk_divide_up(sizes.queries, ROW_TERMS_ROWS);
    *prepared = (wk_row_terms){.args = {.attention = wk_attention_shared_args(problem),
                                        .y = wk_attention_tensor(problem, WK_GIVEN_Y),
                                        .dy = wk_attention_tensor(problem, WK_ATTENTION_DY),
                                        .log_sum_exp = wk_attention_tensor(problem, WK_GIVEN_LOG_SUM_EXP),
                                        .head_blocks = wk_divisor(wk_max(head_blocks, 1)),
                                        .value_size = sizes.value_size},
                               .launch = {.blocks = sizes.batch * sizes.heads * head_blocks,
                                          .threads = ROW_TERMS_THREADS,
                                          .overlap = problem->compute_capability >= 90}};
    const wk_kernel_spec spec = wk_row_terms_spec(problem);
    return wk_cuda_kernel_get(device, &spec, &prepared->kernel);
}

wk_status wk_row_terms_launch(const wk_row_terms *prepared, const wk_buffers *buffers, wk_stream stream)
{
    attention_row_terms_args args = prepared->args;
    args.y.data = buffers->operand[WK_GIVEN_Y];
    args.dy.data = buffers->operand[WK_ATTENTION_DY];
    args.log_sum_exp.data = buffers->operand[WK_GIVEN_LOG_SUM_EXP];
    args.terms = buffers->workspace;
    return prepared->launch.blocks ? wk_cuda_launch(prepared->kernel, &prepared->launch, &args, stream)
                                   : WK_OK;
}
