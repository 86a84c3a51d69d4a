/* The weight gradient of a depthwise layer on the Tensor Cores, for f16 and bf16 in any layout.
 *
 * A band is 8 rows of a strip of one channel. Multiply a band of x, shifted by a column of taps, with a band
 * of dy along their rows: each diagonal of the product then belongs to one row of taps. The two halves of A
 * are two adjacent shifts. A lane takes a quarter of a row, so all its shifts come from the same few loads.
 *
 * A warp has a channel, and a block a part of the filter and a slice of the steps. Steps go down each strip
 * of each image. One brings a new band of x and of dy, and meets the first with the last few of the second.
 *
 * Constants: IN_TYPE; TILE_N, WHOLE_OCTETS and the pitches of parts/bricks.cuh; BLOCKS; and
 *   TAP_ROWS, TAP_COLUMNS   of a block: at most 32, and an even number that includes SKEW
 *   SKEW                    x's band starts so many columns early, to align its pairs
 *   COLUMNS, WIDTH          of a strip, and with the zeros that make it 16, 32 or 64
 *   X_ACCESS, DY_ACCESS     see parts/brick_access.h
 * Numerics:  add_partial_sums.cu adds the slices. The zeros around dy would turn an infinity in x into a NaN
 *            in weights that do not depend on it, so a sum that comes out as NaN is made again without them.
 */
#include "weight_gradient_banded.h"

#define MMA_A_TYPE IN_TYPE
#define MMA_B_TYPE IN_TYPE

enum {
    THREADS = 32 * TILE_N,
    COLUMN_PITCH = 2,
    SLICE_PITCH = 0,
    ROW_GAP = 0,
    GAP_ROWS = 1,
    AHEAD = 4, /* so that a band is one batch */

    BANDS = BANDS_MET(TAP_ROWS),
    BANDS_AT_ONCE = BANDS_TAKEN_AT_ONCE(BANDS),
    BAND_PITCH = BAND_ROWS * ROW_PITCH,
    /* A plane has two places for x and a ring for dy. With one to spare in each, a step needs one sync. */
    RING_START = 2 * BAND_PITCH,
    RING_END = RING_START + (BANDS + 1) * BAND_PITCH,

    SHIFT_PAIRS = TAP_COLUMNS / 2,
    LANE_WORDS = WIDTH / 8,
    LOAD_WORDS = LANE_WORDS < 4 ? LANE_WORDS : 4,
    X_WORDS = (LANE_WORDS + SHIFT_PAIRS + LOAD_WORDS - 1) / LOAD_WORDS * LOAD_WORDS,
    PRODUCT_ROW_BYTES = 4 * BAND_ROWS,
    SHIFT_BYTES = BANDS * BAND_ROWS * PRODUCT_ROW_BYTES,
};

#include "arch/mma.cuh"
#include "parts/bricks.cuh"
#include "parts/digits.cuh"
#include "parts/lanes.cuh"

typedef weight_gradient_banded_args kernel_args;
typedef float band_sums[SHIFT_PAIRS][BANDS][4];

/* The first of a block's channels and taps, and its steps. */
typedef struct {
    int channel, deep, down, across, slice, first_step, end_step;
} gradient_job;

/* Blocks that read the same pixels run at the same time. */
INLINE gradient_job job_of_block(const kernel_args *args)
{
    gradient_job job;
    job.slice = block_index();
    job.channel = take_digit(&job.slice, args->channel_tiles) * TILE_N;
    job.across = take_digit(&job.slice, args->width.parts) * TAP_COLUMNS - SKEW;
    job.down = take_digit(&job.slice, args->height.parts) * TAP_ROWS;
    job.deep = take_digit(&job.slice, args->depth.parts);
    job.first_step = job.slice * args->slice_steps;
    job.end_step = smaller(job.first_step + args->slice_steps, args->steps);
    return job;
}

/* Of a step's band, in dy or in x. */
typedef struct {
    int image, deep, down, across;
} band_corner;

INLINE band_corner corner_in_dy(const kernel_args *args, int step)
{
    band_corner corner;
    corner.image = step;
    corner.down = take_digit(&corner.image, args->height.steps) * BAND_ROWS;
    corner.across = take_digit(&corner.image, args->width.steps) * COLUMNS;
    corner.deep = take_digit(&corner.image, args->depth.steps);
    return corner;
}

