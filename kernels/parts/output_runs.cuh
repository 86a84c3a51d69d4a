/* The epilogue for runs of outputs that are adjacent in y and in the addend, each moved in one access.
 *
 * Constants: those of epilogue.cuh; and CHANNEL_RUN and PIXEL_RUN, the elements in a run. At least one of
 * them is 1. */
#pragma once

#include "arch/strided.cuh"
#include "parts/epilogue.cuh"

enum { RUN_BYTES = (CHANNEL_RUN * PIXEL_RUN * OUT_BITS + 7) / 8 };

/* These two do nothing unless the run exists. As predicated accesses they leave the code without branches. */
INLINE void load_addend_run(u32 words[4], const epilogue_args *args, output_pixel pixel, int channel,
                            bool exists)
{
    const s64 offset = CHANNEL_RUN > 1 ? channel : channel * args->addend_strides.channel;
    words[0] = words[1] = words[2] = words[3] = 0;
    if (HAS_ADDEND)
        load_strided_if(exists, words,
                        args->addend + byte_offset(OUT_TYPE, pixel.in_addend) + byte_offset(OUT_TYPE, offset),
                        0, 0, RUN_BYTES);
}

INLINE void store_run(const u32 words[4], const epilogue_args *args, output_pixel pixel, int channel,
                      bool exists)
{
    const s64 offset = CHANNEL_RUN > 1 ? channel : channel * args->y_strides.channel;
    store_strided_if(exists, words,
                     args->y + byte_offset(OUT_TYPE, pixel.in_y) + byte_offset(OUT_TYPE, offset), 0, 0,
                     RUN_BYTES);
}

/* Sets element `to` of zeroed words. */
INLINE void place_element(u32 *words, int to, element_pair pair, int from)
{
    words[to * OUT_BITS / 32] |= element_at_top(OUT_TYPE, pair.words, from) >> (32 - OUT_BITS)
                                                                                   << to * OUT_BITS % 32;
}

/* A run of pixels, from `first` on, in each of the two channels from `channel` on. */
INLINE void store_pixel_run(const epilogue_args *args, output_pixel first, int channel,
                            const channel_pair *channels, sum_type sums[PIXEL_RUN][2])
{
    u32 addends[2][4], words[2][4] = {{0, 0, 0, 0}, {0, 0, 0, 0}};
    UNROLL
    for (int index = 0; index < 2; index++)
        load_addend_run(addends[index], args, first, channel + index,
                        first.exists && channels->exists[index]);
    UNROLL
    for (int pixel = 0; pixel < PIXEL_RUN; pixel++) {
        const float addend[2] = {unpack(OUT_TYPE, addends[0], pixel), unpack(OUT_TYPE, addends[1], pixel)};
        const element_pair pair = finish_sums(args, channels, sums[pixel], addend);
        place_element(words[0], pixel, pair, 0);
        place_element(words[1], pixel, pair, 1);
    }
    UNROLL
    for (int index = 0; index < 2; index++)
        store_run(words[index], args, first, channel + index, first.exists && channels->exists[index]);
}
