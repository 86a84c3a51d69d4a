/* From sums to output elements, in the order of operations that warpknit.h lays down. Every family ends here.
 *
 * It works on the two adjacent channels of a pixel, since that is how conversions go and how s4 is stored.
 * src/cuda/epilogue.h defines its constants: IN_TYPE, OUT_TYPE, BIAS_TYPE, HAS_ADDEND, HAS_SCALE,
 * HAS_OUT_SCALE, HAS_OUT_ZERO_POINT, ACTIVATION and EXACT_SUMS; and PAIRS_ALIGNED, if each pair is one
 * aligned access in y and in the addend, as it always is for s4. */
#pragma once

#include "parts/activation.cuh"
#include "parts/elements.cuh"
#include "parts/indices.cuh"

enum { OUT_BITS = TYPE_BITS(OUT_TYPE), PAIR_BYTES = OUT_BITS / 4 };

#if TYPE_IS_INTEGER(IN_TYPE)
typedef s32 sum_type;
#define add_sums add_saturating
#define bits_of_sum(sum) ((u32)(sum))
#define sum_from_bits(bits) ((s32)(bits))
#else
typedef float sum_type;
#define add_sums(a, b) ((a) + (b))
#define bits_of_sum bits_of_f32
#define sum_from_bits f32_from_bits
#endif

/* Where channel 0 of an output pixel lies, in elements. A pixel beyond the output has offsets that are safe
 * to read, so that only the store has to branch. */
typedef struct {
    s64 in_y, in_addend;
    bool exists;
} output_pixel;

INLINE s64 offset_of_pixel(const tensor_strides *strides, s64 image, int depth, int height, int width)
{
    return image * strides->image + depth * strides->depth + height * strides->height +
           width * strides->width;
}

INLINE output_pixel find_output_pixel(const epilogue_args *args, bool exists, s64 image, int depth,
                                      int height, int width)
{
    const output_pixel pixel = {
        offset_of_pixel(&args->y_strides, image, depth, height, width),
        exists ? offset_of_pixel(&args->addend_strides, image, depth, height, width) : 0, exists};
    return pixel;
}

/* Two adjacent channels, with what the epilogue needs of them. Load it once for as many pixels as you can. */
typedef struct {
    int channel[2]; /* safe to read, even where they do not exist */
    bool exists[2];
    float factor[2], out_scale[2];
    u32 bias[2];
} channel_pair;

/* Channels from `end` on do not exist. With PAIRS_ALIGNED `first` is even, and so is `end` but for s4's K. */
INLINE channel_pair place_channel_pair(int first, int end)
{
    const bool whole_pairs = PAIRS_ALIGNED && OUT_TYPE != TYPE_S4;
    channel_pair pair;
    pair.channel[0] = smaller(first, PAIRS_ALIGNED ? (end - 1) & ~1 : end - 1);
    pair.channel[1] = whole_pairs ? pair.channel[0] + 1 : smaller(first + 1, end - 1);
    pair.exists[0] = first < end;
    pair.exists[1] = whole_pairs ? first < end : first + 1 < end;
    return pair;
}

/* The bits of one channel's operands. */
typedef struct {
    u32 bias, scale, out_scale;
} channel_values;

INLINE channel_values load_channel_values(const epilogue_args *args, s64 channel)
{
    const channel_values values = {
        BIAS_TYPE == TYPE_NONE ? 0 : load_element(BIAS_TYPE, args->bias.data, channel * args->bias.stride),
        !HAS_SCALE ? 0 : load_element(TYPE_F32, args->scale.data, channel * args->scale.stride),
        !HAS_OUT_SCALE ? 0 : load_element(TYPE_F32, args->out_scale.data, channel * args->out_scale.stride)};
    return values;
}

