/* The histogram. One launch clears the counts. In the next, each block counts its share of x in shared memory
 * and adds that to them.
 *
 * Where the bins fit, there are up to 32 copies of each, so that the lanes of a warp keep to their own banks
 * whatever the data. Where a few times as many would be needed, adjacent blocks read the same share, the
 * later ones from L2, and each counts a slice of the bins. Beyond that, shared memory caches the bins that
 * come first, a thread joins runs of one bin, and the rest go straight to the counts: so the frequent bins
 * do not queue for one address.
 *
 * Constants: METHOD (see histogram.h), SLICES, THREADS, and
 *   IN_TYPE, ACCESS   x's type, and the elements that one load brings
 *   TURNS             a thread's loads in flight
 *   LOOPS, IS_LONG    of the nest
 * Assumes:   a block has fewer than 2^32 elements. */
#include "histogram.h"

#include "arch/atomic.cuh"
#include "arch/extremes.cuh"
#include "parts/element_runs.cuh"
#include "parts/nest.cuh"

enum { BATCH = THREADS * TURNS, WORDS = RUN_WORDS(IN_TYPE, ACCESS), NAN_IN_EVERY_TYPE = 0x7FFF7FFF };

typedef struct {
    u32 bin, count;
} run_of_bin;

/* `bins` if the value is not counted. With a correctly rounded reciprocal, the correction makes this the
 * correctly rounded quotient (Brisebarre, Muller and Raina, 2004), in a third of a division's instructions.
 */
INLINE u32 bin_of(const histogram_args *args, float value)
{
    const float dividend = multiply_f32(value - args->lowest, args->factor);
    const float estimate = multiply_f32(dividend, args->reciprocal);
    const float position = fma_f32(fma_f32(-estimate, args->width, dividend), args->reciprocal, estimate);
    const u32 last = args->bins - 1, bin = truncate_to_u32(position);
    return (value >= args->lowest) & (value <= args->highest) ? (bin < last ? bin : last) : args->bins;
}

INLINE void add_to_count(const histogram_args *args, u32 bin, u32 amount)
{
    if (amount > 0)
        add_to_global(args->counts + bin * args->count_stride, amount);
}

/* The bin that it holds, plus 1. Its count lies HISTOGRAM_CACHED_BINS words further. */
INLINE u32 cache_tag(u32 bin)
{
    return shared_base() + 4 * (bin % HISTOGRAM_CACHED_BINS);
}

INLINE void end_run(const histogram_args *args, run_of_bin run)
{
    if (run.bin == args->bins)
        return;
    const u32 held = claim_shared(cache_tag(run.bin), run.bin + 1);
    if (held == 0 || held == run.bin + 1)
        add_to_shared(cache_tag(run.bin) + 4 * HISTOGRAM_CACHED_BINS, run.count);
    else
        add_to_count(args, run.bin, run.count);
}

INLINE u32 first_bin(const histogram_args *args)
{
    return (u32)block_index() % SLICES * args->slice_bins;
}

/* Values that are not counted go to one more bin, which saves a branch. */
INLINE void count_value(const histogram_args *args, run_of_bin *run, float value)
{
    const u32 bin = bin_of(args, value), own_copy = (u32)thread_index() & ((1U << args->copy_bits) - 1);
    if (METHOD == HISTOGRAM_IN_SHARED) {
        const u32 place = bin - first_bin(args);
        /* Given a sum, the compiler adds both terms for each element. */
        const u32 first_count = shared_base() | 4 * own_copy;
        increment_shared(first_count + (SLICES == 1 || place < args->slice_bins ? place : args->slice_bins) *
                                           (4U << args->copy_bits));
        return;
    }
    if (bin != run->bin)
        end_run(args, *run);
    run->count = bin == run->bin ? run->count + 1 : 1;
    run->bin = bin;
}

INLINE void count_batch(const histogram_args *args, run_of_bin *run, s64 first)
{
    const nest_args *nest = &args->elements;
    const int left = nest->steps - first < BATCH ? (int)(nest->steps - first) : BATCH;
    u32 words[TURNS][WORDS];
    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        const s64 step = first + thread_index() + turn * THREADS;
        const s64 offset = ACCESS > 1 && LOOPS == 1
                               ? step * ACCESS
                               : offset_in_nest(nest, LOOPS, 0, place_in_nest(nest, LOOPS, IS_LONG, step));
        UNROLL
        for (int word = 0; word < WORDS; word++)
            words[turn][word] = NAN_IN_EVERY_TYPE;
        load_strided_if(thread_index() + turn * THREADS < left, words[turn],
                        args->x + byte_offset(IN_TYPE, offset), 0, 0, ACCESS * TYPE_BITS(IN_TYPE) / 8);
    }
    UNROLL
    for (int at = 0; at < TURNS * ACCESS; at++)
        count_value(args, run, unpack(IN_TYPE, words[at / ACCESS], at % ACCESS));
}

INLINE u32 shared_word(u32 index)
{
    u32 word;
    load_shared(&word, shared_base() + 4 * index, 4);
    return word;
}

/* Each thread starts at another copy, and so in another bank. */
INLINE void hand_in_copies(const histogram_args *args)
{
    const u32 copies = 1U << args->copy_bits;
    NO_UNROLL
    for (u32 bin = (u32)thread_index(); bin < args->slice_bins && first_bin(args) + bin < args->bins;
         bin += THREADS) {
        u32 count = 0;
        for (u32 copy = 0; copy < copies; copy++)
            count += shared_word(bin * copies + ((bin + copy) & (copies - 1)));
        add_to_count(args, first_bin(args) + bin, count);
    }
}

INLINE void hand_in_cache(const histogram_args *args)
{
    for (u32 slot = (u32)thread_index(); slot < HISTOGRAM_CACHED_BINS; slot += THREADS)
        add_to_count(args, shared_word(slot) - 1, shared_word(HISTOGRAM_CACHED_BINS + slot));
}

INLINE void count_share(const histogram_args *args)
{
    const s64 share = block_index() / SLICES, shares = block_count() / SLICES;
    run_of_bin run = {args->bins, 0};
    NO_UNROLL
    for (s64 first = share * BATCH; first < args->elements.steps; first += shares * BATCH)
        count_batch(args, &run, first);
    if (share == 0 && thread_index() < args->tail) {
        const u32 word = load_element(IN_TYPE, args->x, args->elements.steps * ACCESS + thread_index());
        count_value(args, &run, unpack(IN_TYPE, &word, 0));
    }
    if (METHOD == HISTOGRAM_CACHED)
        end_run(args, run);
}

KERNEL(histogram, histogram_args, THREADS, HISTOGRAM_RESIDENT_THREADS / THREADS)
{
    const u32 zeros[2] = {0, 0};
    if (METHOD == HISTOGRAM_CLEAR) {
        const u32 bin = (u32)block_index() * THREADS + (u32)thread_index();
        wait_for_earlier_kernels();
        let_later_kernels_start();
        if (bin < args.bins)
            store_global(args.counts + bin * args.count_stride, zeros, 8);
        return;
    }
    const u32 words =
        METHOD == HISTOGRAM_CACHED ? 2 * HISTOGRAM_CACHED_BINS : (args.slice_bins + 1) << args.copy_bits;
    for (u32 word = (u32)thread_index(); word < words; word += THREADS)
        store_shared(shared_base() + 4 * word, zeros, 4);
    sync_block();
    wait_for_earlier_kernels();
    let_later_kernels_start();

    count_share(&args);
    sync_block();
    if (METHOD == HISTOGRAM_CACHED)
        hand_in_cache(&args);
    else
        hand_in_copies(&args);
}
