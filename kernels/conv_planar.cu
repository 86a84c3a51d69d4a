/* Convolution in which an output channel reads one input channel, for channels-first tensors and for large
 * filters in any layout. A block takes a tile of pixels in the planes of TILE_N channels.
 *
 * For each depth tap it brings a patch of x and the filters into shared memory, converted to the sums' type.
 * A thread has a run of RUN adjacent outputs, and for each row of the filter slides a window of registers
 * along one row of the patch. Neighbouring threads have neighbouring rows, whose pitch is an odd number of
 * 16 bytes, so their loads meet no bank conflict. The results leave through shared memory, in y's own order.
 *
 * Constants: those of parts/direct.cuh, and
 *   ROWS, RUNS, RUN        a tile has ROWS rows of RUNS runs
 *   STRIDE_H               in units of the dilation: see direct_axis
 *   STRIDE_W, DILATION_W   as they are, since a row's phases would waste most of each sector
 *   X_VECTOR, X_PLANES_FIRST, Y_VECTOR, Y_PLANES_FIRST, HAS_MULTIPLIER   see box_shape
 *   SKEW                   columns before the first input, which align the patch to X_VECTOR
 *   PATCH_COLUMNS, PATCH_PITCH, TILE_PITCH, BLOCKS
 * Numerics:  terms are added by depth, then height, then width, whatever the configuration. */
#include "parts/direct.cuh"

enum {
    PATCH_ROWS = (ROWS - 1) * STRIDE_H + FILTER_H,
    PHASE_ROWS = (PATCH_ROWS + STRIDE_H - 1) / STRIDE_H,
    PATCH_PLANE = STRIDE_H * PHASE_ROWS * PATCH_PITCH,
    FILTER_PITCH = (FILTER_W + 3) / 4 * 4,
    /* The filters come first. The patch follows, and the tile of results takes its place. */
    FILTER_BYTES = 4 * TILE_N * FILTER_H * FILTER_PITCH,

    /* Long rows of taps go in pieces, to keep the code short. */
    PIECE_TAPS = 16,
    PIECES = FILTER_W > 2 * PIECE_TAPS ? (FILTER_W - 4) / PIECE_TAPS : 0,
    /* The quads, of four words each, that hold what one tap reads for a run. */
    WINDOW_QUADS = ((RUN - 1) * STRIDE_W + 3) / 4 + 1
};

/* Where a thread's run lies in the tile. */
typedef struct {
    int plane, row, column;
    bool exists; /* the last warp may have threads to spare */
} run_place;

INLINE run_place find_run(void)
{
    const int index = smaller(thread_index(), TILE_N * RUNS * ROWS - 1);
    const run_place run = {index / (RUNS * ROWS), index % ROWS, index / ROWS % RUNS * RUN,
                           index == thread_index()};
    return run;
}

INLINE box_shape patch_shape(void)
{
    const box_shape shape = {.type = IN_TYPE,
                             .as_integers = SUMS_INTEGERS,
                             .planes = TILE_N,
                             .rows = PATCH_ROWS,
                             .columns = PATCH_COLUMNS,
                             .planes_first = X_PLANES_FIRST,
                             .vector = X_VECTOR,
                             .repeats_planes = HAS_MULTIPLIER,
                             .plane_pitch = PATCH_PLANE,
                             .row_pitch = PATCH_PITCH,
                             .column_pitch = 1,
                             .row_phases = STRIDE_H,
                             .phase_rows = PHASE_ROWS};
    return shape;
}

/* With a vector along an axis its stride is 1, which the compiler had better know. */
INLINE int stride_along(bool has_vector, s64 stride)
{
    return has_vector ? 1 : (int)stride;
}