INLINE band_corner corner_in_x(const kernel_args *args, const gradient_job *job, band_corner in_dy)
{
    const band_corner corner = {
        in_dy.image, in_dy.deep * args->depth_stride + job->deep * args->depth_dilation - args->depth.pad,
        in_dy.down + job->down - args->height.pad, in_dy.across + job->across - args->width.pad};
    return corner;
}

INLINE s64 offset_of(const tensor_strides *strides, band_corner corner, int channel)
{
    return corner.image * strides->image + channel * strides->channel + corner.deep * strides->depth +
           corner.down * strides->height + corner.across * strides->width;
}

/* A step, with its bands in both tensors. It moves on by additions, since a step has little else to do. */
typedef struct {
    int step;
    band_corner in_dy;
    const char *x, *dy;
} step_cursor;

INLINE step_cursor cursor_at(const kernel_args *args, const gradient_job *job, int step)
{
    const band_corner in_dy = corner_in_dy(args, step);
    const step_cursor at = {
        step, in_dy, args->x + 2 * offset_of(&args->x_strides, corner_in_x(args, job, in_dy), job->channel),
        args->dy + 2 * offset_of(&args->dy_strides, in_dy, job->channel)};
    return at;
}

/* True if the axis starts again. */
INLINE bool wraps(int *place, int distance, const banded_axis *axis)
{
    *place = *place + distance == axis->steps.value * distance ? 0 : *place + distance;
    return *place == 0;
}

INLINE void advance(step_cursor *at, const kernel_args *args)
{
    const int jump = !wraps(&at->in_dy.down, BAND_ROWS, &args->height)  ? 0
                     : !wraps(&at->in_dy.across, COLUMNS, &args->width) ? 1
                     : !wraps(&at->in_dy.deep, 1, &args->depth)         ? 2
                                                                        : 3;
    at->x += args->x_jumps[jump];
    at->dy += args->dy_jumps[jump];
    at->step++;
}

/* `of_x` is a constant. Nothing exists beyond the block's last step. */
INLINE brick_box band_box(const kernel_args *args, const gradient_job *job, const step_cursor *at, bool of_x,
                          u32 place)
{
    const tensor_strides *strides = of_x ? &args->x_strides : &args->dy_strides;
    const band_corner corner = of_x ? corner_in_x(args, job, at->in_dy) : at->in_dy;
    const brick_box box = {
        of_x ? X_ACCESS : DY_ACCESS,
        1,
        BAND_ROWS,
        of_x ? COLUMNS + TAP_COLUMNS : COLUMNS,
        shared_base() + place,
        of_x ? at->x : at->dy,
        {job->channel, 1, args->channels, (int)strides->channel},
        {of_x ? corner.deep : 0, 0, at->step < job->end_step ? args->depth.in : 0, 0},
        {corner.down, 1, of_x ? args->height.in : args->height.out, (int)strides->height},
        {corner.across, 1, of_x ? args->width.in : args->width.out, (int)strides->width},
    };
    return box;
}

typedef struct {
    brick_batch x, dy;
} step_bricks;

INLINE void fetch_step(step_bricks *fetched, const kernel_args *args, const gradient_job *job,
                       const step_cursor *at)
{
    const brick_box x = band_box(args, job, at, true, 0), dy = band_box(args, job, at, false, 0);
    fetch_bricks(&fetched->x, &x, 0);
    fetch_bricks(&fetched->dy, &dy, 0);
}

/* Where a step's bands lie in a plane: that of x, and those of dy from the newest back. */
typedef struct {
    u32 x, dy[BANDS];
} band_places;

INLINE void take_next_places(band_places *places)
{
    places->x ^= BAND_PITCH;
    const u32 next = places->dy[0] + BAND_PITCH;
    UNROLL
    for (int back = BANDS - 1; back > 0; back--)
        places->dy[back] = places->dy[back - 1];
    places->dy[0] = next == RING_END ? RING_START : next;
}

INLINE void deposit_step(step_bricks *fetched, const kernel_args *args, const gradient_job *job,
                         const step_cursor *at, const band_places *places)
{
    const brick_box x = band_box(args, job, at, true, places->x),
                    dy = band_box(args, job, at, false, places->dy[0]);
    deposit_bricks(&fetched->x, &x, 0);
    deposit_bricks(&fetched->dy, &dy, 0);
}

