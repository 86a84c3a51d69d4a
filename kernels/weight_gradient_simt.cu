/* A convolution's weight gradient without Tensor Cores, for any floating-point type and layout: for each
 * group, the product of x's windows with dy over all output pixels, on the main loop of conv_simt.cu.
 *
 * Constants: those of the parts, and BLOCKS and SPLIT as in conv_simt.cu.
 * Numerics:  a block adds its slice of the pixels one by one, and add_partial_sums.cu adds the slices.
 */
#include "parts/simt_gradient_loaders.cuh"

#include "parts/simt_loop.cuh"
#include "parts/simt_store.cuh"

KERNEL(weight_gradient_simt, weight_gradient_simt_args, THREADS, BLOCKS)
{
    const block_job job = job_of_block(&args.schedule, &args.result);
    tile_loader loader;
    write_row_tables(&args, (int)job.first_row);
    start_loader(&loader, &args, job.first_group, (int)job.first_row, job.first_filter, job.first_step);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    thread_sums sums;
    multiply_steps(&sums, &loader, job.end_step - job.first_step);
    if (SPLIT)
        store_slice(&sums, args.partial_sums, &args.result, &job);
    else
        store_sums(&args.epilogue, &sums, job.first_filter, job.end_filter);
}
