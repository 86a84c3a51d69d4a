/* Forward convolution on the Tensor Cores of every GPU from Turing on, as the product of matrices that
 * parts/conv_geometry.h describes. A block computes one tile of one group, or with split sums a part of its
 * terms.
 *
 * Constants: those of the parts; BLOCKS, which must fit a multiprocessor together; and PARTIAL_SUMS, if the
 *            sums go to the workspace for add_partial_sums.cu. All sizes are arguments, the filter's too.
 * Numerics:  terms are added in their order, whatever the tile; only a split changes that. */
#include "parts/gather_loaders.cuh"

#include "parts/mma_loop.cuh"
#include "parts/mma_store.cuh"
#include "parts/mma_zero_points.cuh"
#include "parts/partial_sums.cuh"

typedef struct {
    s64 row;
    int filter, group, split;
} block_job;

/* Blocks that run together read the same pixels of x. */
INLINE block_job job_of_block(const conv_mma_args *args, int block)
{
    const int line = quotient(block, args->tiles_across), plane = quotient(line, args->groups);
    const int tile_down = PARTIAL_SUMS ? quotient(plane, args->splits) : plane;
    const block_job job = {(s64)tile_down * TILE_M, (block - line * args->tiles_across.value) * TILE_N,
                           line - plane * args->groups.value,
                           PARTIAL_SUMS ? plane - tile_down * args->splits.value : 0};
    return job;
}

INLINE void store_to_workspace(const conv_mma_args *args, const warp_sums *sums, block_job job)
{
    const s64 first_row = job.row + warp_first_row() + quad_row();
    const int first_filter = job.filter + warp_first_column() + quad_column();
    UNROLL
    for (int row = 0; row < WARP_M / 8; row++) {
        UNROLL
        for (int column = 0; column < WARP_N / 8; column++)
            store_partial_sums(args->partial_sums, &args->conv, job.split, first_row + 8 * row, job.group,
                               first_filter + 8 * column, &sums->of[row / 2][column][row % 2 * 2]);
    }
}

INLINE void place_output_rows(const conv_mma_args *args, row_origin origin)
{
    NO_UNROLL
    for (int row = lane_index(); row < WARP_M; row += 32)
        set_output_row(
            row, output_of_pixel(&args->epilogue, pixel_of_row(&args->conv, origin, warp_first_row() + row)));
}

INLINE int steps_of(const conv_mma_args *args, block_job job)
{
    return args->split_steps + (job.split < args->longer_splits);
}

INLINE void multiply(warp_sums *sums, const conv_mma_args *args, block_job job)
{
    const int first_term = (job.split * args->split_steps + smaller(job.split, args->longer_splits)) * TILE_K;
    operand_loaders loaders;
    start_loaders(&loaders, args, origin_of_row(&args->conv, job.row), job.group, job.filter, first_term,
                  smaller(first_term + steps_of(args, job) * TILE_K, args->conv.terms));
    wait_for_earlier_kernels();
    let_later_kernels_start();
    multiply_tile(sums, &loaders, steps_of(args, job));
}

INLINE void store(warp_sums *sums, const conv_mma_args *args, block_job job)
{
    const int first_channel = job.group * args->conv.filters + job.filter + warp_first_column();
    const int end = (job.group + 1) * args->conv.filters;
    if (SUMS_ROWS_OF_A || SUMS_ROWS_OF_B)
        remove_zero_points(sums, steps_of(args, job) * TILE_K, args->x_zero_point, args->w_zero_points,
                           first_channel, end);
    if (PARTIAL_SUMS)
        store_to_workspace(args, sums, job);
    else {
        place_output_rows(args, origin_of_row(&args->conv, job.row));
        store_sums(&args->epilogue, sums, first_channel, end);
    }
}

KERNEL(conv_mma, conv_mma_args, THREADS, BLOCKS)
{
    warp_sums sums = {0};
    multiply(&sums, &args, job_of_block(&args, block_index()));
    /* The broadcast makes the compiler work the job out again, where it would hold it in registers all along.
     */
    store(&sums, &args, job_of_block(&args, warp_broadcast(block_index(), 0)));
}