INLINE u32 shifted_by_one(const u32 *words)
{
    return (u32)(((u64)words[1] << 32 | words[0]) >> 16);
}

INLINE void load_lane_words(u32 *words, int count, u32 first)
{
    UNROLL
    for (int word = 0; word < count; word += LOAD_WORDS)
        load_shared(&words[word], first + 4 * (u32)word, 4 * LOAD_WORDS);
}

/* An operand A takes four moves to put together, so it serves all the products that need it at once. */
INLINE void multiply_bands(band_sums sums, const u32 x[X_WORDS], u32 dy[BANDS_AT_ONCE][LANE_WORDS],
                           int first_back, const bool exists[BANDS])
{
    UNROLL
    for (int shift = 0; shift < LANE_WORDS - 2 + SHIFT_PAIRS; shift++) {
        const u32 a[4] = {x[shift], shifted_by_one(&x[shift]), x[shift + 1], shifted_by_one(&x[shift + 1])};
        UNROLL
        for (int index = 0; index < BANDS_AT_ONCE * LANE_WORDS / 2; index++) {
            const int band = index % BANDS_AT_ONCE, word = index / BANDS_AT_ONCE * 2, pair = shift - word;
            if (pair >= 0 && pair < SHIFT_PAIRS && exists[first_back + band])
                mma_32_bytes(sums[pair][first_back + band], a, &dy[band][word]);
        }
    }
}

/* `lane_start` is where this lane's quarter of a row lies in the first band of its plane. */
INLINE void multiply_step(band_sums sums, const kernel_args *args, u32 lane_start, const band_places *places,
                          int down)
{
    u32 x[X_WORDS], dy[BANDS_AT_ONCE][LANE_WORDS];
    bool exists[BANDS];
    load_lane_words(x, X_WORDS, lane_start + places->x);
    UNROLL
    for (int back = 0; back < BANDS; back++)
        exists[back] = (u32)(down - back * BAND_ROWS) < (u32)args->height.out;
    UNROLL
    for (int back = 0; back < BANDS; back += BANDS_AT_ONCE) {
        if (BANDS_AT_ONCE == 1 && !exists[back])
            continue;
        UNROLL
        for (int band = 0; band < BANDS_AT_ONCE; band++)
            load_lane_words(dy[band], LANE_WORDS, lane_start + places->dy[back + band]);
        multiply_bands(sums, x, dy, back, exists);
    }
}

/* A slice that starts within a strip first brings the bands of dy above it. */
INLINE void sum_slice(band_sums sums, const kernel_args *args, const gradient_job *job, u32 plane)
{
    const u32 lane = (u32)lane_index(), lane_start = plane + lane / 4 * ROW_PITCH + lane % 4 * 4 * LANE_WORDS;
    step_cursor at = cursor_at(
        args, job, job->first_step - smaller(modulo(job->first_step, args->height.steps), BANDS - 1));
    band_places places = {0, {RING_START}};
    step_bricks fetched;
    fetch_step(&fetched, args, job, &at);
    NO_UNROLL
    while (at.step < job->end_step) {
        const int down = at.in_dy.down;
        take_next_places(&places);
        deposit_step(&fetched, args, job, &at, &places);
        advance(&at, args);
        fetch_step(&fetched, args, job, &at);
        sync_block();
        if (at.step > job->first_step)
            multiply_step(sums, args, lane_start, &places, down);
    }
}

/* For each shift a matrix, whose row is a row of x plus 8 for each band that dy lies back. */
INLINE void store_products(band_sums sums, u32 plane)
{
    UNROLL
    for (u32 index = 0; index < TAP_COLUMNS * BANDS; index++) {
        const u32 shift = index / BANDS, back = index % BANDS;
        const float *pair = &sums[shift / 2][back][shift % 2 * 2];
        const u32 words[2] = {bits_of_f32(pair[0]), bits_of_f32(pair[1])};
        store_shared(plane + index * BAND_ROWS * PRODUCT_ROW_BYTES + 8 * (u32)lane_index(), words, 8);
    }
}

