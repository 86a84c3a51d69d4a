/* Max and average pooling. A thread takes a tile of ROWS x COLUMNS outputs, for one channel or for those that
 * one load brings. It starts all the loads under the tile at once, and then reduces each line along the width
 * and adds that to the rows whose windows hold the line. A window that is too large for the registers, or has
 * a depth, is taken in pieces. Padding is loaded as a value that cannot change the result.
 *
 * Constants:
 *   AVERAGES, IN_TYPE, OUT_TYPE, INDEX_TYPE   the last may be TYPE_NONE
 *   ACROSS, ACCESS            a load brings ACCESS channels, or else as many adjacent pixels
 *   OUT_ACCESS, INDEX_ACCESS  likewise for the stores
 *   ROWS, COLUMNS             if over 1, the axis is not dilated, and has STRIDE_DOWN or STRIDE_ALONG
 *   TAPS_DOWN, TAPS_ALONG     of a piece: 1 or the window's; IN_PIECES if there are several
 *   PHASE                     the pixels in a tile's first load that come before its first tap
 *   DILATED                   some axis is
 *   IS_LONG                   places, indices or the tiles' numbers need 64 bits
 *   BLOCKS                    that are to fit one multiprocessor
 * Numerics:  an average's order is fixed by TAPS_ALONG, which the window alone decides. */
#include "pool.h"

#include "arch/extremes.cuh"
#include "parts/nest.cuh"
#include "parts/result_runs.cuh"

#if IS_LONG
typedef s64 place;
typedef u64 unsigned_place;
#else
typedef int place;
typedef u32 unsigned_place;
#endif

enum {
    CHANNELS = ACROSS ? ACCESS : 1,
    PIXELS = ACROSS ? 1 : ACCESS, /* of one load */
    LINES = (ROWS - 1) * STRIDE_DOWN + TAPS_DOWN,
    SPAN = (COLUMNS - 1) * STRIDE_ALONG + TAPS_ALONG,
    LOADS = (PHASE + SPAN + PIXELS - 1) / PIXELS, /* of a line */
    ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8,
    WORDS = RUN_WORDS(IN_TYPE, ACCESS),
    RUN = ACROSS ? CHANNELS : COLUMNS, /* of outputs that are stored together */
    LOCATES = INDEX_TYPE != TYPE_NONE,
};

typedef struct {
    place depth, height, width;
} pixel;

typedef struct {
    float value;
    place index;
} result;

typedef struct {
    result of[ROWS][COLUMNS][CHANNELS];
} tile;

INLINE u32 padding_word(void)
{
    return AVERAGES || IN_TYPE == TYPE_U8 ? 0
           : IN_TYPE == TYPE_F32          ? 0xFF800000
           : IN_TYPE == TYPE_F16          ? 0xFC00FC00
           : IN_TYPE == TYPE_BF16         ? 0xFF80FF80
                                          : 0x80808080;
}

INLINE place dilation_of(const pool_axis *axis)
{
    return DILATED ? (place)axis->dilation : 1;
}

INLINE bool is_inside(const pool_axis *axis, place at)
{
    return (unsigned_place)at < (unsigned_place)axis->in;
}

INLINE place start_of(const pool_axis *axis, place output)
{
    return output * (place)axis->stride - (place)axis->pad_before;
}

INLINE place taps_before(const pool_axis *axis, place start, s64 limit)
{
    const place gap = (place)limit > start ? (place)limit - start + dilation_of(axis) - 1 : 0;
    const place taps = !DILATED  ? gap
                       : IS_LONG ? gap / dilation_of(axis)
                                 : quotient((int)gap, axis->by_dilation);
    return taps < (place)axis->window ? taps : (place)axis->window;
}

INLINE float counted_taps(const pool_axis *axis, place output)
{
    const place start = start_of(axis, output);
    return (float)(taps_before(axis, start, axis->counted_to) - taps_before(axis, start, axis->counted_from));
}

/* Of a window's first tap that is in the image, or -1. */
INLINE place first_inside(const pool_axis *axis, place output)
{
    const place start = start_of(axis, output), skipped = taps_before(axis, start, 0);
    const place first = start + skipped * dilation_of(axis);
    return skipped < (place)axis->window && first < (place)axis->in ? first : -1;
}

