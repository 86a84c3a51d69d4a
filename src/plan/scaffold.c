/* SCAFFOLD */
#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "plan/spot_check.h"

__attribute__((weak)) const wk_family wk_map_direct = {0};
__attribute__((weak)) const wk_family wk_map_tiled = {0};
__attribute__((weak)) const wk_family wk_reduce_gpu = {0};
__attribute__((weak)) const wk_family wk_histogram_gpu = {0};
__attribute__((weak)) const wk_family wk_pool_gpu = {0};
__attribute__((weak)) const wk_family wk_softmax_rows = {0};
__attribute__((weak)) const wk_family wk_softmax_gradient_rows = {0};
__attribute__((weak)) const wk_family wk_norm_rows = {0};
__attribute__((weak)) const wk_family wk_norm_gradient_rows = {0};
__attribute__((weak)) const wk_family wk_attention_wgmma = {0};
__attribute__((weak)) const wk_family wk_attention_mma = {0};
__attribute__((weak)) const wk_family wk_attention_simt = {0};
__attribute__((weak)) const wk_family wk_attention_gradient_wgmma = {0};
__attribute__((weak)) const wk_family wk_attention_gradient_mma = {0};
__attribute__((weak)) const wk_family wk_attention_gradient_simt = {0};
__attribute__((weak)) const wk_family wk_map_cpu = {0};
__attribute__((weak)) const wk_family wk_reduce_cpu = {0};
__attribute__((weak)) const wk_family wk_histogram_cpu = {0};
__attribute__((weak)) const wk_family wk_pool_cpu = {0};
__attribute__((weak)) const wk_family wk_softmax_cpu = {0};
__attribute__((weak)) const wk_family wk_softmax_gradient_cpu = {0};
__attribute__((weak)) const wk_family wk_norm_cpu = {0};
__attribute__((weak)) const wk_family wk_norm_gradient_cpu = {0};
__attribute__((weak)) const wk_family wk_attention_cpu = {0};
__attribute__((weak)) const wk_family wk_attention_gradient_cpu = {0};
__attribute__((weak)) void wk_expect_map(wk_spot_check *check, wk_problem *problem)
{
    (void)check, (void)problem;
}
__attribute__((weak)) void wk_expect_reduce(wk_spot_check *check, wk_problem *problem)
{
    (void)check, (void)problem;
}
__attribute__((weak)) void wk_expect_histogram(wk_spot_check *check, wk_problem *problem)
{
    (void)check, (void)problem;
}
__attribute__((weak)) void wk_expect_pool(wk_spot_check *check, wk_problem *problem)
{
    (void)check, (void)problem;
}
__attribute__((weak)) void wk_expect_rows(wk_spot_check *check, wk_problem *problem)
{
    (void)check, (void)problem;
}
__attribute__((weak)) void wk_expect_attention(wk_spot_check *check, wk_problem *problem)
{
    (void)check, (void)problem;
}
