/* The weight gradient of a depthwise layer, or of one with small groups, which is too narrow for a matrix
 * product.
 *
 * A thread keeps the sums of TAP_ROWS by TAP_COLUMNS taps for VECTOR adjacent filters, and goes through
 * strips of COLUMNS output pixels, so that each input it loads meets a whole row of taps. A block has `lanes`
 * threads along the filters, and `workers` of those sets, which take its strips in turn.
 *
 * Constants: those above; IN_TYPE and DY_TYPE, which are equally wide; STRIDE and DILATION, along the width;
 *            and WIDE_ROWS, if the pixels of a row are adjacent and are to be loaded 16 bytes at a time.
 *            VECTOR is 1 unless every filter has an input channel of its own.
 * Numerics:  workers are added in a fixed order, and add_partial_sums.cu adds the slices. */
#include "weight_gradient_direct.h"

#include "arch/strided.cuh"
#include "parts/digits.cuh"
#include "parts/elements.cuh"
#include "parts/lanes.cuh"
#include "parts/loose_runs.cuh"

enum {
    THREADS = DIRECT_GRADIENT_THREADS,
    VECTOR_BYTES = VECTOR * TYPE_BITS(IN_TYPE) / 8,
    SPAN = (COLUMNS - 1) * STRIDE + (TAP_COLUMNS - 1) * DILATION + 1,
    SUMS = TAP_ROWS * TAP_COLUMNS * VECTOR,
    SUM_PITCH = 4 * (THREADS + 1),
};

typedef u32 vector_words[(VECTOR_BYTES + 3) / 4];

/* The first of a block's filters and taps, its channel within a group, and its slice of the strips. */
typedef struct {
    int filter, channel, deep, down, across, slice;
} gradient_job;

/* Blocks that read the same strips run at the same time. */
INLINE gradient_job job_of_block(const weight_gradient_direct_args *args)
{
    gradient_job job;
    job.slice = block_index();
    job.filter = take_digit(&job.slice, args->channel_tiles) * args->lanes.value * VECTOR;
    job.channel = take_digit(&job.slice, args->group_channels);
    job.across = take_digit(&job.slice, args->width.parts) * TAP_COLUMNS;
    job.down = take_digit(&job.slice, args->height.parts) * TAP_ROWS;
    job.deep = take_digit(&job.slice, args->depth.parts);
    return job;
}

INLINE int input_at(const gradient_axis *axis, int output, int tap)
{
    return output * axis->stride + tap * axis->dilation - axis->pad;
}

INLINE void load_vector(vector_words words, bool exists, const char *first, int column, int column_bytes)
{
    UNROLL
    for (int word = 0; word < (VECTOR_BYTES + 3) / 4; word++)
        words[word] = 0;
    load_strided_if(exists, words, first, column, column_bytes, VECTOR_BYTES);
}

INLINE void load_run(vector_words *elements, int count, bool exists, const char *first)
{
    u32 words[LOOSE_WORDS(IN_TYPE, SPAN > COLUMNS ? SPAN : COLUMNS)];
    fetch_loose_run(words, IN_TYPE, count, exists, first);
    align_loose_run(words, IN_TYPE, count, first);
    UNROLL
    for (int index = 0; index < count; index++)
        elements[index][0] = element_at_top(IN_TYPE, words, index) >> (32 - TYPE_BITS(IN_TYPE));
}

/* Only the first `columns` exist. A zero in place of the others could meet an infinite input. */
INLINE void add_row(float *sums, vector_words inputs[SPAN], vector_words gradients[COLUMNS], int columns)
{
    UNROLL
    for (int column = 0; column < COLUMNS; column++) {
        UNROLL
        for (int index = 0; index < TAP_COLUMNS * VECTOR; index++) {
            const int input = column * STRIDE + index / VECTOR * DILATION;
            const float x = unpack(IN_TYPE, inputs[input], index % VECTOR);
            const float dy = unpack(DY_TYPE, gradients[column], index % VECTOR);
            if (column < columns)
                sums[index] = fma_f32(x, dy, sums[index]);
        }
    }
}

typedef struct {
    const char *dy;
    s64 in_x; /* of the first tap, in line 0 */
    int across, down, front, left;
} strip_place;

INLINE strip_place find_strip(const weight_gradient_direct_args *args, const gradient_job *job, int filter,
                              int strip)
{
    const tensor_strides *in_x = &args->x_strides, *in_dy = &args->dy_strides;
    strip_place place;
    place.across = take_digit(&strip, args->width.out) * COLUMNS;
    place.down = take_digit(&strip, args->height.out);
    const int deep = take_digit(&strip, args->depth.out);
    const int channel = quotient(filter, args->group_filters) * args->group_channels.value + job->channel;
    place.dy =
        args->dy + byte_offset(IN_TYPE, strip * in_dy->image + filter * in_dy->channel + deep * in_dy->depth +
                                            place.down * in_dy->height + place.across * in_dy->width);
    place.front = input_at(&args->depth, deep, job->deep);
    place.left = input_at(&args->width, place.across, job->across);
    place.in_x =
        strip * in_x->image + channel * in_x->channel + place.front * in_x->depth + place.left * in_x->width;
    return place;
}

