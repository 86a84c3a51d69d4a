/* Depthwise convolution on the Tensor Cores, for f16 and bf16 in any layout. A block brings a patch into
 * shared memory as planes, one for each of TILE_N channels, and a warp takes a plane at a time, in strips.
 *
 * One row of the filter, sliding along a row of x, is a product with a banded matrix: its column n holds the
 * taps, moved down by n strides. A row of A is an octet of 8 columns from each of two adjacent rows of x. B
 * has the two 8 by 8 pieces of bands that link those to an octet of outputs. A's rows are two output rows
 * apart, and each A serves the even rows and the odd ones with different bands, which halves the loads.
 *
 * Constants: those of parts/brick_tiles.cuh, BLOCKS, and
 *   SEVERAL_TILES   a block takes one after another, and fetches the next while it multiplies
 *   STRIP_ROWS      32, with A's lower half below its upper half; or 16, with it in the tile's right half
 * Ordering:  a strip's results take the place of rows that no later strip reads.
 * Numerics:  terms are added in one order, whatever the configuration. See also parts/redo_nans.cuh. */
#define MMA_A_TYPE IN_TYPE
#define MMA_B_TYPE W_TYPE
#include "arch/mma.cuh"
#include "parts/brick_tiles.cuh"
#include "parts/quads.cuh"
#include "parts/redo_nans.cuh"

