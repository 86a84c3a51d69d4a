/* Depthwise convolution on the Tensor Cores, for f16 and bf16 in any layout. A block brings a patch into shared
 * memory as planes, one for each of TILE_N channels, and a warp takes a plane at a time, in strips of 16 rows.
 *
 * One row of the filter, sliding along a row of x, is a product with a banded matrix: its column n holds the
 * taps, moved down by n strides. A is 16 rows by an octet of 8 columns of x, and B the 8 by 8 piece of the band
 * that links this octet to an octet of outputs. An instruction does so for two rows of the filter. A's upper half
 * is the strip's even rows and its lower half the odd ones, so that what one filter row reads the next reads too.
 *
 * Constants: those of parts/bricks.cuh, with ROWS a multiple of 16 and COLUMNS of 8, and BLOCKS.
 * Ordering:  a strip's results take the place of rows that no later strip reads.
 * Numerics:  terms are added in one order, whatever the configuration. The band's zeros would spread a NaN or an
 *            infinity of x sideways, so a sum that comes out as NaN is made again, term by term. */
#define MMA_A_TYPE IN_TYPE
#define MMA_B_TYPE W_TYPE
#include "arch/mma.cuh"
#include "parts/bricks.cuh"
#include "parts/quads.cuh"

enum {
    Y_OCTETS = COLUMNS / 8,
    X_OCTETS = PATCH_COLUMNS / 8,
    BAND_OCTETS = X_OCTETS - (Y_OCTETS - 1) * STRIDE_W,
    WINDOW_ROWS = STRIDE_H + 2,

    /* The filters follow the patch, in f32, with a zero after each row. */
    FILTER_START = TILE_OCTETS * OCTET_PITCH,
    FILTER_ROW_BYTES = 4 * (FILTER_W + 1),
    FILTER_PLANE_BYTES = FILTER_H * FILTER_ROW_BYTES,
    FILTER_SLICE_BYTES = TILE_N * FILTER_PLANE_BYTES
};

#if FILTER_H <= 9
#define UNROLL_SHORT_FILTER UNROLL
#else
#define UNROLL_SHORT_FILTER NO_UNROLL
#endif

typedef float strip_sums[Y_OCTETS][4];
typedef u32 input_row[X_OCTETS + 1];

/* The filters' first loads are in flight with the patch's. */
INLINE void load_inputs(const direct_args *args, const pixel_tile *tile, int first_channel)
{
    box_shape shape = filter_shape(FILTER_PLANE_BYTES / 4, FILTER_ROW_BYTES / 4, 1);
    shape.columns++;
    box_place places[FILTER_D];
    box_batch first[FILTER_D];
    UNROLL
    for (int slice = 0; slice < FILTER_D; slice++) {
        places[slice] = filter_place(args, shared_base() + FILTER_START + (u32)slice * FILTER_SLICE_BYTES,
                                     first_channel, slice);
        places[slice].columns.step = 1;
        places[slice].columns.end = FILTER_W;
        fetch_batch(&first[slice], shape, &places[slice], 0);
    }
    load_tile_inputs(args, tile, first_channel);
    UNROLL
    for (int slice = 0; slice < FILTER_D; slice++) {
        deposit_batch(&first[slice], shape, &places[slice], 0);
        load_box(shape, &places[slice], 1);
    }
    wait_for_bricks();
}

INLINE float load_tap(u32 place)
{
    u32 word;
    load_shared(&word, place, 4);
    return f32_from_bits(word);
}

/* This lane's part of a piece of the band. */
INLINE u32 load_band(u32 filter_row, int octet)
{
    float taps[2];
    UNROLL
    for (int i = 0; i < 2; i++) {
        const int tap = 8 * octet + quad_column() + i - SKEW - quad_row() * STRIDE_W;
        taps[i] = load_tap(filter_row + 4 * ((u32)tap < FILTER_W ? (u32)tap : FILTER_W));
    }
    return pack_pair(W_TYPE, taps[0], taps[1]).words[0];
}

/* Row `row` of the windows of the strip's eight even rows. */
INLINE void load_row(input_row octets, u32 strip, int row)
{
    const u32 lane = (u32)lane_index();
    const u32 start = strip + lane % 8 * row_offset(2 * STRIDE_H) + lane / 8 * 16 + row_offset((u32)row);
    UNROLL
    for (int first = 0; first < X_OCTETS; first += 4)
        if (first + 2 < X_OCTETS)
            load_matrices_x4(&octets[first], start + 16 * (u32)first);
        else
            load_matrices_x2(&octets[first], start + 16 * (u32)first);
}

/* Adds filter row `row`, and the next if `rows` is 2. The window has the rows from `row` on, but for the last
 * two. */
