/* The end of a transposed convolution whose taps were the columns of a product. Each output gathers the sums
 * that belong to it, in the order of their taps, and goes through the epilogue. Taps overlap only along the
 * width.
 *
 * Constants: those of parts/epilogue.cuh, and TAPS, the most that reach one output. */
#include "overlap_add.h"

#include "arch/strided.cuh"
#include "parts/conv_geometry.cuh"
#include "parts/sweep.cuh"

/* The first tap that leads to an output, and the input from which it does. Each later tap is a stride further
 * on, and starts one input earlier. */
typedef struct {
    int input, tap;
} source;

INLINE source source_of(const overlap_axis *axis, int output)
{
    const source first = {quotient(output + axis->pad, axis->stride),
                          modulo(output + axis->pad, axis->stride)};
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

INLINE void load_sums(u32 words[TAPS][2], const overlap_add_args *args, conv_pixel pixel,
                      const channel_pair *channels)
{
    const source deep = source_of(&args->depth, pixel.depth), down = source_of(&args->height, pixel.height);
    const bool has_line =
        pixel.exists & source_exists(&args->depth, deep) & source_exists(&args->height, down);
    const u32 line = (u32)pixel.image * (u32)args->image_stride + offset_of_source(&args->depth, deep) +
                     offset_of_source(&args->height, down);
    source across = source_of(&args->width, pixel.width);
    UNROLL
    for (int turn = 0; turn < TAPS; turn++) {
        UNROLL
        for (int index = 0; index < 2; index++) {
            const u32 offset = line + offset_of_source(&args->width, across) +
                               (u32)channels->channel[index] * (u32)args->channel_stride;
            words[turn][index] = 0;
            load_strided_if(has_line & source_exists(&args->width, across) & channels->exists[index],
                            &words[turn][index], args->sums, (int)offset, args->sum_bytes, 4);
        }
        across.input--;
        across.tap += args->width.stride.value;
    }
}

KERNEL(overlap_add, overlap_add_args, SWEEP_THREADS, 1)
{
    const conv_geometry *conv = &args.conv;
    const sweep_place place = place_in_sweep(&args.work);
    const row_origin origin = origin_of_row(conv, (s64)place.tile_down * args.work.lines * SWEEP_BATCH);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (!place.exists)
        return;

    const channel_pair channels = load_channel_pair(&args.epilogue, 2 * place.run, conv->filters);
    conv_pixel pixels[SWEEP_BATCH];
    u32 words[SWEEP_BATCH][TAPS][2];
    UNROLL
    for (int turn = 0; turn < SWEEP_BATCH; turn++) {
        pixels[turn] = pixel_of_row(conv, origin, turn * args.work.lines + place.line);
        load_sums(words[turn], &args, pixels[turn], &channels);
    }
    UNROLL
    for (int turn = 0; turn < SWEEP_BATCH; turn++) {
        sum_type sums[2] = {0, 0};
        UNROLL
        for (int index = 0; index < 2 * TAPS; index++)
            sums[index % 2] = add_sums(sums[index % 2], sum_from_bits(words[turn][index / 2][index % 2]));
        const output_pixel pixel = output_of_pixel(&args.epilogue, pixels[turn]);
        store_pair(&args.epilogue, pixel, &channels, finish_pair(&args.epilogue, pixel, &channels, sums));
    }
}