enum {
    HALF_COLUMNS = STRIP_ROWS == 16 ? COLUMNS / 2 : COLUMNS,
    Y_OCTETS = HALF_COLUMNS / 8,
    BAND_OCTETS = (PATCH_COLUMNS - (COLUMNS - 8) * STRIDE_W) / 8,
    X_OCTETS = (Y_OCTETS - 1) * STRIDE_W + BAND_OCTETS,
    WINDOW_ROWS = FILTER_H + STRIDE_H, /* that an even row and the next read */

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

typedef float strip_sums[8 * Y_OCTETS]; /* for each octet, four of the even rows and four of the odd ones */
typedef u32 row_band[BAND_OCTETS];

/* Of an output within its strip. */
typedef struct {
    u32 row, column;
} strip_place;

INLINE strip_place place_of_sum(u32 index)
{
    const u32 half = index / 2 % 2;
    const strip_place place = {half * (STRIP_ROWS - 16) + 2 * (u32)quad_row() + index / 4 % 2,
                               half * (COLUMNS - HALF_COLUMNS) + index / 8 * 8 + (u32)quad_column() +
                                   index % 2};
    return place;
}

INLINE void fetch_patch(brick_batch *fetched, const direct_args *args, int tile_index, int first_channel)
{
    const pixel_tile tile = find_tile(args, tile_index);
    const brick_box patch = patch_box(args, &tile, first_channel);
    fetch_bricks(fetched, &patch, 0);
}

/* Loads the filters, and meanwhile fetches the first batch of the first patch. */
INLINE void start_block(brick_batch *fetched, const direct_args *args, int tile_index, int first_channel)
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
    fetch_patch(fetched, args, tile_index, first_channel);
    UNROLL
    for (int slice = 0; slice < FILTER_D; slice++) {
        deposit_batch(&first[slice], shape, &places[slice], 0);
        load_box(shape, &places[slice], 1);
    }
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

/* Adds rows `row` and `row + 1` of the windows. `bands` has the filter's last two rows before them, and then
 * those two. At the window's edges some rows have no band. */
INLINE void add_two_rows(strip_sums sums, row_band bands[4], u32 corner, u32 filter, int row, bool at_edge)
{
    UNROLL
    for (int index = 0; index < 2 * BAND_OCTETS; index++) {
        const int i = index / BAND_OCTETS, piece = index % BAND_OCTETS;
        bands[i][piece] = bands[2 + i][piece];
        bands[2 + i][piece] =
            at_edge && row + i >= FILTER_H ? 0 : load_band(filter + (u32)(row + i) * FILTER_ROW_BYTES, piece);
    }
    const bool has_second = !at_edge || row + 1 < WINDOW_ROWS;
    const u32 start = corner + row_offset((u32)row) + (has_second && lane_index() >= 16 ? ROW_PITCH : 0);
    UNROLL
    for (int octet = 0; octet < X_OCTETS; octet++) {
        u32 a[4];
        load_matrices_x4(a, start + 16 * (u32)octet);
        UNROLL
        for (int index = 0; index < 2 * BAND_OCTETS; index++) {
            const int odd = index % 2, piece = index / 2, down = row - odd * STRIDE_H, across = octet - piece;
            const u32 b[2] = {bands[2 - odd * STRIDE_H][piece], bands[3 - odd * STRIDE_H][piece]};
            if ((!at_edge || (down >= -1 && down < FILTER_H)) && across >= 0 && across % STRIDE_W == 0 &&
                across / STRIDE_W < Y_OCTETS)
                mma_32_bytes(&sums[across / STRIDE_W * 8 + odd * 4], a, b);
        }
    }
}

INLINE void add_slice(strip_sums sums, u32 strip, u32 filter)
{
    const u32 lane = (u32)lane_index();
    const u32 lower_half = row_offset((STRIP_ROWS - 16) * STRIDE_H) + 2 * (COLUMNS - HALF_COLUMNS) * STRIDE_W;
    const u32 corner = strip + lane % 8 * row_offset(2 * STRIDE_H) + lane / 8 % 2 * lower_half;
    row_band bands[4] = {0};
    add_two_rows(sums, bands, corner, filter, 0, true);
    UNROLL_SHORT_FILTER
    for (int row = 2; row < FILTER_H - 1; row += 2)
        add_two_rows(sums, bands, corner, filter, row, false);
    UNROLL
    for (int row = larger(FILTER_H / 2 * 2, 2); row < WINDOW_ROWS; row += 2)
        add_two_rows(sums, bands, corner, filter, row, true);
}

struct sum_source {
    u32 strip, filter;
};

INLINE float sum_term_by_term(const sum_source *source, u32 index)
{
    const strip_place place = place_of_sum(index);
    float sum = 0;
    NO_UNROLL
    for (u32 line = 0; line < FILTER_D * FILTER_H; line++) {
        const u32 slice = line / FILTER_H, down = line % FILTER_H;
        const u32 inputs = source->strip + slice * SLICE_PITCH + row_offset(place.row * STRIDE_H + down) +
                           2 * (SKEW + place.column * STRIDE_W);
        const u32 taps = source->filter + slice * FILTER_SLICE_BYTES + down * FILTER_ROW_BYTES;
        NO_UNROLL
        for (u32 tap = 0; tap < FILTER_W; tap++)
            sum = fma_f32(patch_element(inputs + 2 * tap), load_tap(taps + 4 * tap), sum);
    }
    return sum;
}

INLINE void compute_strip(const epilogue_args *args, const channel_pair *channel, u32 plane, u32 filter,
                          u32 top)
{
    const u32 strip = plane + row_offset(top * STRIDE_H);
    strip_sums sums = {0};
    NO_UNROLL
    for (u32 slice = 0; slice < FILTER_D; slice++)
        add_slice(sums, strip + slice * SLICE_PITCH, filter + slice * FILTER_SLICE_BYTES);
    const sum_source source = {strip, filter};
    redo_nans(sums, 8 * Y_OCTETS, &source);
    sync_warp();
    const strip_place first = place_of_sum(0);
    const u32 corner = plane + RESULTS_START + row_offset(top + first.row) + 2 * first.column;
    UNROLL
    for (u32 index = 0; index < 8 * Y_OCTETS; index += 2) {
        const strip_place own = place_of_sum(index);
        const u32 place = corner + row_offset(own.row - first.row) + 2 * (own.column - first.column);
        const u32 word = finish_word(args, channel, &sums[index], place);
        store_shared(place, &word, 4);
    }
}

INLINE void compute_tile(const direct_args *args, const pixel_tile *tile, int first_channel)
{
    const u32 planes = (u32)smaller(args->channels - first_channel, TILE_N);
    NO_UNROLL
    for (u32 plane = (u32)warp_broadcast(thread_index() / 32, 0); plane < planes; plane += THREADS / 32) {
        const channel_pair channel = load_channel_twice(&args->epilogue, first_channel + (int)plane);
        NO_UNROLL
        for (u32 top = 0; top < (u32)tile->height.outputs; top += STRIP_ROWS)
            compute_strip(&args->epilogue, &channel,
                          shared_base() + plane / 8 * OCTET_PITCH + plane % 8 * PLANE_PITCH,
                          shared_base() + FILTER_START + plane * FILTER_PLANE_BYTES, top);
    }
}

KERNEL(conv_banded, direct_args, THREADS, BLOCKS)
{
    const int tile_group = quotient(block_index(), args.channel_tiles);
    const int first_channel = (block_index() - tile_group * args.channel_tiles.value) * TILE_N;
    const int first_tile = tile_group * args.block_tiles;
    const int last_tile = smaller(first_tile + args.block_tiles, args.tiles) - 1;
    wait_for_earlier_kernels();
    let_later_kernels_start();

    brick_batch fetched;
    start_block(&fetched, &args, first_tile, first_channel);
    NO_UNROLL
    for (int index = first_tile;; index++) {
        const pixel_tile tile = find_tile(&args, index);
        const brick_box patch = patch_box(&args, &tile, first_channel);
        deposit_bricks(&fetched, &patch, 0);
        load_tile_inputs(&args, &tile, first_channel, 1);
        const bool goes_on = SEVERAL_TILES && index < last_tile;
        if (goes_on)
            fetch_patch(&fetched, &args, index + 1, first_channel);
        compute_tile(&args, &tile, first_channel);
        store_tile_results(&args, &tile, first_channel);
        if (!goes_on)
            return;
        sync_block();
    }
}