INLINE void add_filter_rows(strip_sums sums, input_row window[WINDOW_ROWS], u32 strip, u32 filter, int row,
                            int rows)
{
    u32 band[BAND_OCTETS][2] = {0};
    UNROLL
    for (int i = 0; i < rows; i++) {
        load_row(window[STRIDE_H + i], strip, row + STRIDE_H + i);
        UNROLL
        for (int piece = 0; piece < BAND_OCTETS; piece++)
            band[piece][i] = load_band(filter + (u32)(row + i) * FILTER_ROW_BYTES, piece);
    }
    UNROLL
    for (int octet = 0; octet < X_OCTETS; octet++) {
        const u32 a[4] = {window[0][octet], window[STRIDE_H][octet], rows == 2 ? window[1][octet] : 0,
                          rows == 2 ? window[STRIDE_H + 1][octet] : 0};
        UNROLL
        for (int piece = octet % STRIDE_W; piece < BAND_OCTETS; piece += STRIDE_W)
            if (piece <= octet && octet - piece < Y_OCTETS * STRIDE_W)
                mma_32_bytes(sums[(octet - piece) / STRIDE_W], a, band[piece]);
        UNROLL
        for (int i = 0; i < STRIDE_H * (rows == 2); i++)
            window[i][octet] = window[i + 2][octet];
    }
}

INLINE void add_slice(strip_sums sums, u32 strip, u32 filter)
{
    input_row window[WINDOW_ROWS];
    UNROLL
    for (int row = 0; row < STRIDE_H; row++)
        load_row(window[row], strip, row);
    UNROLL_SHORT_FILTER
    for (int row = 0; row < FILTER_H - 1; row += 2)
        add_filter_rows(sums, window, strip, filter, row, 2);
    if (FILTER_H % 2)
        add_filter_rows(sums, window, strip, filter, FILTER_H - 1, 1);
}

INLINE float sum_term_by_term(u32 strip, u32 filter, u32 row, u32 column)
{
    float sum = 0;
    NO_UNROLL
    for (u32 line = 0; line < FILTER_D * FILTER_H; line++) {
        const u32 slice = line / FILTER_H, down = line % FILTER_H;
        const u32 inputs =
            strip + slice * SLICE_PITCH + row_offset(row * STRIDE_H + down) + 2 * (SKEW + column * STRIDE_W);
        const u32 taps = filter + slice * FILTER_SLICE_BYTES + down * FILTER_ROW_BYTES;
        NO_UNROLL
        for (u32 tap = 0; tap < FILTER_W; tap++) {
            u32 word;
            load_shared(&word, (inputs + 2 * tap) & ~3U, 4);
            word >>= (inputs + 2 * tap) % 4 * 8;
            sum = fma_f32(unpack(IN_TYPE, &word, 0), load_tap(taps + 4 * tap), sum);
        }
    }
    return sum;
}

INLINE void redo_nans(strip_sums sums, u32 strip, u32 filter)
{
    float total = 0;
    UNROLL
    for (int index = 0; index < 4 * Y_OCTETS; index++)
        total += sums[index / 4][index % 4];
    if (total == total)
        return;
    NO_UNROLL
    for (int chosen = 0; chosen < 4 * Y_OCTETS; chosen++) {
        const float again = sum_term_by_term(strip, filter, (u32)(2 * quad_row() + chosen / 2 % 2),
                                             (u32)(chosen / 4 * 8 + quad_column() + chosen % 2));
        UNROLL
        for (int index = 0; index < 4 * Y_OCTETS; index++) {
            float *sum = &sums[index / 4][index % 4];
            *sum = index == chosen && *sum != *sum ? again : *sum;
        }
    }
}

INLINE void compute_strip(const epilogue_args *args, const channel_pair *channel, u32 plane, u32 filter, u32 top)
{
    const u32 strip = plane + row_offset(top * STRIDE_H);
    strip_sums sums = {0};
    NO_UNROLL
    for (u32 slice = 0; slice < FILTER_D; slice++)
        add_slice(sums, strip + slice * SLICE_PITCH, filter + slice * FILTER_SLICE_BYTES);
    redo_nans(sums, strip, filter);
    sync_warp();
    const u32 corner = plane + RESULTS_START + row_offset(top + 2 * (u32)quad_row()) + 2 * (u32)quad_column();
    UNROLL
    for (int index = 0; index < 2 * Y_OCTETS; index++) {
        const u32 place = corner + (u32)(index % 2 * ROW_PITCH + index / 2 * 16);
        const u32 word = finish_word(args, channel, &sums[index / 2][index % 2 * 2], place);
        store_shared(place, &word, 4);
    }
}

KERNEL(conv_banded, direct_args, THREADS, BLOCKS)
{
    const int tile_index = quotient(block_index(), args.channel_tiles);
    const int first_channel = (block_index() - tile_index * args.channel_tiles.value) * TILE_N;
    const pixel_tile tile = find_tile(&args, tile_index);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    load_inputs(&args, &tile, first_channel);

    const u32 planes = (u32)smaller(args.channels - first_channel, TILE_N);
    NO_UNROLL
    for (u32 plane = (u32)warp_broadcast(thread_index() / 32, 0); plane < planes; plane += THREADS / 32) {
        const channel_pair channel = load_channel_twice(&args.epilogue, first_channel + (int)plane);
        NO_UNROLL
        for (u32 top = 0; top < (u32)tile.height.outputs; top += 16)
            compute_strip(&args.epilogue, &channel,
                          shared_base() + plane / 8 * OCTET_PITCH + plane % 8 * PLANE_PITCH,
                          shared_base() + FILTER_START + plane * FILTER_PLANE_BYTES, top);
    }
    store_tile_results(&args, &tile, first_channel);
}
