/* A short depthwise filter along lines whose pixels are adjacent, as in a sequence model. It only streams, so
 * nothing passes through shared memory. Lines may have any length, and so start anywhere: a thread's run of
 * outputs is aligned in y, and its inputs are shifted into place in registers.
 *
 * Constants: those of parts/epilogue.cuh, FILTER_W, DILATION, and TURNS, a thread's runs.
 * Assumes:   floating-point types of 16 or 32 bits.
 * Numerics:  the taps are added in one order, whatever the configuration. */
#include "conv_line.h"

#include "parts/digits.cuh"
#include "parts/loose_runs.cuh"
#include "parts/one_channel.cuh"

enum {
    SPAN = LINE_RUN + (FILTER_W - 1) * DILATION,
    RUN_PITCH = 32 * LINE_RUN, /* from one of a thread's runs to the next */
    RESULT_WORDS = LINE_RUN * OUT_BITS / 32,
};

/* The first element of a line in each tensor. */
typedef struct {
    const char *x, *addend;
    char *y;
    int channel;
} line_place;

INLINE line_place find_line(const conv_line_args *args, int line)
{
    const epilogue_args *epilogue = &args->epilogue;
    const int down = take_digit(&line, args->height), deep = take_digit(&line, args->depth);
    const int channel = take_digit(&line, args->channels);
    const output_pixel first = find_output_pixel(epilogue, true, line, deep, down, 0);
    const line_place place = {
        args->x + byte_offset(IN_TYPE, offset_of_pixel(&args->x_strides, line, deep, down, 0) +
                                           channel * args->x_strides.channel),
        epilogue->addend +
            byte_offset(OUT_TYPE, first.in_addend + channel * epilogue->addend_strides.channel),
        epilogue->y + byte_offset(OUT_TYPE, first.in_y + channel * epilogue->y_strides.channel), channel};
    return place;
}

INLINE void fetch_run(u32 *words, int type, int count, const char *line, int first, int length)
{
    fetch_loose_run(words, type, count, loose_run_is_inside(type, count, first, length),
                    line + byte_offset(type, first));
}

/* At the ends of a line the elements are loaded now, one by one, and those beyond it are zeros. */
INLINE void take_run(float *values, u32 *words, int type, int count, const char *line, int first, int length)
{
    align_loose_run(words, type, count, line + byte_offset(type, first));
    UNROLL
    for (int index = 0; index < count; index++)
        values[index] = unpack(type, words, index);
    if (loose_run_is_inside(type, count, first, length))
        return;
    UNROLL
    for (int index = 0; index < count; index++) {
        u32 word = 0;
        load_strided_if((u32)(first + index) < (u32)length, &word, line, first + index, TYPE_BITS(type) / 8,
                        TYPE_BITS(type) / 8);
        values[index] = unpack(type, &word, 0);
    }
}

INLINE void store_run(const u32 words[RESULT_WORDS], char *line, int first, int length)
{
    if (first >= 0 && first + LINE_RUN <= length) {
        UNROLL
        for (int word = 0; word < RESULT_WORDS; word += 4)
            store_global(line + byte_offset(OUT_TYPE, first) + 4 * word, &words[word], 16);
        return;
    }
    UNROLL
    for (int index = 0; index < LINE_RUN; index++) {
        const u32 word = element_at_top(OUT_TYPE, words, index) >> (32 - OUT_BITS);
        store_strided_if((u32)(first + index) < (u32)length, &word, line, first + index, OUT_BITS / 8,
                         OUT_BITS / 8);
    }
}

INLINE void finish_run(u32 results[RESULT_WORDS], const epilogue_args *args, const channel_pair *channel,
                       const float taps[FILTER_W], const float inputs[SPAN], const float addends[LINE_RUN])
{
    UNROLL
    for (int first = 0; first < LINE_RUN; first += 2) {
        float sums[2] = {0, 0};
        UNROLL
        for (int index = 0; index < 2 * FILTER_W; index++)
            sums[index % 2] =
                fma_f32(inputs[first + index % 2 + index / 2 * DILATION], taps[index / 2], sums[index % 2]);
        const element_pair pair = finish_sums(args, channel, sums, &addends[first]);
        UNROLL
        for (int word = 0; word < PAIR_BYTES / 4; word++)
            results[first * OUT_BITS / 32 + word] = pair.words[word];
    }
}

KERNEL(conv_line, conv_line_args, LINE_THREADS, 1)
{
    int warp = block_index() * (LINE_THREADS / 32) + thread_index() / 32;
    const bool exists = warp < args.warps;
    const int stretch = take_digit(&warp, args.stretches);
    const line_place line = find_line(&args, warp);
    const int start = stretch * TURNS * RUN_PITCH + lane_index() * LINE_RUN -
                      (int)((u32)(u64)line.y % (4 * RESULT_WORDS) / (OUT_BITS / 8));
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (!exists)
        return;

    u32 x[TURNS][LOOSE_WORDS(IN_TYPE, SPAN)], addend[TURNS][LOOSE_WORDS(OUT_TYPE, LINE_RUN)];
    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        fetch_run(x[turn], IN_TYPE, SPAN, line.x, start + turn * RUN_PITCH - args.pad, args.in);
        if (HAS_ADDEND)
            fetch_run(addend[turn], OUT_TYPE, LINE_RUN, line.addend, start + turn * RUN_PITCH, args.out);
    }
    const channel_pair channel = load_channel_twice(&args.epilogue, line.channel);
    float taps[FILTER_W];
    UNROLL
    for (int tap = 0; tap < FILTER_W; tap++) {
        const u32 word =
            load_element(W_TYPE, args.w, line.channel * args.filter_stride + tap * args.tap_stride);
        taps[tap] = unpack(W_TYPE, &word, 0);
    }

    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        const int first = start + turn * RUN_PITCH;
        if (first >= args.out)
            return;
        float inputs[SPAN], addends[LINE_RUN] = {0};
        u32 results[RESULT_WORDS];
        take_run(inputs, x[turn], IN_TYPE, SPAN, line.x, first - args.pad, args.in);
        if (HAS_ADDEND)
            take_run(addends, addend[turn], OUT_TYPE, LINE_RUN, line.addend, first, args.out);
        finish_run(results, &args.epilogue, &channel, taps, inputs, addends);
        store_run(results, line.y, first, args.out);
    }
}