/* `as_runs` is a constant. */
INLINE void add_strip(float sums[SUMS], const weight_gradient_direct_args *args, const gradient_job *job,
                      const strip_place *place, bool as_runs)
{
    const int columns = as_runs ? COLUMNS : args->out_width - place->across;
    vector_words gradients[COLUMNS];
    if (as_runs)
        load_run(gradients, COLUMNS, true, place->dy);
    UNROLL
    for (int column = 0; column < COLUMNS * !as_runs; column++)
        load_vector(gradients[column], column < columns, place->dy, column, args->dy_column_bytes);

    UNROLL
    for (int row = 0; row < TAP_ROWS; row++) {
        const int line = input_at(&args->height, place->down, job->down + row);
        const bool has_line = (u32)place->front < (u32)args->depth.in && (u32)line < (u32)args->height.in;
        const char *x = args->x + byte_offset(IN_TYPE, place->in_x + line * args->x_strides.height);
        vector_words inputs[SPAN];
        if (as_runs)
            load_run(inputs, SPAN, has_line, x);
        UNROLL
        for (int input = 0; input < SPAN * !as_runs; input++)
            load_vector(inputs[input], has_line && (u32)(place->left + input) < (u32)args->width.in, x, input,
                        args->x_column_bytes);
        add_row(&sums[row * TAP_COLUMNS * VECTOR], inputs, gradients, columns);
    }
}

/* The partial sums have a row for each tap and channel, and in it the filters, rounded up to pairs. */
INLINE void store_total(const weight_gradient_direct_args *args, const gradient_job *job, int sum, int lane,
                        float total)
{
    const int filter = job->filter + lane * VECTOR + sum % VECTOR;
    const int down = job->down + sum / VECTOR / TAP_COLUMNS,
              across = job->across + sum / VECTOR % TAP_COLUMNS;
    const int taps = args->depth.filter * args->height.filter * args->width.filter;
    if (filter >= args->filters || down >= args->height.filter || across >= args->width.filter)
        return;
    const int tap = (job->deep * args->height.filter + down) * args->width.filter + across;
    const s64 row =
        ((s64)job->slice * taps + (args->mirrored ? taps - 1 - tap : tap)) * args->group_channels.value +
        job->channel;
    const u32 word = bits_of_f32(total);
    store_global(args->partial_sums + 4 * (row * ((args->filters + 1) & ~1) + filter), &word, 4);
}

/* Where there are fewer totals than threads, neighbouring lanes share the workers of one. */
INLINE void add_workers(const float sums[SUMS], const weight_gradient_direct_args *args,
                        const gradient_job *job)
{
    UNROLL
    for (int sum = 0; sum < SUMS; sum++) {
        const u32 word = bits_of_f32(sums[sum]);
        store_shared(shared_base() + (u32)(sum * SUM_PITCH + 4 * thread_index()), &word, 4);
    }
    sync_block();
    const int sharers = args->sharers.value, sharer = modulo(thread_index(), args->sharers);
    NO_UNROLL
    for (int first = 0; first < SUMS * args->lanes.value * sharers; first += THREADS) {
        const int index = quotient(first + thread_index(), args->sharers);
        const int sum = quotient(index, args->lanes), lane = modulo(index, args->lanes);
        float total = 0;
        for (int worker = sharer; worker < args->workers && sum < SUMS; worker += sharers) {
            u32 word;
            load_shared(&word,
                        shared_base() + (u32)(sum * SUM_PITCH + 4 * (worker * args->lanes.value + lane)), 4);
            total += f32_from_bits(word);
        }
        NO_UNROLL
        for (int bit = 1; bit < sharers; bit *= 2)
            total += exchange_f32(total, bit);
        if (sharer == 0 && sum < SUMS)
            store_total(args, job, sum, lane, total);
    }
}

KERNEL(weight_gradient_direct, weight_gradient_direct_args, THREADS, BLOCKS)
{
    const gradient_job job = job_of_block(&args);
    const int worker = quotient(thread_index(), args.lanes),
              filter = job.filter + modulo(thread_index(), args.lanes) * VECTOR;
    const int first = job.slice * args.slice_strips;
    const int end =
        worker < args.workers && filter < args.filters ? smaller(first + args.slice_strips, args.strips) : 0;
    wait_for_earlier_kernels();
    let_later_kernels_start();

    float sums[SUMS] = {0};
    NO_UNROLL
    for (int strip = first + worker; strip < end; strip += args.workers) {
        const strip_place place = find_strip(&args, &job, filter, strip);
        if (WIDE_ROWS && loose_run_is_inside(IN_TYPE, COLUMNS, place.across, args.out_width) &&
            loose_run_is_inside(IN_TYPE, SPAN, place.left, args.width.in))
            add_strip(sums, &args, &job, &place, true);
        else
            add_strip(sums, &args, &job, &place, false);
    }
    add_workers(sums, &args, &job);
}