INLINE float sum_of_diagonal(u32 product, u32 tap_row)
{
    float sum = 0;
    UNROLL
    for (u32 dy_row = 0; dy_row < BAND_ROWS; dy_row++) {
        u32 word;
        load_shared(&word, product + (tap_row + dy_row) * PRODUCT_ROW_BYTES + 4 * dy_row, 4);
        sum += f32_from_bits(word);
    }
    return sum;
}

INLINE float element_at(const char *data, const tensor_strides *strides, band_corner at, int channel)
{
    const u32 word = load_element(IN_TYPE, data, offset_of(strides, at, channel));
    return unpack(IN_TYPE, &word, 0);
}

/* The whole warp makes the block's sum for one of its taps. It stops at a NaN, which would stay. */
INLINE float sum_term_by_term(const kernel_args *args, const gradient_job *job, int channel, int tap_row,
                              int shift)
{
    float sum = 0;
    NO_UNROLL
    for (int step = job->first_step; step < job->end_step && !warp_vote(sum != sum); step++) {
        NO_UNROLL
        for (int pixel = lane_index(); pixel < BAND_ROWS * COLUMNS; pixel += 32) {
            band_corner in_dy = corner_in_dy(args, step);
            in_dy.down += pixel / COLUMNS;
            in_dy.across += pixel % COLUMNS;
            band_corner in_x = corner_in_x(args, job, in_dy);
            in_x.across += shift;
            in_dy.down -= tap_row;
            if ((u32)in_dy.down >= (u32)args->height.out || in_dy.across >= args->width.out)
                continue;
            const bool is_inside = (u32)in_x.deep < (u32)args->depth.in &&
                                   (u32)in_x.down < (u32)args->height.in &&
                                   (u32)in_x.across < (u32)args->width.in;
            sum = fma_f32(is_inside ? element_at(args->x, &args->x_strides, in_x, channel) : 0,
                          element_at(args->dy, &args->dy_strides, in_dy, channel), sum);
        }
    }
    return sum_over_lanes(sum, 32);
}

/* A lane has a row of taps. The partial sums have a row for each tap, with the channels rounded up to pairs.
 */
INLINE void store_totals(const kernel_args *args, const gradient_job *job, int channel, u32 plane)
{
    const int lane = lane_index(), taps = args->depth.filter * args->height.filter * args->width.filter;
    const bool has_tap = lane < TAP_ROWS && job->down + lane < args->height.filter;
    NO_UNROLL
    for (int shift = larger(-job->across, 0); shift < smaller(args->width.filter - job->across, TAP_COLUMNS);
         shift++) {
        float total = has_tap ? sum_of_diagonal(plane + (u32)shift * SHIFT_BYTES, (u32)lane) : 0;
        const u32 spoiled = warp_vote(total != total);
        NO_UNROLL
        for (int tap_row = 0; tap_row < TAP_ROWS && spoiled; tap_row++) {
            const float again =
                spoiled >> tap_row & 1 ? sum_term_by_term(args, job, channel, tap_row, shift) : total;
            total = lane == tap_row ? again : total;
        }
        const int tap =
            (job->deep * args->height.filter + job->down + lane) * args->width.filter + job->across + shift;
        const s64 row = (s64)job->slice * taps + (args->mirrored ? taps - 1 - tap : tap);
        const u32 word = bits_of_f32(total);
        if (has_tap)
            store_global(args->partial_sums + 4 * (row * ((args->channels + 1) & ~1) + channel), &word, 4);
    }
}

KERNEL(weight_gradient_banded, kernel_args, THREADS, BLOCKS)
{
    const gradient_job job = job_of_block(&args);
    const u32 warp = (u32)warp_broadcast(thread_index() / 32, 0);
    const u32 plane = shared_base() + warp / 8 * OCTET_PITCH + warp % 8 * PLANE_PITCH, zeros[4] = {0};
    NO_UNROLL
    for (u32 byte = 16 * (u32)lane_index(); byte < RING_END; byte += 16 * 32)
        store_shared(plane + byte, zeros, 16);
    sync_block();
    wait_for_earlier_kernels();
    let_later_kernels_start();

    band_sums sums = {{{0}}};
    sum_slice(sums, &args, &job, plane);
    sync_warp();
    store_products(sums, plane);
    sync_warp();
    if (job.channel + (int)warp < args.channels)
        store_totals(&args, &job, job.channel + (int)warp, plane);
}
