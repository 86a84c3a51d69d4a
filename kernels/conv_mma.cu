/* Forward convolution on the Tensor Cores of every GPU from Turing on, as the product of matrices that
 * parts/conv_geometry.h describes.
 *
 * Constants: those of the parts; BLOCKS, which must fit a multiprocessor together; PARTIAL_SUMS, if the sums
 *            go to the workspace for add_partial_sums.cu; and STAGED_STORE, if they reach y through shared
 *            memory, which a PERSISTENT block cannot spare. All sizes are arguments, the filter's too.
 * Numerics:  terms are added in their order, whatever the tile; only a split changes that. */
#define COLUMN_RUN (PARTIAL_SUMS || STAGED_STORE ? 2 : Y_ACCESS)

#include "parts/gather_loaders.cuh"

#include "parts/mma_loop.cuh"
#include "parts/mma_zero_points.cuh"

#if PARTIAL_SUMS
#include "parts/partial_sums.cuh"

INLINE void store_job(const conv_mma_args *args, const warp_sums *sums, conv_job job, int channel, int end)
{
    const conv_geometry *conv = &args->conv;
    const int first_row = warp_first_row() + quad_row(), columns = end - channel - quad_column();
    const s64 spacing = partial_sum_offset(conv, 0, 8, 0, 0);
    char *to = args->partial_sums + partial_sum_offset(conv, job.split, job.row + first_row, job.group,
                                                       job.filter + warp_first_column() + quad_column());
    UNROLL
    for (int row = 0; row < WARP_M / 8; row++, to += spacing) {
        UNROLL
        for (int column = 0; column < WARP_N / 8; column++) {
            const mma_sum *pair = &sums->of[row / 2][column][row % 2 * 2];
            const u32 words[2] = {bits_of_sum(pair[0]), bits_of_sum(pair[1])};
            store_strided_if(first_row + 8 * row < job.rows && 8 * column < columns, words, to, column, 32,
                             8);
        }
    }
}

#elif STAGED_STORE
#include "parts/mma_store_staged.cuh"

INLINE void store_job(const conv_mma_args *args, const warp_sums *sums, conv_job job, int channel, int end)
{
    const row_origin origin = origin_of_row(&args->conv, job.row);
    const epilogue_args epilogue = epilogue_of_group(&args->epilogue, &args->skews, job.group);
    drain_pipeline();
    sync_block();
    NO_UNROLL
    for (int row = lane_index(); row < WARP_M; row += 32)
        set_output_row(row,
                       output_of_pixel(&epilogue, pixel_of_row(&args->conv, origin, warp_first_row() + row)));
    store_sums(&epilogue, sums, channel, end);
}

#else
#include "parts/mma_store_direct.cuh"

INLINE void store_job(const conv_mma_args *args, const warp_sums *sums, conv_job job, int channel, int end)
{
    const output_matrix rows = {job.row + warp_first_row(), job.rows - warp_first_row(), args->y_spacing,
                                args->addend_spacing};
    const epilogue_args epilogue = epilogue_of_group(&args->epilogue, &args->skews, job.group);
    store_sums_directly(&epilogue, sums, rows, channel, end);
}
#endif

INLINE void finish_job(const conv_mma_args *args, warp_sums *sums, conv_job job)
{
    const int channel = job.group * args->conv.filters + job.filter + warp_first_column();
    const int end = (job.group + 1) * args->conv.filters;
    channel_vector w_zero_points = args->w_zero_points;
    w_zero_points.data += skew_of_group(args->skews.w_zero_point, job.group);
    if (SUMS_ROWS_OF_A || SUMS_ROWS_OF_B)
        remove_zero_points(sums, job.steps * TILE_K, args->x_zero_point, w_zero_points, channel, end);
    store_job(args, sums, job, channel, end);
}

KERNEL(conv_mma, conv_mma_args, THREADS, BLOCKS)
{
    step_pipeline pipeline;
    pipeline.loaders.args = &args;
    start_pipeline(&pipeline, args.jobs);

    u32 number = (u32)block_index();
    NO_UNROLL
    do {
        warp_sums sums = {0};
        multiply_job(&sums, &pipeline, find_job(&args, (int)number).steps);
        /* The broadcast makes the compiler work the job out here, where it would hold it in registers. */
        finish_job(&args, &sums, find_job(&args, warp_broadcast((int)number, 0)));
        number += (u32)block_count();
    } while (PERSISTENT && number < args.jobs);
    drain_pipeline();
}
