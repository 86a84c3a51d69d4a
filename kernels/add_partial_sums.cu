/* The second kernel of a convolution whose sums were split among blocks: adds the parts, always in the same
 * order, and applies the epilogue.
 *
 * Constants: those of parts/epilogue.cuh. */
#include "add_partial_sums.h"

#include "parts/partial_sums.cuh"

/* Loads that are in flight together. */
enum { BATCH = 4 };

INLINE void add_splits(sum_type sums[2], const add_partial_sums_args *args, int row, const int channel[2])
{
    const s64 split_bytes = partial_sum_offset(&args->conv, 1, 0, 0, 0);
    const char *part[2];
    UNROLL
    for (int index = 0; index < 2; index++) {
        const int group = quotient(channel[index], args->filters);
        part[index] = args->partial_sums + partial_sum_offset(&args->conv, 0, row, group,
                                                              channel[index] - group * args->filters.value);
        sums[index] = 0;
    }
    NO_UNROLL
    for (int first = 0; first < args->splits; first += BATCH) {
        u32 words[2 * BATCH] = {0};
        UNROLL
        for (int index = 0; index < 2 * BATCH; index++)
            if (first + index / 2 < args->splits)
                load_global(&words[index], part[index % 2] + (first + index / 2) * split_bytes, 4);
        UNROLL
        for (int index = 0; index < 2 * BATCH; index++)
            sums[index % 2] = add_sums(sums[index % 2], sum_from_bits(words[index]));
    }
}

KERNEL(add_partial_sums, add_partial_sums_args, PARTIAL_SUMS_THREADS, 1)
{
    const int pair = block_index() * PARTIAL_SUMS_THREADS + thread_index();
    const int row = quotient(pair, args.pairs_in_row);
    const output_pixel pixel =
        output_of_pixel(&args.epilogue, pixel_of_row(&args.conv, origin_of_row(&args.conv, row), 0));
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (pair >= args.pairs)
        return;

    const channel_pair channels =
        load_channel_pair(&args.epilogue, 2 * (pair - row * args.pairs_in_row.value), args.output_channels);
    sum_type sums[2];
    add_splits(sums, &args, row, channels.channel);
    store_pair(&args.epilogue, pixel, &channels, finish_pair(&args.epilogue, pixel, &channels, sums));
}
