/* The epilogue of a zero sum, for the outputs of a transposed convolution that no tap reaches.
 *
 * Constants: those of parts/epilogue.cuh, and
 *   RUN_PAIRS   the pairs of channels that a thread takes. If they are several, they are 16 aligned bytes of
 * y. */
#include "blanks.h"

#include "parts/conv_geometry.cuh"
#include "parts/sweep.cuh"

/* Whether a tap leads to this position's phase. Padding and tap_step are less than the stride. */
INLINE bool is_reached(const conv_axis *axis, int position)
{
    const u32 stride = (u32)axis->stride,
              phase = stride == 1 ? 0 : ((u32)position - (u32)axis->first) % stride;
    u32 of_tap = 0;
    NO_UNROLL
    for (int tap = 1; tap < axis->filter.value && of_tap != phase; tap++) {
        of_tap += (u32)axis->tap_step;
        of_tap -= of_tap >= stride ? stride : 0;
    }
    return of_tap == phase && position < axis->in;
}

INLINE void store_run(const epilogue_args *args, output_pixel pixel, const channel_pair *channels)
{
    const sum_type zeros[2] = {0, 0};
    element_pair pairs[RUN_PAIRS];
    UNROLL
    for (int at = 0; at < RUN_PAIRS; at++)
        pairs[at] = finish_pair(args, pixel, &channels[at], zeros);
    if (RUN_PAIRS == 1) {
        store_pair(args, pixel, channels, pairs[0]);
        return;
    }
    u32 words[4];
    UNROLL
    for (int word = 0; word < 4; word++)
        words[word] = pairs[word * RUN_PAIRS / 4].words[word % (4 / RUN_PAIRS) % 2];
    store_global(args->y + byte_offset(OUT_TYPE, pixel.in_y + channels->channel[0]), words, 16);
}

KERNEL(blanks, blanks_args, SWEEP_THREADS, 1)
{
    const conv_geometry *conv = &args.conv;
    const sweep_place place = place_in_sweep(&args.work);
    const row_origin origin = origin_of_row(conv, (s64)place.tile_down * args.work.lines * SWEEP_BATCH);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (!place.exists)
        return;

    channel_pair channels[RUN_PAIRS];
    UNROLL
    for (int at = 0; at < RUN_PAIRS; at++)
        channels[at] = load_channel_pair(&args.epilogue, 2 * (place.run * RUN_PAIRS + at), conv->filters);
    NO_UNROLL
    for (int turn = 0; turn < SWEEP_BATCH; turn++) {
        const conv_pixel pixel = pixel_of_row(conv, origin, turn * args.work.lines + place.line);
        if (pixel.exists &&
            !(is_reached(&conv->width, pixel.width) && is_reached(&conv->height, pixel.height) &&
              is_reached(&conv->depth, pixel.depth)))
            store_run(&args.epilogue, output_of_pixel(&args.epilogue, pixel), channels);
    }
}
