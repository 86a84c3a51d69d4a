#include "cuda/epilogue.h"

#include "core/arithmetic.h"
#include "cuda/runs.h"

_Static_assert(ACTIVATION_RELU == WK_RELU && ACTIVATION_CLAMP == WK_CLAMP &&
                   ACTIVATION_LEAKY_RELU == WK_LEAKY_RELU && ACTIVATION_GELU == WK_GELU &&
                   ACTIVATION_GELU_TANH == WK_GELU_TANH && ACTIVATION_GELU_SIGMOID == WK_GELU_SIGMOID &&
                   ACTIVATION_SILU == WK_SILU && ACTIVATION_SIGMOID == WK_SIGMOID,
               "kernels number the activations as warpknit.h does");

int wk_output_run(const wk_problem *problem, int axis, int64_t length)
{
    const wk_tensor *y = &problem->operand[WK_Y];
    const wk_tensor *addend = wk_problem_has(problem, WK_ADDEND) ? &problem->operand[WK_ADDEND] : y;
    const int least = y->dtype == WK_S4 && axis == WK_AXIS_CHANNEL ? 2 : 1;
    return (int)wk_max(wk_min(wk_run_along(y, axis, length), wk_run_along(addend, axis, length)), least);
}

bool wk_pairs_are_aligned(const wk_problem *problem)
{
    return wk_output_run(problem, WK_AXIS_CHANNEL, problem->conv.k) > 1;
}

wk_kernel_spec wk_spec_with_epilogue(const char *name, const wk_problem *problem, bool pairs_aligned)
{
    return (wk_kernel_spec){
        .name = name,
        .compute_capability = problem->compute_capability,
        .expression = problem->expression[0] ? problem->expression : NULL,
        .defines =
            {
                {"IN_TYPE", (int)problem->operand[WK_X].dtype},
                {"W_TYPE", (int)problem->operand[WK_W].dtype},
                {"OUT_TYPE", (int)problem->operand[WK_Y].dtype},
                {"BIAS_TYPE", (int)problem->operand[WK_BIAS].dtype},
                {"HAS_ADDEND", wk_problem_has(problem, WK_ADDEND)},
                {"HAS_SCALE", wk_problem_has(problem, WK_SCALE)},
                {"HAS_OUT_SCALE", wk_problem_has(problem, WK_OUT_SCALE)},
                {"HAS_OUT_ZERO_POINT", problem->out_zero_point != 0},
                {"ACTIVATION", problem->expression[0] ? ACTIVATION_EXPRESSION : (int)problem->activation},
                {"EXACT_SUMS", wk_problem_stores_exact_sums(problem)},
                {"PAIRS_ALIGNED", pairs_aligned},
            },
    };
}

epilogue_args wk_epilogue_args(const wk_problem *problem)
{
    return (epilogue_args){
        .y_strides = wk_strides_of(&problem->operand[WK_Y]),
        .addend_strides = wk_strides_of(&problem->operand[WK_ADDEND]),
        .bias.stride = problem->operand[WK_BIAS].strides[0],
        .scale.stride = problem->operand[WK_SCALE].strides[0],
        .out_scale.stride = problem->operand[WK_OUT_SCALE].strides[0],
        .alpha = problem->alpha,
        .beta = problem->beta,
        .parameter = {problem->parameter[0], problem->parameter[1]},
        .out_zero_point = (float)problem->out_zero_point,
    };
}