INLINE place index_in_image(const pool_args *args, pixel at)
{
    const unsigned_place line =
        (unsigned_place)at.depth * (unsigned_place)args->height.in + (unsigned_place)at.height;
    return (place)(line * (unsigned_place)args->width.in + (unsigned_place)at.width);
}

/* Of equal values the first stays, and of NaNs the last. */
INLINE result combined(result earlier, result later)
{
    if (LOCATES)
        return (later.value > earlier.value) | (later.value != later.value) ? later : earlier;
    earlier.value = AVERAGES ? earlier.value + later.value : max_keeping_nan(earlier.value, later.value);
    return earlier;
}

/* Nothing beats padding in a window of the lowest values, so its index starts as that of its first. */
INLINE void start_tile(tile *results, const pool_args *args, pixel output)
{
    const u32 padding = padding_word();
    UNROLL
    for (int each = 0; each < ROWS * COLUMNS * CHANNELS; each++) {
        const int row = each / CHANNELS / COLUMNS, column = each / CHANNELS % COLUMNS;
        result start = {unpack(IN_TYPE, &padding, 0), -1};
        if (LOCATES) {
            const pixel first = {first_inside(&args->depth, output.depth),
                                 first_inside(&args->height, output.height + row),
                                 first_inside(&args->width, output.width + column)};
            start.index = (first.depth | first.height | first.width) < 0 ? -1 : index_in_image(args, first);
        }
        results->of[row][column][each % CHANNELS] = start;
    }
}

/* The loads at the ends of a line leave out the halves that no tap reads. */
INLINE int pixels_to_load(int load)
{
    const int needed = load == 0 && PHASE > 0 ? PIXELS - PHASE : PHASE + SPAN - load * PIXELS;
    const int bytes = needed * ELEMENT_BYTES <= 4 ? 4 : needed * ELEMENT_BYTES <= 8 ? 8 : 16;
    return smaller(bytes / ELEMENT_BYTES, PIXELS);
}

INLINE void load_piece(u32 words[LINES][LOADS][WORDS], const pool_args *args, const char *image, pixel corner)
{
    const place down = dilation_of(&args->height), along = PIXELS * dilation_of(&args->width);
    const s64 width_stride = PIXELS > 1 ? 1 : args->width.x_stride;
    const char *first = image + byte_offset(IN_TYPE, corner.depth * args->depth.x_stride +
                                                         corner.height * args->height.x_stride +
                                                         (corner.width - PHASE) * width_stride);
    UNROLL
    for (int line = 0; line < LINES; line++) {
        const bool has_line =
            is_inside(&args->depth, corner.depth) & is_inside(&args->height, corner.height + line * down);
        UNROLL
        for (int load = 0; load < LOADS; load++) {
            UNROLL
            for (int word = 0; word < WORDS; word++)
                words[line][load][word] = padding_word();
            const int pixels = pixels_to_load(load), skipped = load == 0 && PHASE > 0 ? PIXELS - pixels : 0;
            const s64 offset = line * down * args->height.x_stride + load * along * width_stride + skipped;
            load_strided_if(has_line & is_inside(&args->width, corner.width - PHASE + load * along),
                            words[line][load] + skipped * ELEMENT_BYTES / 4,
                            first + byte_offset(IN_TYPE, offset), 0, 0, CHANNELS * pixels * ELEMENT_BYTES);
        }
    }
}

/* Of one window's taps in a line whose first tap has `index`. */
INLINE result along_line(const u32 (*words)[WORDS], const pool_args *args, int column, int channel,
                         place index)
{
    const place dilation = dilation_of(&args->width);
    result all = {0, 0};
    UNROLL
    for (int tap = 0; tap < TAPS_ALONG; tap++) {
        const int from_first = column * STRIDE_ALONG + tap, at = PHASE + from_first;
        const result one = {unpack(IN_TYPE, words[at / PIXELS], channel + at % PIXELS),
                            (place)((unsigned_place)index + (unsigned_place)(from_first * dilation))};
        all = tap == 0 ? one : combined(all, one);
    }
    return all;
}