INLINE void set_channel_values(channel_pair *pair, int index, const epilogue_args *args,
                               channel_values values)
{
    pair->bias[index] = values.bias;
    pair->factor[index] = HAS_SCALE ? multiply_f32(args->alpha, f32_from_bits(values.scale)) : args->alpha;
    pair->out_scale[index] = HAS_OUT_SCALE ? f32_from_bits(values.out_scale) : 1;
}

INLINE channel_pair load_channel_pair(const epilogue_args *args, int first, int end)
{
    channel_pair pair = place_channel_pair(first, end);
    UNROLL
    for (int index = 0; index < 2; index++)
        set_channel_values(&pair, index, args, load_channel_values(args, pair.channel[index]));
    return pair;
}

INLINE void load_addend(float addend[2], const epilogue_args *args, output_pixel pixel,
                        const channel_pair *channels)
{
    element_pair pair = {{0, 0}};
    if (HAS_ADDEND && PAIRS_ALIGNED)
        load_global(pair.words, args->addend + byte_offset(OUT_TYPE, pixel.in_addend + channels->channel[0]),
                    PAIR_BYTES);
    UNROLL
    for (int index = 0; index < 2; index++) {
        if (HAS_ADDEND && !PAIRS_ALIGNED)
            pair.words[0] =
                load_element(OUT_TYPE, args->addend,
                             pixel.in_addend + channels->channel[index] * args->addend_strides.channel);
        addend[index] = unpack(OUT_TYPE, pair.words, PAIRS_ALIGNED ? index : 0);
    }
}

/* For kernels that fetch the addend and store the result in their own way. */
INLINE element_pair finish_sums(const epilogue_args *args, const channel_pair *channels,
                                const sum_type sums[2], const float addend[2])
{
    element_pair exact = {{0, 0}};
    float values[2];
    UNROLL
    for (int index = 0; index < 2; index++) {
        const sum_type sum =
            BIAS_TYPE == TYPE_S32 ? add_sums(sums[index], sum_from_bits(channels->bias[index])) : sums[index];
        float v =
            BIAS_TYPE == TYPE_NONE || BIAS_TYPE == TYPE_S32
                ? multiply_f32(channels->factor[index], (float)sum)
                : fma_f32(channels->factor[index], (float)sum, unpack(BIAS_TYPE, &channels->bias[index], 0));
        if (HAS_ADDEND)
            v = fma_f32(args->beta, addend[index], v);
        v = activate(v, args->parameter);
        if (HAS_OUT_SCALE || HAS_OUT_ZERO_POINT)
            v = fma_f32(v, channels->out_scale[index], args->out_zero_point);
        values[index] = v;
        exact.words[index] = bits_of_sum(sum);
    }
    if (OUT_TYPE == TYPE_S4 && !channels->exists[1])
        values[1] = 0; /* the spare nibble */
    return EXACT_SUMS ? exact : pack_pair(OUT_TYPE, values[0], values[1]);
}

INLINE element_pair finish_pair(const epilogue_args *args, output_pixel pixel, const channel_pair *channels,
                                const sum_type sums[2])
{
    float addend[2];
    load_addend(addend, args, pixel, channels);
    return finish_sums(args, channels, sums, addend);
}

/* Straight from registers to global memory. */
INLINE void store_pair(const epilogue_args *args, output_pixel pixel, const channel_pair *channels,
                       element_pair pair)
{
    if (PAIRS_ALIGNED) {
        if (pixel.exists && channels->exists[0])
            store_global(args->y + byte_offset(OUT_TYPE, pixel.in_y + channels->channel[0]), pair.words,
                         PAIR_BYTES);
        return;
    }
    UNROLL
    for (int index = 0; index < 2; index++) {
        const u32 word = element_at_top(OUT_TYPE, pair.words, index) >> (32 - OUT_BITS);
        if (pixel.exists && channels->exists[index])
            store_global(args->y + byte_offset(OUT_TYPE, pixel.in_y + channels->channel[index] *
                                                                          args->y_strides.channel),
                         &word, (OUT_BITS + 7) / 8);
    }
}
