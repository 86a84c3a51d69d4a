/* Copies a tensor of any layout into one that is channels-last without gaps, with zeros in the channels and
 * columns that the source lacks. A thread writes one run of RUN adjacent channels.
 *
 * Constants: FROM_TYPE; RUN; READ, the channels that one aligned access fetches; WIDEN; and PIXELS_FIRST, for
 *            a source whose pixels are adjacent, so that a warp's reads are too.
 * WIDEN:     s4 becomes s8, for GPUs that have no 4-bit instruction. In each run the even channels come first
 *            and the odd ones second: the order in which a main loop gets x out of its nibbles. */
#include "repack.h"

#include "parts/elements.cuh"
#include "parts/indices.cuh"

enum {
    BITS = TYPE_BITS(FROM_TYPE),
    READ_BYTES = READ * BITS / 8,
    FROM_BYTES = RUN * BITS / 8,
    TO_BYTES = WIDEN ? RUN : FROM_BYTES,
    WRITE_BYTES = TO_BYTES < 16 ? TO_BYTES : 16,
};

INLINE void read_run(u32 *words, const repack_args *args, s64 pixel, int first)
{
    UNROLL
    for (int byte = 0; byte < FROM_BYTES; byte += READ_BYTES) {
        const int channel = first + byte * 8 / BITS;
        u32 part[4] = {0, 0, 0, 0};
        if (channel < args->channels)
            load_global(part, args->from + byte_offset(FROM_TYPE, pixel + channel * args->strides.channel),
                        READ_BYTES);
        if (BITS == 4 && READ == 2 && channel + 1 == args->channels)
            part[0] &= 15; /* the spare nibble */
        UNROLL
        for (int word = 0; word < (READ_BYTES + 3) / 4; word++)
            words[byte / 4 + word] |= part[word] << 8 * (byte % 4);
    }
}

/* The low nibble of each byte, sign-extended. */
INLINE u32 widen(u32 nibbles)
{
    return (nibbles & 0x0F0F0F0F) | (nibbles & 0x08080808) * 0x1E;
}

KERNEL(repack, repack_args, REPACK_THREADS, 1)
{
    const int index = block_index() * REPACK_THREADS + thread_index();
    const int pixel = PIXELS_FIRST ? modulo(index, args.pixels) : quotient(index, args.runs);
    const int run = PIXELS_FIRST ? quotient(index, args.pixels) : modulo(index, args.runs);
    const int line = quotient(pixel, args.line), plane = quotient(line, args.plane);
    const int column = modulo(pixel, args.line) - args.shift;
    const s64 from = quotient(plane, args.volume) * args.strides.image +
                     modulo(plane, args.volume) * args.strides.depth +
                     modulo(line, args.plane) * args.strides.height + column * args.strides.width;
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (pixel >= args.pixels.value || run >= args.runs.value)
        return;

    u32 words[8] = {0, 0, 0, 0, 0, 0, 0, 0};
    if ((u32)column < (u32)args.width)
        read_run(words, &args, from, run * RUN);
    UNROLL
    for (int word = 0; word < 4; word++)
        if (WIDEN) {
            words[4 + word] = widen(words[word] >> 4);
            words[word] = widen(words[word]);
        }
    UNROLL
    for (int byte = 0; byte < TO_BYTES; byte += WRITE_BYTES)
        store_global(args.to + ((s64)pixel * args.runs.value + run) * TO_BYTES + byte, &words[byte / 4],
                     WRITE_BYTES);
}
