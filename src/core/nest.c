#include "core/nest.h"

#include "core/arithmetic.h"

bool wk_loop_continues(const wk_loop *inner, const wk_loop *outer)
{
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (outer->stride[operand] != inner->stride[operand] * inner->length)
            return false;
    return true;
}

static wk_loop loop_along(const wk_problem *problem, int axis)
{
    const wk_tensor *x = &problem->operand[WK_X];
    wk_loop loop = {.length = x->shape[axis]};
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        if (problem->operand[operand].rank == x->rank)
            loop.stride[operand] = problem->operand[operand].strides[axis];
    return loop;
}

/* An axis along which the leader is broadcast goes last. */
static uint64_t slowness(const wk_loop *loop, int leader)
{
    return leader == WK_LOGICAL_ORDER ? 0 : (uint64_t)loop->stride[leader] - 1;
}

wk_nest wk_nest_of(const wk_problem *problem, unsigned axes, int leader)
{
    wk_loop sorted[WK_MAX_RANK];
    int count = 0;
    for (int axis = problem->operand[WK_X].rank - 1; axis >= 0; axis--) {
        const wk_loop loop = loop_along(problem, axis);
        if (!(axes >> axis & 1) || loop.length == 1)
            continue;
        int place = count++;
        for (; place > 0 && slowness(&sorted[place - 1], leader) > slowness(&loop, leader); place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = loop;
    }
    wk_nest nest = {.count = 1, .loop = {count > 0 ? sorted[0] : (wk_loop){.length = 1}}};
    for (int index = 1; index < count; index++) {
        if (wk_loop_continues(&nest.loop[nest.count - 1], &sorted[index]))
            nest.loop[nest.count - 1].length *= sorted[index].length;
        else
            nest.loop[nest.count++] = sorted[index];
    }
    return nest;
}

int64_t wk_nest_steps(const wk_nest *nest)
{
    int64_t steps = 1;
    for (int index = 0; index < nest->count; index++)
        steps *= nest->loop[index].length;
    return steps;
}

void wk_nest_add_offsets(const wk_nest *nest, int first, int64_t step, int64_t offset[WK_OPERANDS])
{
    for (const wk_loop *loop = nest->loop + first; loop < nest->loop + nest->count && step > 0; loop++) {
        const int64_t place = step % loop->length;
        for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
            offset[operand] += place * loop->stride[operand];
        step /= loop->length;
    }
}

int wk_nest_access(const wk_problem *problem, wk_operand operand, const wk_nest *nest, const wk_nest *outer)
{
    const wk_tensor *tensor = &problem->operand[operand];
    if (nest->loop[0].stride[operand] != 1)
        return 1;
    int64_t multiples =
        wk_max(8 * tensor->alignment / wk_dtype_bits(tensor->dtype), 1) | nest->loop[0].length;
    for (int index = 1; index < nest->count; index++)
        multiples |= nest->loop[index].stride[operand];
    for (int index = 0; outer && index < outer->count; index++)
        multiples |= outer->loop[index].stride[operand];
    return (int)(multiples & -multiples);
}