INLINE void add_piece(tile *results, const pool_args *args, const char *image, pixel corner)
{
    u32 words[LINES][LOADS][WORDS];
    load_piece(words, args, image, corner);
    UNROLL
    for (int line = 0; line < LINES; line++) {
        const pixel first = {corner.depth, corner.height + line * dilation_of(&args->height), corner.width};
        UNROLL
        for (int each = 0; each < COLUMNS * CHANNELS; each++) {
            const int column = each / CHANNELS, channel = each % CHANNELS;
            const result of_line =
                along_line(words[line], args, column, channel, index_in_image(args, first));
            UNROLL
            for (int row = 0; row < ROWS; row++) {
                result *own = &results->of[row][column][channel];
                if (line >= row * STRIDE_DOWN && line < row * STRIDE_DOWN + TAPS_DOWN)
                    *own = !IN_PIECES && !LOCATES && line == row * STRIDE_DOWN ? of_line
                                                                               : combined(*own, of_line);
            }
        }
    }
}

INLINE void add_pieces(tile *results, const pool_args *args, const char *image, pixel start)
{
    NO_UNROLL
    for (place deep = 0; deep < (place)args->depth.window; deep++) {
        NO_UNROLL
        for (place down = 0; down < (place)args->height.window; down += TAPS_DOWN) {
            NO_UNROLL
            for (place along = 0; along < (place)args->width.window; along += TAPS_ALONG) {
                const pixel corner = {start.depth + deep * dilation_of(&args->depth),
                                      start.height + down * dilation_of(&args->height),
                                      start.width + along * dilation_of(&args->width)};
                add_piece(results, args, image, corner);
            }
        }
    }
}

/* The channels of one pixel, or the columns of one row. */
INLINE void store_run(const tile *results, const pool_args *args, nest_place where, pixel output, int row,
                      int column)
{
    const place columns_left = (place)args->width.out - output.width - column;
    const bool exists = (row == 0 || output.height + row < (place)args->height.out) && columns_left > 0;
    const int present = !exists ? 0 : ACROSS || columns_left > RUN ? RUN : (int)columns_left;
    const float lines =
        counted_taps(&args->depth, output.depth) * counted_taps(&args->height, output.height + row);
    float values[RUN];
    s64 indices[RUN], first[2];
    UNROLL
    for (int at = 0; at < RUN; at++) {
        const result own = results->of[row][ACROSS ? column : at][ACROSS ? at : 0];
        const float taps = lines * counted_taps(&args->width, output.width + (ACROSS ? column : at));
        values[at] = AVERAGES ? fma_f32(own.value, reciprocal_f32(taps), 0) : own.value; /* no -0 */
        indices[at] = own.index;
    }
    UNROLL
    for (int each = 0; each < 2; each++)
        first[each] = offset_in_nest(&args->tiles, POOL_LOOPS, NEST_Y + each, where) +
                      row * args->row_strides[each] + column * args->column_strides[each];
    write_results(values, OUT_TYPE, RUN, OUT_ACCESS, args->y, first[0], args->run_strides[0], present);
    if (LOCATES)
        write_indices(indices, INDEX_TYPE, RUN, INDEX_ACCESS, args->indices, first[1], args->run_strides[1],
                      present);
}

KERNEL(pool, pool_args, POOL_THREADS, BLOCKS)
{
    const s64 step = (s64)block_index() * POOL_THREADS + thread_index();
    const nest_place where = place_in_nest(&args.tiles, POOL_LOOPS, IS_LONG, step);
    const u64 *along = where.along + POOL_LOOP_OF_WIDTH(ACROSS);
    const pixel output = {(place)along[2], (place)along[1] * ROWS, (place)along[0] * COLUMNS};
    const pixel start = {start_of(&args.depth, output.depth), start_of(&args.height, output.height),
                         start_of(&args.width, output.width)};
    const s64 origin =
        (s64)where.along[POOL_LOOPS - 1] * args.tiles.stride[0][POOL_LOOPS - 1] +
        (s64)where.along[POOL_LOOP_OF_CHANNELS(ACROSS)] * args.tiles.stride[0][POOL_LOOP_OF_CHANNELS(ACROSS)];
    tile results;
    start_tile(&results, &args, output);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (step >= args.tiles.steps)
        return;

    if (IN_PIECES)
        add_pieces(&results, &args, args.x + byte_offset(IN_TYPE, origin), start);
    else
        add_piece(&results, &args, args.x + byte_offset(IN_TYPE, origin), start);
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        UNROLL
        for (int column = 0; column < (ACROSS ? COLUMNS : 1); column++)
            store_run(&results, &args, where, output, row, column);
    }
}