INLINE box_place patch_place(const direct_args *args, const pixel_tile *tile, int first_channel,
                             int depth_tap)
{
    const tensor_strides *strides = &args->x_strides;
    const s64 offset =
        input_offset(args, tile, first_channel) + depth_tap * args->depth.dilation * strides->depth - SKEW;
    const box_place place = {
        .shared = shared_base() + FILTER_BYTES,
        .origin = args->x + byte_offset(IN_TYPE, offset),
        .planes = {first_channel, 1, args->channels,
                   stride_along(X_VECTOR > 1 && X_PLANES_FIRST, strides->channel)},
        .rows = {tile->height.first_input, args->height.dilation,
                 slice_exists(args, tile, depth_tap) ? args->height.in : 0,
                 (int)(args->height.dilation * strides->height)},
        .columns = {tile->width.first_input - SKEW, 1, args->width.in,
                    stride_along(X_VECTOR > 1 && !X_PLANES_FIRST, strides->width)},
        .zero_point = x_zero_point(args),
        .repeats = args->multiplier,
        .first_repeat = modulo(first_channel, args->multiplier),
    };
    return place;
}

/* The filters' first loads are in flight with the patch's. */
INLINE void load_slice(const direct_args *args, const pixel_tile *tile, int first_channel, int depth_tap)
{
    const box_shape shape = filter_shape(FILTER_H * FILTER_PITCH, FILTER_PITCH, 1);
    const box_place filters = filter_place(args, shared_base(), first_channel, depth_tap);
    const box_place patch = patch_place(args, tile, first_channel, depth_tap);
    box_batch first;
    fetch_batch(&first, shape, &filters, 0);
    load_box(patch_shape(), &patch, 0);
    deposit_batch(&first, shape, &filters, 0);
    load_box(shape, &filters, 1);
}

/* `inputs` and `weights` are multiples of 16. The window is a ring, whose indices are all constants. */
INLINE void add_taps(sum_type sums[RUN], u32 inputs, u32 weights, int zero_point, int taps)
{
    u32 window[4 * WINDOW_QUADS], four_weights[4];
    int next_quad = 0;
    UNROLL
    for (int tap = 0; tap < taps; tap++) {
        const int first = SKEW + tap * DILATION_W, last = first + (RUN - 1) * STRIDE_W;
        UNROLL
        for (int quad = first / 4; quad < first / 4 + WINDOW_QUADS; quad++)
            if (quad >= next_quad && quad <= last / 4)
                load_shared(&window[quad % WINDOW_QUADS * 4], inputs + 16 * (u32)quad, 16);
        next_quad = last / 4 + 1;
        if (tap % 4 == 0)
            load_shared(four_weights, weights + 4 * (u32)tap, 16);
        const sum_type weight = sum_from_bits(four_weights[tap % 4] - (u32)zero_point);
        UNROLL
        for (int i = 0; i < RUN; i++)
            sums[i] = multiply_add(sum_from_bits(window[(first + i * STRIDE_W) % (4 * WINDOW_QUADS)]), weight,
                                   sums[i]);
    }
}

INLINE void add_slice(sum_type sums[RUN], run_place run, int zero_point)
{
    const u32 corner = shared_base() + FILTER_BYTES +
                       4 * (u32)(run.plane * PATCH_PLANE + run.row * PATCH_PITCH + run.column * STRIDE_W);
    NO_UNROLL
    for (int row = 0; row < FILTER_H; row++) {
        u32 inputs = corner + 4 * PATCH_PITCH * (u32)box_row(patch_shape(), (u32)row);
        u32 weights = shared_base() + 4 * FILTER_PITCH * (u32)(run.plane * FILTER_H + row);
        NO_UNROLL
        for (int piece = 0; piece < PIECES; piece++) {
            add_taps(sums, inputs, weights, zero_point, PIECE_TAPS);
            inputs += 4 * PIECE_TAPS * DILATION_W;
            weights += 4 * PIECE_TAPS;
        }
        add_taps(sums, inputs, weights, zero_point, FILTER_W - PIECES * PIECE_TAPS);
    }
}

