/* The weight gradient of a depthwise layer, or of one with small groups, which is too narrow for a matrix
 * product.
 *
 * A thread keeps the sums of TAP_ROWS by TAP_COLUMNS taps for VECTOR adjacent filters, and goes through
 * strips of COLUMNS output pixels, so that each input it loads meets a whole row of taps. A block has `lanes`
 * threads along the filters, and `workers` of those sets, which take its strips in turn.
 *
 * Constants: those above; IN_TYPE; and STRIDE and DILATION, along the width. VECTOR is 1 unless every filter
 * has an input channel of its own. Numerics:  workers are added in their order, and add_partial_sums.cu adds
 * the slices. */
#include "weight_gradient_direct.h"

#include "arch/strided.cuh"
#include "parts/elements.cuh"
#include "parts/indices.cuh"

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

/* Takes the fastest of the digits that remain in a number. */
INLINE int take_digit(int *number, divisor base)
{
    const int digit = modulo(*number, base);
    *number = quotient(*number, base);
    return digit;
}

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

/* Only the first `columns` exist. A zero in place of the others could meet an infinite input. */
INLINE void add_row(float *sums, vector_words inputs[SPAN], vector_words gradients[COLUMNS], int columns)
{
    UNROLL
    for (int column = 0; column < COLUMNS; column++) {
        UNROLL
        for (int index = 0; index < TAP_COLUMNS * VECTOR; index++) {
            const int input = column * STRIDE + index / VECTOR * DILATION;
            const float x = unpack(IN_TYPE, inputs[input], index % VECTOR);
            const float dy = unpack(IN_TYPE, gradients[column], index % VECTOR);
            if (column < columns)
                sums[index] = fma_f32(x, dy, sums[index]);
        }
    }
}

INLINE void add_strip(float sums[SUMS], const weight_gradient_direct_args *args, const gradient_job *job,
                      int filter, int strip)
{
    const int across = take_digit(&strip, args->width.out) * COLUMNS,
              down = take_digit(&strip, args->height.out);
    const int deep = take_digit(&strip, args->depth.out), columns = args->out_width - across;
    const tensor_strides *in_x = &args->x_strides, *in_dy = &args->dy_strides;
    const char *dy =
        args->dy + byte_offset(IN_TYPE, strip * in_dy->image + filter * in_dy->channel + deep * in_dy->depth +
                                            down * in_dy->height + across * in_dy->width);
    vector_words gradients[COLUMNS];
    UNROLL
    for (int column = 0; column < COLUMNS; column++)
        load_vector(gradients[column], column < columns, dy, column, args->dy_column_bytes);

    const int channel = quotient(filter, args->group_filters) * args->group_channels.value + job->channel;
    const int front = input_at(&args->depth, deep, job->deep),
              left = input_at(&args->width, across, job->across);
    const s64 corner =
        strip * in_x->image + channel * in_x->channel + front * in_x->depth + left * in_x->width;
    UNROLL
    for (int row = 0; row < TAP_ROWS; row++) {
        const int line = input_at(&args->height, down, job->down + row);
        const bool has_line = (u32)front < (u32)args->depth.in && (u32)line < (u32)args->height.in;
        const char *x = args->x + byte_offset(IN_TYPE, corner + line * in_x->height);
        vector_words inputs[SPAN];
        UNROLL
        for (int input = 0; input < SPAN; input++)
            load_vector(inputs[input], has_line && (u32)(left + input) < (u32)args->width.in, x, input,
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

INLINE void add_workers(const float sums[SUMS], const weight_gradient_direct_args *args,
                        const gradient_job *job)
{
    UNROLL
    for (int sum = 0; sum < SUMS; sum++) {
        const u32 word = bits_of_f32(sums[sum]);
        store_shared(shared_base() + (u32)(sum * SUM_PITCH + 4 * thread_index()), &word, 4);
    }
    sync_block();
    NO_UNROLL
    for (int index = thread_index(); index < SUMS * args->lanes.value; index += THREADS) {
        const int sum = quotient(index, args->lanes), lane = modulo(index, args->lanes);
        float total = 0;
        for (int worker = 0; worker < args->workers; worker++) {
            u32 word;
            load_shared(&word,
                        shared_base() + (u32)(sum * SUM_PITCH + 4 * (worker * args->lanes.value + lane)), 4);
            total += f32_from_bits(word);
        }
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
    for (int strip = first + worker; strip < end; strip += args.workers)
        add_strip(sums, &args, &job, filter, strip);
    add_workers(sums, &args, &job);
}
