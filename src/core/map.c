#include "core/map.h"

#include <math.h>
#include <string.h>

int wk_map_inputs(const wk_problem *problem)
{
    int count = 0;
    while (count < WK_MAX_MAP_INPUTS && wk_problem_has(problem, (wk_operand)count))
        count++;
    return count;
}

static bool is_wide_integer(wk_dtype dtype)
{
    return dtype == WK_S32 || dtype == WK_S64;
}

bool wk_map_is_exact_copy(const wk_problem *problem)
{
    const wk_dtype from = problem->operand[WK_X].dtype, to = problem->operand[WK_Y].dtype;
    return problem->map == WK_MAP_COPY && problem->alpha == 1 && problem->activation == WK_IDENTITY &&
           problem->x_zero_point == 0 && problem->out_zero_point == 0 &&
           !wk_problem_has(problem, (wk_operand)WK_MAP_OUT_SCALE) &&
           (from == to ? to != WK_BOOL : is_wide_integer(from) && is_wide_integer(to));
}

wk_nest wk_map_nest(const wk_problem *problem)
{
    wk_nest nest = wk_nest_of(problem, ~0U, WK_Y);
    if (problem->operand[WK_Y].dtype == WK_S4 && nest.loop[0].stride[WK_Y] != 1) {
        memmove(&nest.loop[1], &nest.loop[0], (size_t)nest.count++ * sizeof *nest.loop);
        nest.loop[0] = (wk_loop){.length = 1, .stride[WK_Y] = 1};
    }
    return nest;
}

int wk_fastest_loop(const wk_nest *nest, int slot, unsigned skipped)
{
    int fastest = -1;
    for (int index = 0; index < nest->count; index++) {
        const int64_t stride = nest->loop[index].stride[slot];
        if (stride > 0 && !(skipped >> index & 1) &&
            (fastest < 0 || stride < nest->loop[fastest].stride[slot]))
            fastest = index;
    }
    return fastest;
}

void wk_map_combine(const wk_problem *problem, float *values, const float *b, int64_t count)
{
    const float zero_point = (float)problem->x_zero_point, alpha = problem->alpha;
    if (problem->map == WK_MAP_SQUARE)
        for (int64_t i = 0; i < count; i++)
            values[i] = alpha * ((values[i] - zero_point) * (values[i] - zero_point));
    else if (problem->map == WK_MAP_MULTIPLY)
        for (int64_t i = 0; i < count; i++)
            values[i] = alpha * ((values[i] - zero_point) * b[i]);
    else if (wk_map_inputs(problem) > 1)
        for (int64_t i = 0; i < count; i++)
            values[i] = alpha * (values[i] - zero_point + b[i]);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = alpha * (values[i] - zero_point);
}

void wk_map_rescale(const wk_problem *problem, float *values, const float *scales, int64_t count)
{
    const float zero_point = (float)problem->out_zero_point;
    if (wk_problem_has(problem, (wk_operand)WK_MAP_OUT_SCALE))
        for (int64_t i = 0; i < count; i++)
            values[i] = fmaf(values[i], scales[i], zero_point);
    else if (zero_point != 0)
        for (int64_t i = 0; i < count; i++)
            values[i] += zero_point;
}
