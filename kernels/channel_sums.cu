/* Each channel's sum over all pixels, which is a bias gradient. The blocks of a tile of channels take batches
 * of pixels in turn.
 *
 * Constants: those of parts/epilogue.cuh, and
 *   ACCESS   the elements that one load brings
 *   RUN      ACCESS if those are channels, or 1 if they are pixels
 *   RAGGED   lines of pixels start anywhere in an access, and a pixel of the input stands for one such access
 *   SPLIT    a tile has several blocks, which leave their sums in the workspace
 * Numerics:  the order is fixed by the layout and the number of blocks. */
#include "channel_sums.h"

#include "parts/partial_sums.cuh"
#include "parts/sweep.cuh"

enum { ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8, ACCESS_BYTES = ACCESS * ELEMENT_BYTES };

/* Of the aligned accesses that a line touches. The first and the last may reach beyond it. */
INLINE void load_ragged(u32 words[4], const char *line, int length, int access)
{
    const int first = access * ACCESS - (int)((u32)(u64)line % ACCESS_BYTES / ELEMENT_BYTES);
    const char *from = line + (s64)first * ELEMENT_BYTES;
    if (first >= 0 && first + ACCESS <= length) {
        load_global(words, from, ACCESS_BYTES);
        return;
    }
    UNROLL
    for (int index = 0; index < ACCESS; index++) {
        u32 element = 0;
        if ((u32)(first + index) < (u32)length)
            load_global(&element, from + index * ELEMENT_BYTES, ELEMENT_BYTES);
        words[index * ELEMENT_BYTES / 4] |= element << index * ELEMENT_BYTES % 4 * 8;
    }
}

INLINE void add_batch(float sums[ACCESS], const channel_sums_args *args, const char *channels, s64 first_row,
                      int line)
{
    const conv_geometry *input = &args->input;
    const row_origin origin = origin_of_row(input, first_row);
    u32 words[SWEEP_BATCH][4] = {{0}};
    UNROLL
    for (int turn = 0; turn < SWEEP_BATCH; turn++) {
        const conv_pixel pixel = pixel_of_row(input, origin, turn * args->work.lines + line);
        const s64 offset =
            offset_of_pixel(&input->x_strides, pixel.image, pixel.depth, pixel.height, pixel.width);
        if (pixel.exists && RAGGED)
            load_ragged(words[turn], channels + byte_offset(IN_TYPE, offset), args->line_length, pixel.width);
        else if (pixel.exists)
            load_global(words[turn], channels + byte_offset(IN_TYPE, offset), ACCESS_BYTES);
    }
    UNROLL
    for (int at = 0; at < SWEEP_BATCH * ACCESS; at++)
        sums[at % ACCESS] += unpack(IN_TYPE, words[at / ACCESS], at % ACCESS);
}

INLINE u32 shared_sum(int thread, int index)
{
    return shared_base() + 4 * (u32)(index * SWEEP_THREADS + thread);
}

/* The later half of the lines hands its sums to the earlier, again and again, until line 0 has them all. */
INLINE void add_lines(float sums[RUN], const sweep *work, int line)
{
    NO_UNROLL
    for (int lines = work->lines; lines > 1; lines = (lines + 1) / 2) {
        const int kept = (lines + 1) / 2;
        UNROLL
        for (int index = 0; index < RUN; index++) {
            const u32 word = bits_of_f32(sums[index]);
            if (line >= kept && line < lines)
                store_shared(shared_sum(thread_index(), index), &word, 4);
        }
        sync_block();
        UNROLL
        for (int index = 0; index < RUN; index++) {
            u32 word = 0;
            if (line + kept < lines)
                load_shared(&word, shared_sum(thread_index() + kept * work->lanes.value, index), 4);
            sums[index] += f32_from_bits(word);
        }
    }
}

INLINE void store_sum(const channel_sums_args *args, int split, int channel, float sum)
{
    const u32 word = bits_of_f32(sum);
    if (SPLIT) {
        store_global(args->partial_sums + partial_sum_offset(&args->result, split, 0, 0, channel), &word, 4);
        return;
    }
    const output_pixel pixel = {0, 0, true};
    const channel_pair alone = load_channel_pair(&args->epilogue, channel, channel + 1);
    const float sums[2] = {sum, 0};
    store_pair(&args->epilogue, pixel, &alone, finish_pair(&args->epilogue, pixel, &alone, sums));
}

KERNEL(channel_sums, channel_sums_args, SWEEP_THREADS, CHANNEL_SUMS_BLOCKS)
{
    const sweep_place place = place_in_sweep(&args.work);
    const s64 batch = args.work.lines * SWEEP_BATCH, rows = place.exists ? args.input.rows : 0;
    const char *channels = args.x + byte_offset(IN_TYPE, place.run * RUN * args.input.x_strides.channel);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    float sums[ACCESS] = {0};
    NO_UNROLL
    for (s64 row = place.tile_down * batch; row < rows; row += args.splits * batch)
        add_batch(sums, &args, channels, row, place.line);
    UNROLL
    for (int index = RUN; index < ACCESS; index++)
        sums[0] += sums[index];
    add_lines(sums, &args.work, place.line);
    UNROLL
    for (int index = 0; index < RUN; index++)
        if (place.exists && place.line == 0)
            store_sum(&args, place.tile_down, place.run * RUN + index, sums[index]);
}
