/* The end of a transposed convolution whose taps were the columns of a product. Each output gathers the sums
 * that belong to it, in the order of their taps, and goes through the epilogue. Taps overlap only along the
 * width. A thread takes a few channels of one pixel, and its neighbours the next pixels.
 *
 * Constants: those of parts/epilogue.cuh, and
 *   TAPS        the most that reach one output
 *   RUN         a thread's channels
 *   ONE_RUN     they are all that there are
 *   HAS_DEPTH */
#include "overlap_add.h"

#include "arch/strided.cuh"
#include "parts/digits.cuh"
#include "parts/epilogue.cuh"

enum { PAIRS = (RUN + 1) / 2 };

/* The first tap that leads to an output, and the input from which it does. Each later tap is a stride further
 * on, and starts one input earlier. */
typedef struct {
    int input, tap;
} source;

INLINE source source_of(const overlap_axis *axis, int output)
{
    source first = {output + axis->pad, 0};
    first.tap = take_digit(&first.input, axis->stride);
    return first;
}

INLINE bool source_exists(const overlap_axis *axis, source one)
{
    return ((u32)one.input < (u32)axis->in) & ((u32)one.tap < (u32)axis->filter);
}

/* Unsigned, since that of a source that does not exist may wrap around. */
INLINE u32 offset_of_source(const overlap_axis *axis, source one)
{
    return (u32)one.input * (u32)axis->input_stride + (u32)one.tap * (u32)axis->tap_stride;
}

typedef struct {
    int image, channel, deep, down, across;
} run_place;

INLINE run_place find_run(const overlap_add_args *args, int index)
{
    run_place run;
    run.image = index;
    run.across = take_digit(&run.image, args->width.out);
    run.down = take_digit(&run.image, args->height.out);
    run.deep = HAS_DEPTH ? take_digit(&run.image, args->depth.out) : 0;
    run.channel = ONE_RUN ? 0 : take_digit(&run.image, args->channel_runs) * RUN;
    return run;
}

INLINE void gather_sums(sum_type sums[2 * PAIRS], const overlap_add_args *args, run_place run)
{
    const source deep = source_of(&args->depth, run.deep), down = source_of(&args->height, run.down);
    const bool has_line =
        (!HAS_DEPTH || source_exists(&args->depth, deep)) & source_exists(&args->height, down);
    const u32 line = (u32)(run.image * args->image_stride + run.channel * args->channel_stride) +
                     (HAS_DEPTH ? offset_of_source(&args->depth, deep) : 0) +
                     offset_of_source(&args->height, down);
    source across = source_of(&args->width, run.across);
    u32 words[TAPS * RUN] = {0};
    UNROLL
    for (int turn = 0; turn < TAPS; turn++) {
        const bool exists = has_line & source_exists(&args->width, across);
        UNROLL
        for (int channel = 0; channel < RUN; channel++) {
            const u32 offset =
                line + offset_of_source(&args->width, across) + (u32)channel * (u32)args->channel_stride;
            load_strided_if(exists & (ONE_RUN || run.channel + channel < args->channels),
                            &words[turn * RUN + channel], args->sums, (int)offset, args->sum_bytes, 4);
        }
        across.input--;
        across.tap += args->width.stride.value;
    }
    UNROLL
    for (int index = 0; index < TAPS * RUN; index++)
        sums[index % RUN] = add_sums(sums[index % RUN], sum_from_bits(words[index]));
}

KERNEL(overlap_add, overlap_add_args, OVERLAP_THREADS, 1)
{
    const int index = block_index() * OVERLAP_THREADS + thread_index();
    const run_place run = find_run(&args, index);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (index >= args.threads)
        return;

    sum_type sums[2 * PAIRS] = {0};
    gather_sums(sums, &args, run);
    const output_pixel pixel =
        find_output_pixel(&args.epilogue, true, run.image, run.deep, run.down, run.across);
    UNROLL
    for (int pair = 0; pair < PAIRS; pair++) {
        const channel_pair channels =
            load_channel_pair(&args.epilogue, run.channel + 2 * pair, ONE_RUN ? RUN : args.channels);
        store_pair(&args.epilogue, pixel, &channels,
                   finish_pair(&args.epilogue, pixel, &channels, &sums[2 * pair]));
    }
}
