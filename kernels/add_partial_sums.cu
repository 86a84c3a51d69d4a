/* The second kernel of a convolution whose sums were split among blocks: adds the parts, always in the same
 * order, and applies the epilogue.
 *
 * Constants: those of parts/epilogue.cuh and parts/group_skews.cuh. With skews, no pair crosses groups. */
#include "add_partial_sums.h"

#include "parts/group_skews.cuh"
#include "parts/partial_sums.cuh"

enum { BATCH = PARTIAL_SUMS_BATCH };

/* Sharers take batches in turn. */
INLINE void add_splits(sum_type sums[2], const add_partial_sums_args *args, int row, const int channel[2],
                       int sharer)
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
    for (int first = sharer * BATCH; first < args->splits; first += args->sharers * BATCH) {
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

/* Leaves the totals with sharer 0. */
INLINE void add_sharers(sum_type sums[2], const add_partial_sums_args *args, int sharer)
{
    const u32 own = shared_base() + 8 * (u32)thread_index();
    u32 words[2] = {bits_of_sum(sums[0]), bits_of_sum(sums[1])};
    store_shared(own, words, 8);
    sync_block();
    for (int other = 1; other < args->sharers && sharer == 0; other++) {
        load_shared(words, own + 8 * (u32)(other * args->pairs_in_block.value), 8);
        sums[0] = add_sums(sums[0], sum_from_bits(words[0]));
        sums[1] = add_sums(sums[1], sum_from_bits(words[1]));
    }
}

KERNEL(add_partial_sums, add_partial_sums_args, PARTIAL_SUMS_THREADS, 1)
{
    const int sharer = quotient(thread_index(), args.pairs_in_block);
    const int wanted = (block_index() - sharer) * args.pairs_in_block.value + thread_index();
    const int pair = wanted >> args.band_bits, band = quotient(pair, args.pairs_in_row);
    const int in_row = pair - band * args.pairs_in_row.value;
    const int wanted_row = (band << args.band_bits) + (wanted & ((1 << args.band_bits) - 1));
    const int row = smaller(wanted_row, args.rows - 1);
    const int group = GROUP_SKEWS ? quotient(in_row, args.pairs_in_group) : 0;
    const epilogue_args epilogue = epilogue_of_group(&args.epilogue, &args.skews, group);
    const output_pixel pixel =
        output_of_pixel(&epilogue, pixel_of_row(&args.conv, origin_of_row(&args.conv, row), 0));
    wait_for_earlier_kernels();
    let_later_kernels_start();

    const channel_pair channels = load_channel_pair(
        &epilogue, group * args.filters.value + 2 * (in_row - group * args.pairs_in_group.value),
        GROUP_SKEWS ? (group + 1) * args.filters.value : args.output_channels);
    sum_type sums[2];
    add_splits(sums, &args, row, channels.channel, sharer);
    if (args.sharers > 1)
        add_sharers(sums, &args, sharer);
    if (sharer == 0 && wanted_row == row)
        store_pair(&epilogue, pixel, &channels, finish_pair(&epilogue, pixel, &channels, sums));
}
