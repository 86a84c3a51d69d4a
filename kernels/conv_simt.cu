/* Forward convolution, and so GEMM and the data gradient, without Tensor Cores, for any type and layout: the
 * product of conv_geometry.h on FFMA or dp4a. A block computes one tile, and each of its threads keeps up to
 * 8x16 sums in registers.
 *
 * Constants: those of the parts, and
 *   BLOCKS            that are to fit one multiprocessor
 *   GROUPS_TOGETHER   2 where two groups share a byte of an s4 output, or else 1. Their output channels then
 *                     are the columns of one product, and a tile takes each group's in a pass of its own.
 *   LONG_SUMS         integer sums may overflow, so they are made in exact runs, which add with saturation
 *   SPLIT             the block sums one slice, and leaves it in the workspace
 * Numerics:  terms are added one by one in the order of conv_geometry.h, whatever the tile and the layouts.
 */
#include "parts/simt_conv_loaders.cuh"

#include "parts/simt_loop.cuh"
#include "parts/simt_store.cuh"

enum { RUN_STEPS = SIMT_EXACT_TERMS / TILE_K };

/* From the sums of the bytes that were multiplied to those that were asked for. What wraps around on the way
 * comes back, since the result fits. */
INLINE void correct_integer_sums(thread_sums *sums, const conv_simt_args *args, const block_job *job,
                                 int steps)
{
    const u32 x_zero = HAS_X_ZERO_POINT ? (u32)args->x_zero_point : 0;
    const char *w_zero_points =
        args->w_zero_point.data + skew_of_group(args->skews.w_zero_point, job->first_group);
    UNROLL
    for (int column = 0; column < THREAD_N; column++) {
        const int filter = smaller(filter_of_column(job, column), job->end_filter - 1);
        const u32 w_byte =
            HAS_W_ZERO_POINT ? load_element(W_TYPE, w_zero_points, filter * args->w_zero_point.stride) : 0;
        const u32 w_zero = (u32)unpack_integer(W_TYPE, &w_byte, 0);
        UNROLL
        for (int row = 0; row < THREAD_M; row++) {
            sum_type *sum = sum_at(sums, row, column);
            const u32 of_x = (u32)sums->of_x[row] - x_zero * (u32)(steps * TILE_K);
            const s32 corrected = (s32)((u32)*sum - x_zero * (u32)sums->of_w[column] - w_zero * of_x);
            *sum = corrected >> (IN_TYPE == TYPE_S4 ? 8 : 0);
        }
    }
}

INLINE void sum_run(thread_sums *sums, const conv_simt_args *args, const block_job *job, int group,
                    int first_step, int steps)
{
    tile_loader loader;
    start_loader(&loader, args, group, job->first_filter, first_step);
    multiply_steps(sums, &loader, steps);
    if (TYPE_IS_INTEGER(IN_TYPE))
        correct_integer_sums(sums, args, job, steps);
}

/* Adds a group's sums to those columns that are its own. */
INLINE void add_group(thread_sums *totals, const conv_simt_args *args, const block_job *job, int group)
{
    const int run_steps = LONG_SUMS ? RUN_STEPS : job->end_step, filters = args->conv.filters;
    NO_UNROLL
    for (int step = job->first_step; step < job->end_step; step += run_steps) {
        thread_sums sums;
        sum_run(&sums, args, job, group, step, smaller(job->end_step - step, run_steps));
        UNROLL
        for (int at = 0; at < THREAD_M * THREAD_N; at++) {
            const int row = at / THREAD_N, column = at % THREAD_N;
            sum_type *total = sum_at(totals, row, column);
            if ((u32)(filter_of_column(job, column) - group * filters) < (u32)filters)
                *total = add_sums(*total, *sum_at(&sums, row, column));
        }
    }
}

INLINE void sum_tile(thread_sums *sums, const conv_simt_args *args, const block_job *job)
{
    if (GROUPS_TOGETHER == 1 && !LONG_SUMS) {
        sum_run(sums, args, job, job->first_group, job->first_step, job->end_step - job->first_step);
        return;
    }
    const int filters = args->conv.filters, end = smaller(job->first_filter + TILE_N, job->end_filter);
    clear_sums(sums);
    NO_UNROLL
    for (int group = job->first_group; group * filters < end; group++)
        if ((group + 1) * filters > job->first_filter)
            add_group(sums, args, job, group);
}

KERNEL(conv_simt, conv_simt_args, THREADS, BLOCKS)
{
    const block_job job = job_of_block(&args.schedule, &args.conv);
    write_row_tables(&args, job.first_row);
    sync_block();
    wait_for_earlier_kernels();
    let_later_kernels_start();

    thread_sums sums;
    sum_tile(&sums, &args, &job);
    const epilogue_args epilogue = epilogue_of_group(&args.epilogue, &args.skews, job.first_group);
    if (SPLIT)
        store_slice(&sums, args.partial_sums, &args.conv, &job);
    else
        store_sums(&epilogue, &sums, job.first_filter, job.end_filter);
}
