/* A convolution's weight gradient on the Tensor Cores of every GPU from Turing on: for each group, the
 * product of x's windows with dy over all output pixels, on the main loop of conv_mma.cu.
 *
 * Constants: those of the parts; BLOCKS, which must fit a multiprocessor together; and PARTIAL_SUMS, if the
 *            sums go to the workspace for add_partial_sums.cu.
 * Numerics:  a block adds its slice of the pixels in their order, and add_partial_sums.cu adds the slices. */
#define TRANSPOSED_STAGES
#define COLUMN_RUN 2
#define SUMS_ROWS_OF_A 0
#define SUMS_ROWS_OF_B 0
#define MMA_A_TYPE IN_TYPE
#define MMA_B_TYPE W_TYPE

#include "parts/mma_gradient_loaders.cuh"

#include "parts/mma_loop.cuh"
#include "parts/quads.cuh"

enum { PAIRS = WARP_N / 8 };

/* They lie as [split][filter][tap][channel], with the channels rounded up to pairs, so that the adder's
 * neighbouring threads write neighbouring weights. `filter` counts from the first of all groups. */
INLINE void store_partial_row(const weight_gradient_mma_args *args, const warp_sums *sums, int row,
                              conv_term term, int split, int filter, int end)
{
    const int channels = (args->conv.channels.value + 1) & ~1;
    const s64 spacing = 4 * (s64)args->taps * channels;
    char *to = args->partial_sums + ((s64)split * args->conv.groups * args->conv.filters + filter) * spacing +
               4 * ((s64)term.tap * channels + term.channel);
    UNROLL
    for (int index = 0; index < 2 * PAIRS; index++) {
        const int column = index / 2 * 8 + index % 2;
        const u32 word = bits_of_f32(sums->of[row / 2][index / 2][row % 2 * 2 + index % 2]);
        store_strided_if(term.exists && column < end - filter, &word, to, column, (int)spacing, 4);
    }
}

/* The addend may be dw itself, so a load would wait for every store before it. */
INLINE void store_row(const epilogue_args *epilogue, const warp_sums *sums, int row, conv_term term,
                      int filter, int end)
{
    const output_pixel pixel =
        find_output_pixel(epilogue, term.exists, term.plane, term.row, term.column, term.channel);
    float addends[PAIRS][2];
    UNROLL
    for (int pair = 0; pair < PAIRS; pair++) {
        const channel_pair filters = place_channel_pair(filter + 8 * pair, end);
        load_addend(addends[pair], epilogue, pixel, &filters);
    }
    UNROLL
    for (int pair = 0; pair < PAIRS; pair++) {
        const channel_pair filters = load_channel_pair(epilogue, filter + 8 * pair, end);
        store_pair(epilogue, pixel, &filters,
                   finish_sums(epilogue, &filters, &sums->of[row / 2][pair][row % 2 * 2], addends[pair]));
    }
}

INLINE void store_job(const weight_gradient_mma_args *args, const warp_sums *sums, gradient_job job)
{
    const int filter = job.group * args->conv.filters + job.filter + warp_first_column() + quad_column();
    const int end = (job.group + 1) * args->conv.filters;
    UNROLL
    for (int row = 0; row < WARP_M / 8; row++) {
        const conv_term term = term_of_row(args, job.row + warp_first_row() + 8 * row + quad_row());
        if (PARTIAL_SUMS)
            store_partial_row(args, sums, row, term, job.split, filter, end);
        else
            store_row(&args->epilogue, sums, row, term, filter, end);
    }
}

KERNEL(weight_gradient_mma, weight_gradient_mma_args, THREADS, BLOCKS)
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
        store_job(&args, &sums, find_job(&args, warp_broadcast((int)number, 0)));
        number += (u32)block_count();
    } while (PERSISTENT && number < args.jobs);
    drain_pipeline();
}