/* Of y and of the addend. */
INLINE box_shape result_shape(void)
{
    const box_shape shape = {.type = OUT_TYPE,
                             .planes = TILE_N,
                             .rows = ROWS,
                             .columns = RUNS * RUN,
                             .planes_first = Y_PLANES_FIRST,
                             .vector = Y_VECTOR,
                             .plane_pitch = ROWS * TILE_PITCH,
                             .row_pitch = TILE_PITCH,
                             .column_pitch = 1,
                             .row_phases = 1};
    return shape;
}

INLINE box_place result_place(const direct_args *args, const char *data, const tensor_strides *strides,
                              const pixel_tile *tile, int first_channel)
{
    const box_place place = {
        .shared = shared_base() + FILTER_BYTES,
        .origin = data + byte_offset(OUT_TYPE, output_offset(strides, tile, first_channel)),
        .planes = {first_channel, 1, args->channels,
                   stride_along(Y_VECTOR > 1 && Y_PLANES_FIRST, strides->channel)},
        .rows = {0, 1, tile->height.outputs, (int)(args->height.spacing.value * strides->height)},
        .columns = {0, 1, tile->width.outputs, stride_along(Y_VECTOR > 1 && !Y_PLANES_FIRST, strides->width)},
    };
    return place;
}

/* Puts a run's output elements into the tile, in place of its addends. */
INLINE void finish_run(const epilogue_args *args, const channel_pair *channel, const sum_type sums[RUN],
                       run_place run)
{
    const u32 start =
        shared_base() + FILTER_BYTES + 4 * (u32)((run.plane * ROWS + run.row) * TILE_PITCH + run.column);
    UNROLL
    for (int first = 0; first < RUN; first += 4) {
        u32 words[4] = {0, 0, 0, 0};
        if (HAS_ADDEND)
            load_shared(words, start + 4 * (u32)first, 16);
        UNROLL
        for (int i = 0; i < 4; i += 2) {
            const float addends[2] = {f32_from_bits(words[i]), f32_from_bits(words[i + 1])};
            const element_pair pair = finish_sums(args, channel, &sums[first + i], addends);
            words[i] = element_at_top(OUT_TYPE, pair.words, 0) >> (32 - OUT_BITS);
            words[i + 1] = element_at_top(OUT_TYPE, pair.words, 1) >> (32 - OUT_BITS);
        }
        store_shared(start + 4 * (u32)first, words, 16);
    }
}

KERNEL(conv_planar, direct_args, THREADS, BLOCKS)
{
    const epilogue_args *epilogue = &args.epilogue;
    const int tile_index = quotient(block_index(), args.channel_tiles);
    const int first_channel = (block_index() - tile_index * args.channel_tiles.value) * TILE_N;
    const pixel_tile tile = find_tile(&args, tile_index);
    const run_place run = find_run();
    const int channel = smaller(first_channel + run.plane, args.channels - 1); /* safe to read */
    wait_for_earlier_kernels();
    let_later_kernels_start();

    const channel_pair channel_twice = load_channel_twice(epilogue, channel);
    const int zero_point = w_zero_point(&args, channel);
    sum_type sums[RUN] = {0};
    NO_UNROLL
    for (int depth_tap = 0; depth_tap < FILTER_D; depth_tap++) {
        load_slice(&args, &tile, first_channel, depth_tap);
        sync_block();
        add_slice(sums, run, zero_point);
        sync_block();
    }

    if (HAS_ADDEND) {
        const box_place addend =
            result_place(&args, epilogue->addend, &epilogue->addend_strides, &tile, first_channel);
        load_box(result_shape(), &addend, 0);
        sync_block();
    }
    if (run.exists)
        finish_run(epilogue, &channel_twice, sums, run);
    sync_block();
    const box_place y = result_place(&args, epilogue->y, &epilogue->y_strides, &tile, first_channel);
    store_box(result_shape(), &y);
}
