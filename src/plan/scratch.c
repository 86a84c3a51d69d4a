#include "plan/scratch.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/operations.h"
#include "core/status.h"

#include <stdlib.h>

enum {
    PERIOD = 2 * 32749, /* twice a prime: whole bytes of s4, and no multiple of any usual stride */
    CACHE_MULTIPLE = 3,
    MAX_SETS = 256,
    SET_ALIGNMENT = 256,
};

static uint32_t random_bits(wk_operand operand, int64_t offset)
{
    uint32_t bits = ((uint32_t)(offset % PERIOD) * WK_OPERANDS + operand + 1) * 0x9E3779B1U;
    bits = (bits ^ bits >> 15) * 0x85EBCA77U;
    return bits ^ bits >> 13;
}

int wk_scratch_value(const wk_problem *problem, wk_operand operand, int64_t offset)
{
    const wk_dtype dtype = problem->operand[operand].dtype;
    const uint32_t bits = random_bits(operand, offset);
    if (operand == WK_SCALE || operand == WK_OUT_SCALE)
        return 1 + (int)(bits % 2);
    if (problem->op == WK_OP_ATTENTION_GRADIENT && (int)operand == WK_MASK)
        return -(int)(bits % 8); /* one that raises scores above the given statistic would overflow f16 */
    /* Up to 7 fits every type. Sums of fp8 must also fit the 14 bits that Tensor Cores keep of them. */
    const int largest = wk_dtype_is_fp8(dtype) ? 2 : 7;
    return (int)(bits % (uint32_t)(2 * largest + 1)) - (dtype == WK_U8 ? 0 : largest);
}

static float noise(wk_dtype dtype, wk_operand operand, int64_t offset)
{
    const int magnitude_bits = wk_dtype_is_integer(dtype) ? wk_dtype_bits(dtype) - 1 : 1;
    const float middle = dtype == WK_U8 ? 128 : 0;
    return middle +
           (float)(int32_t)random_bits(operand, offset) * 0x1p-31F * (float)(UINT64_C(1) << magnitude_bits);
}

/* An output has one more set, which is never written: the poison. */
static int64_t total_bytes(const wk_scratch *scratch, wk_operand operand)
{
    return scratch->set_bytes[operand] * (scratch->sets + (operand >= WK_Y));
}

/* Copies the first `filled` bytes over the rest, doubling each time. */
static wk_status repeat(const wk_scratch *scratch, char *memory, int64_t filled, int64_t bytes)
{
    for (; filled < bytes; filled *= 2)
        WK_TRY(scratch->device->backend->copy(scratch->device, memory + filled, memory,
                                              wk_min(filled, bytes - filled), scratch->stream));
    return WK_OK;
}

static wk_status fill(const wk_scratch *scratch, wk_operand operand, bool whole_numbers)
{
    const int64_t bytes = total_bytes(scratch, operand);
    const wk_dtype dtype = scratch->problem->operand[operand].dtype;
    const int64_t period_bytes = (int64_t)PERIOD * wk_dtype_bits(dtype) / 8;
    void *period = calloc(1, (size_t)period_bytes);
    if (!period)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "tuning: no host memory for scratch data");
    for (int64_t offset = 0; offset < PERIOD; offset++)
        wk_store_float(dtype, period, offset,
                       whole_numbers ? (float)wk_scratch_value(scratch->problem, operand, offset)
                                     : noise(dtype, operand, offset));
    const wk_status status = scratch->device->backend->upload(
        scratch->device, scratch->memory[operand], period, wk_min(period_bytes, bytes), scratch->stream);
    free(period);
    WK_TRY(status);
    return repeat(scratch, scratch->memory[operand], period_bytes, bytes);
}

wk_status wk_scratch_create(wk_scratch *scratch, wk_device *device, const wk_problem *problem,
                            int64_t workspace_bytes)
{
    scratch->device = device;
    scratch->problem = problem;
    int64_t total = 0;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        const wk_tensor elements = wk_operand_elements(problem, operand);
        if (wk_problem_has(problem, operand))
            scratch->set_bytes[operand] = wk_round_up(wk_tensor_bytes(&elements), SET_ALIGNMENT);
        total += scratch->set_bytes[operand];
    }
    /* The CPU is bound by arithmetic, so a cold cache would only make its tuning slower. */
    const int64_t cold_bytes = device->info.is_gpu ? CACHE_MULTIPLE * device->info.cache_bytes : 0;
    scratch->sets = (int)wk_min(1 + cold_bytes / wk_max(total, 1), MAX_SETS);

    WK_TRY(device->backend->stream_create(device, &scratch->stream));
    WK_TRY(wk_allocate(device, workspace_bytes, &scratch->workspace));
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        WK_TRY(wk_allocate(device, total_bytes(scratch, operand), (void **)&scratch->memory[operand]));
    return WK_OK;
}

wk_status wk_scratch_fill(const wk_scratch *scratch, bool whole_numbers)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (scratch->memory[operand])
            WK_TRY(fill(scratch, operand, whole_numbers));
    return WK_OK;
}

void wk_scratch_destroy(wk_scratch *scratch)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        wk_free(scratch->device, scratch->memory[operand]);
    wk_free(scratch->device, scratch->packed_filters);
    wk_free(scratch->device, scratch->workspace);
    if (scratch->stream)
        scratch->device->backend->stream_destroy(scratch->device, scratch->stream);
}

wk_status wk_scratch_pack_filters(wk_scratch *scratch)
{
    const int64_t bytes = scratch->packed_set_bytes = wk_round_up(
        scratch->device->backend->packed_filter_bytes(scratch->device, scratch->problem), SET_ALIGNMENT);
    if (!scratch->packed_filters)
        WK_TRY(wk_allocate(scratch->device, bytes * scratch->sets, (void **)&scratch->packed_filters));
    WK_TRY(scratch->device->backend->pack_filter(scratch->device, scratch->problem, scratch->memory[WK_W],
                                                 scratch->packed_filters, scratch->stream));
    return repeat(scratch, scratch->packed_filters, bytes, bytes * scratch->sets);
}

wk_status wk_scratch_poison_outputs(const wk_scratch *scratch)
{
    for (wk_operand output = WK_Y; output < WK_OPERANDS; output++) {
        char *memory = scratch->memory[output];
        const int64_t bytes = scratch->set_bytes[output];
        if (memory)
            WK_TRY(scratch->device->backend->copy(scratch->device, memory, memory + bytes * scratch->sets,
                                                  bytes, scratch->stream));
    }
    return WK_OK;
}

wk_buffers wk_scratch_set(const wk_scratch *scratch, int index)
{
    wk_buffers buffers = {.workspace = scratch->workspace};
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (scratch->memory[operand])
            buffers.operand[operand] =
                scratch->memory[operand] + scratch->set_bytes[operand] * (index % scratch->sets);
    if (scratch->packed_filters)
        buffers.operand[WK_W] = scratch->packed_filters + scratch->packed_set_bytes * (index % scratch->sets);
    return buffers;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

wk_status wk_scratch_time(const wk_scratch *scratch, wk_timed_call *call, void *context, int calls,
                          int rounds, double *microseconds)
{
    double times[WK_MOST_ROUNDS];
    WK_TRY(scratch->device->backend->time_calls(scratch->device, scratch->stream, call, context, calls,
                                                rounds, times));
    qsort(times, (size_t)rounds, sizeof *times, compare_doubles);
    *microseconds = times[rounds / 2];
    return WK_OK;
}
