#include "core/parts.h"

#include "core/arithmetic.h"
#include "core/tensor.h"

#include <stdlib.h>

static void lower_alignments(wk_part *part)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        wk_tensor *tensor = &part->problem.operand[operand];
        wk_tensor_allow_offset(tensor, part->offset[operand]);
        for (int index = 0; index < part->loops; index++)
            wk_tensor_allow_offset(tensor, part->loop[index].stride[operand]);
    }
}

void wk_parts_add(wk_parts *parts, const wk_part *part)
{
    if (parts->count == parts->capacity) {
        const size_t capacity = parts->capacity ? 2 * (size_t)parts->capacity : 1;
        wk_part *items = capacity <= INT32_MAX ? realloc(parts->items, capacity * sizeof *items) : NULL;
        if (!items) {
            parts->out_of_memory = true;
            return;
        }
        parts->items = items;
        parts->capacity = (int)capacity;
    }
    parts->items[parts->count] = *part;
    lower_alignments(&parts->items[parts->count++]);
}

void wk_parts_set_interim(wk_parts *parts, const wk_tensor *interim)
{
    parts->interim_bytes = wk_round_up(wk_tensor_bytes(interim), 256);
}

void wk_part_narrow(wk_part *part, wk_operand operand, int axis, int64_t first, int64_t step, int64_t length)
{
    wk_tensor *tensor = &part->problem.operand[operand];
    if (!wk_problem_has(&part->problem, operand))
        return;
    part->offset[operand] += first * tensor->strides[axis];
    wk_tensor_set_axis(tensor, axis, length, length > 1 ? step * tensor->strides[axis] : 0);
}

void wk_part_add_loop(wk_part *part, const wk_loop *loop)
{
    if (loop->length > 1)
        part->loop[part->loops++] = *loop;
}

int64_t wk_part_runs(const wk_part *part)
{
    int64_t runs = 1;
    for (int index = 0; index < part->loops; index++)
        runs *= part->loop[index].length;
    return runs;
}

void wk_part_loop_over_groups(wk_part *part)
{
    wk_problem *problem = &part->problem;
    wk_loop groups = {.length = problem->conv.groups};
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        wk_tensor *tensor = &problem->operand[operand];
        const int axis = wk_grouped_axis(operand);
        groups.stride[operand] = wk_group_stride(problem, operand);
        wk_tensor_set_axis(tensor, axis, tensor->shape[axis] / groups.length, tensor->strides[axis]);
        problem->group_skew[operand] = 0;
    }
    problem->conv.c /= groups.length;
    problem->conv.k /= groups.length;
    problem->conv.groups = 1;
    wk_part_add_loop(part, &groups);
    lower_alignments(part);
}

wk_buffers wk_part_buffers(const wk_parts *parts, const wk_part *part, const wk_buffers *whole, int64_t run)
{
    int64_t place[WK_MAX_LOOPS];
    for (int index = 0; index < part->loops; index++) {
        place[index] = run % part->loop[index].length;
        run /= part->loop[index].length;
    }
    wk_buffers buffers = *whole;
    if (parts->interim_bytes > 0)
        buffers.workspace = (char *)whole->workspace + parts->interim_bytes;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++) {
        int64_t offset = part->offset[operand];
        for (int index = 0; index < part->loops; index++)
            offset += place[index] * part->loop[index].stride[operand];
        if (part->in_interim >> operand & 1)
            buffers.operand[operand] = whole->workspace;
        if (offset != 0)
            buffers.operand[operand] = (char *)buffers.operand[operand] +
                                       offset * wk_dtype_bits(part->problem.operand[operand].dtype) / 8;
    }
    return buffers;
}
