/* Copies a tensor of any layout into one that is channels-last without gaps, with zeros in the channels and
 * columns that the source lacks. A thread writes a run of RUN adjacent channels, in each of PIXELS pixels.
 * LANE_RUNS neighbouring threads take neighbouring runs, so that a warp reads and writes whole sectors.
 * It does that TURNS times, with all the loads in flight together.
 *
 * Constants: those above; FROM_TYPE; READ, the channels that one aligned access fetches, unless it fetches
 *            PIXELS adjacent pixels; HAS_WINDOW, if a channel is a place in a window of up to four axes.
 * ALONG_IMAGES: the source's images adjoin, as those of a transposed filter do. The arguments then give
 *            them as the width, so that neighbouring threads take neighbouring images.
 * WIDEN:     s4 becomes s8, for GPUs that have no 4-bit instruction. In each run the even channels come first
 *            and the odd ones second: the order in which a main loop gets x out of its nibbles. */
#include "repack.h"

#include "arch/strided.cuh"
#include "parts/elements.cuh"
#include "parts/indices.cuh"

enum {
    BITS = TYPE_BITS(FROM_TYPE),
    READ_BYTES = READ * BITS / 8,
    READS = RUN / READ,
    TURN_PIXELS = REPACK_THREADS / LANE_RUNS * PIXELS,
    FROM_BYTES = RUN * BITS / 8,
    TO_BYTES = WIDEN ? RUN : FROM_BYTES,
    WRITE_BYTES = TO_BYTES < 16 ? TO_BYTES : 16,
};

typedef u32 run_words[8];

INLINE s64 channel_offset(const repack_args *args, int channel)
{
    if (!HAS_WINDOW)
        return channel * args->strides.channel;
    s64 offset = 0;
    UNROLL
    for (int axis = 0; axis < WINDOW_AXES - 1; axis++) {
        offset += modulo(channel, args->window[axis].length) * args->window[axis].stride;
        channel = quotient(channel, args->window[axis].length);
    }
    return offset + channel * args->window[WINDOW_AXES - 1].stride;
}

/* The low nibble of each byte, sign-extended. */
INLINE u32 widen(u32 nibbles)
{
    return (nibbles & 0x0F0F0F0F) | (nibbles & 0x08080808) * 0x1E;
}

INLINE void write_run(char *to, run_words words)
{
    UNROLL
    for (int word = 0; WIDEN && word < 4; word++) {
        words[4 + word] = widen(words[word] >> 4);
        words[word] = widen(words[word]);
    }
    UNROLL
    for (int byte = 0; byte < TO_BYTES; byte += WRITE_BYTES)
        store_global(to + byte, &words[byte / 4], WRITE_BYTES);
}

/* Leaves zeros for a pixel that the source lacks. */
INLINE void read_pixel(run_words runs[PIXELS], const repack_args *args, int pixel, int run,
                       const s64 offsets[READS])
{
    const int line = quotient(pixel, args->line), plane = quotient(line, args->plane);
    const int column = modulo(pixel, args->line) - args->shift;
    const s64 from = quotient(plane, args->volume) * args->strides.image +
                     modulo(plane, args->volume) * args->strides.depth +
                     modulo(line, args->plane) * args->strides.height + column * args->strides.width;
    const bool exists = pixel < args->pixels && (u32)column < (u32)args->width;
    UNROLL
    for (int read = 0; read < READS; read++) {
        const int channel = run * RUN + read * READ, byte = read * READ_BYTES;
        u32 part[4] = {0, 0, 0, 0};
        load_strided_if(exists && channel < args->channels, part,
                        args->from + byte_offset(FROM_TYPE, from) + byte_offset(FROM_TYPE, offsets[read]), 0,
                        0, PIXELS * READ_BYTES);
        if (BITS == 4 && READ == 2 && channel + 1 == args->channels)
            part[0] &= 15; /* the spare nibble */
        UNROLL
        for (int word = 0; PIXELS == 1 && word < (READ_BYTES + 3) / 4; word++)
            runs[0][byte / 4 + word] |= part[word] << 8 * (byte % 4);
        UNROLL
        for (int index = 0; PIXELS > 1 && index < PIXELS; index++)
            runs[index][byte / 4] |= element_at_top(FROM_TYPE, part, index) >> (32 - BITS) << 8 * (byte % 4);
    }
}

INLINE int place_in_target(const repack_args *args, int pixel)
{
    return ALONG_IMAGES ? modulo(pixel, args->line) * args->lines + quotient(pixel, args->line) : pixel;
}

KERNEL(repack, repack_args, REPACK_THREADS, 1)
{
    const int run = modulo(block_index(), args.run_blocks) * LANE_RUNS + thread_index() % LANE_RUNS;
    const int first =
        quotient(block_index(), args.run_blocks) * TURNS * TURN_PIXELS + thread_index() / LANE_RUNS * PIXELS;
    s64 offsets[READS];
    UNROLL
    for (int read = 0; read < READS; read++)
        offsets[read] = channel_offset(&args, run * RUN + read * READ);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    run_words runs[TURNS][PIXELS] = {{{0}}};
    UNROLL
    for (int turn = 0; turn < TURNS; turn++)
        read_pixel(runs[turn], &args, first + turn * TURN_PIXELS, run, offsets);
    UNROLL
    for (int index = 0; index < TURNS * PIXELS; index++) {
        const int pixel = first + index / PIXELS * TURN_PIXELS + index % PIXELS;
        if (pixel < args.pixels && run < args.runs)
            write_run(args.to + ((s64)place_in_target(&args, pixel) * args.runs + run) * TO_BYTES,
                      runs[index / PIXELS][index % PIXELS]);
    }
}
