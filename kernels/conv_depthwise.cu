/* Convolution in which an output channel reads one input channel, for channels-last tensors and a filter that
 * fits in registers. Lanes lie along the channels.
 *
 * A thread takes VECTOR channels of a tile that is COLUMNS outputs wide, and walks down it. A step takes the
 * inputs that the next output row is the first to need, straight from global memory, and adds them to each of
 * the LIVE_ROWS rows whose windows hold them. The oldest row is then whole, and is stored. So an input is
 * loaded and converted once for a column of windows, and after the filter has come threads never meet.
 *
 * Constants: those of parts/direct.cuh, and
 *   STRIDE_H, STRIDE_W   in units of the dilation: see direct_axis
 *   VECTOR, X_VECTOR     a thread's channels in y, and in x: as many, or 1 that they all read
 *   AHEAD                steps whose loads are in flight
 *   COLUMNS, BLOCKS, SKIPS_ROWS
 * Numerics:  terms are added by height, then depth, then width, whatever the configuration. */
#include "parts/direct.cuh"

enum {
    LANES = TILE_N / VECTOR,
    /* Inputs between windows that do not touch are left out. */
    NEW_ROWS = STRIDE_H < FILTER_H ? STRIDE_H : FILTER_H,
    NEW_COLUMNS = STRIDE_W < FILTER_W ? STRIDE_W : FILTER_W,
    SPAN = (COLUMNS - 1) * NEW_COLUMNS + FILTER_W,
    LIVE_ROWS = (FILTER_H + STRIDE_H - 1) / STRIDE_H,
    X_BYTES = X_VECTOR * TYPE_BITS(IN_TYPE) / 8,
    Y_BYTES = VECTOR * OUT_BITS / 8,
    PAIRS = (VECTOR + 1) / 2,
    TAP_PITCH = TILE_N + VECTOR /* words in shared memory; the gap spreads the taps over the banks */
};

typedef sum_type thread_filter[FILTER_D][FILTER_H][FILTER_W][VECTOR];
typedef sum_type row_sums[COLUMNS][VECTOR];
typedef sum_type step_terms[NEW_ROWS][FILTER_D][SPAN][X_VECTOR];

/* As it comes from memory. */
typedef struct {
    u32 x[NEW_ROWS][FILTER_D][SPAN][(X_BYTES + 3) / 4];
    u32 addend[COLUMNS][(Y_BYTES + 3) / 4];
} step_input;

/* A thread's way through its tile. The cursors into x and the addend run AHEAD steps before that into y. */
typedef struct {
    const char *x, *addend;
    char *y;
    int x_row, x_rows_end;            /* the end is x's, or that of the last window */
    u32 x_columns, x_slices, columns; /* a bit for each that exists */
    int addend_row, rows;
} tile_walk;

INLINE int column_of(int index)
{
    return index / NEW_COLUMNS * STRIDE_W + index % NEW_COLUMNS;
}

/* The first LIVE_ROWS - 1 steps finish no row, so the cursors into y and the addend start before the tile. */
INLINE s64 start_offset(const direct_args *args, const tensor_strides *strides, const pixel_tile *tile,
                        int channel)
{
    return byte_offset(OUT_TYPE, output_offset(strides, tile, channel) -
                                     (LIVE_ROWS - 1) * args->height.spacing.value * strides->height);
}

/* The host sees to it that this fits. */
INLINE int column_bytes(int type, int spacing, const tensor_strides *strides)
{
    return (int)byte_offset(type, spacing * strides->width);
}

INLINE tile_walk start_walk(const direct_args *args, int tile_index, int channel, bool exists)
{
    const pixel_tile tile = find_tile(args, tile_index);
    const int rows = exists ? tile.height.outputs : 0;
    const int reach = rows > 0 ? ((rows - 1) * STRIDE_H + FILTER_H) * args->height.dilation : 0;
    tile_walk walk = {
        .x = args->x + byte_offset(IN_TYPE, input_offset(args, &tile, channel)),
        .addend = args->epilogue.addend + start_offset(args, &args->epilogue.addend_strides, &tile, channel),
        .y = args->epilogue.y + start_offset(args, &args->epilogue.y_strides, &tile, channel),
        .x_row = tile.height.first_input,
        .x_rows_end = larger(smaller(tile.height.first_input + reach, args->height.in), 0),
        .columns = (1U << tile.width.outputs) - 1,
        .addend_row = 1 - LIVE_ROWS,
        .rows = rows,
    };
    UNROLL
    for (int index = 0; index < SPAN; index++) {
        const int column = tile.width.first_input + column_of(index) * args->width.dilation;
        walk.x_columns |= (u32)((u32)column < (u32)args->width.in) << index;
    }
    UNROLL
    for (int slice = 0; slice < FILTER_D; slice++)
        walk.x_slices |= (u32)slice_exists(args, &tile, slice) << slice;
    return walk;
}

INLINE u32 columns_of_row(const tile_walk *walk, int row)
{
    return (u32)row < (u32)walk->rows ? walk->columns : 0;
}

INLINE void fetch_line(u32 words[SPAN][(X_BYTES + 3) / 4], const direct_args *args, const char *line,
                       u32 columns)
{
    UNROLL
    for (int index = 0; index < SPAN; index++) {
        UNROLL
        for (int word = 0; word < (X_BYTES + 3) / 4; word++)
            words[index][word] = padding_word(x_zero_point(args));
        load_strided_if(columns & 1U << index, words[index], line, column_of(index),
                        column_bytes(IN_TYPE, args->width.dilation, &args->x_strides), X_BYTES);
    }
}

INLINE void fetch_addend(step_input *input, const direct_args *args, tile_walk *walk)
{
    const tensor_strides *strides = &args->epilogue.addend_strides;
    UNROLL
    for (int column = 0; column < COLUMNS; column++)
        load_strided_if(columns_of_row(walk, walk->addend_row) & 1U << column, input->addend[column],
                        walk->addend, column, column_bytes(OUT_TYPE, args->width.spacing.value, strides),
                        Y_BYTES);
    walk->addend += byte_offset(OUT_TYPE, args->height.spacing.value * strides->height);
    walk->addend_row++;
}

INLINE void fetch_x(step_input *input, const direct_args *args, tile_walk *walk)
{
    const s64 row_bytes = byte_offset(IN_TYPE, args->height.dilation * args->x_strides.height);
    const s64 slice_bytes = byte_offset(IN_TYPE, args->depth.dilation * args->x_strides.depth);
    UNROLL
    for (int line = 0; line < NEW_ROWS * FILTER_D; line++) {
        const int row = line / FILTER_D, slice = line % FILTER_D;
        const bool exists = (u32)(walk->x_row + row * args->height.dilation) < (u32)walk->x_rows_end &&
                            walk->x_slices >> slice & 1;
        fetch_line(input->x[row][slice], args, walk->x + row * row_bytes + slice * slice_bytes,
                   exists ? walk->x_columns : 0);
    }
    walk->x += STRIDE_H * row_bytes;
    walk->x_row += STRIDE_H * args->height.dilation;
}

/* A thread's taps lie far from its neighbours' in w, so they come through shared memory. */
INLINE void load_filter(thread_filter filter, const direct_args *args, int first_channel, int lane,
                        int channel)
{
    const box_shape shape = filter_shape(1, FILTER_W * TAP_PITCH, TAP_PITCH);
    UNROLL
    for (int slice = 0; slice < FILTER_D; slice++) {
        const u32 shared = shared_base() + 4 * (u32)slice * FILTER_H * FILTER_W * TAP_PITCH;
        const box_place place = filter_place(args, shared, first_channel, slice);
        load_box(shape, &place, 0);
    }
    int zero_points[VECTOR];
    UNROLL
    for (int i = 0; i < VECTOR; i++)
        zero_points[i] = w_zero_point(args, channel + i);
    sync_block();
    UNROLL
    for (int tap = 0; tap < FILTER_D * FILTER_H * FILTER_W; tap++) {
        u32 words[4];
        load_shared(words, shared_base() + 4 * (u32)(tap * TAP_PITCH + lane * VECTOR), 4 * VECTOR);
        UNROLL
        for (int i = 0; i < VECTOR; i++)
            filter[tap / (FILTER_H * FILTER_W)][tap / FILTER_W % FILTER_H][tap % FILTER_W][i] =
                sum_from_bits(words[i] - (u32)zero_points[i]);
    }
}

INLINE void convert_x(step_terms terms, const step_input *input, const direct_args *args)
{
    UNROLL
    for (int index = 0; index < NEW_ROWS * FILTER_D * SPAN; index++) {
        const int row = index / (FILTER_D * SPAN), slice = index / SPAN % FILTER_D, column = index % SPAN;
        const u32 *words = input->x[row][slice][column];
        UNROLL
        for (int i = 0; i < X_VECTOR; i++)
            terms[row][slice][column][i] =
                SUMS_INTEGERS ? (sum_type)(unpack_integer(IN_TYPE, words, i) - x_zero_point(args))
                              : (sum_type)unpack(IN_TYPE, words, i);
    }
}

/* Adds a step's terms to the row that began `age` steps ago. The first addition also moves its sums up from
 * the place of the younger row, which costs nothing. */
INLINE void add_to_row(row_sums sums[LIVE_ROWS], int age, step_terms terms, thread_filter filter)
{
    UNROLL
    for (int tap = 0; tap < smaller(NEW_ROWS, FILTER_H - age * STRIDE_H) * FILTER_D * FILTER_W; tap++) {
        const int row = tap / (FILTER_D * FILTER_W), slice = tap / FILTER_W % FILTER_D,
                  shift = tap % FILTER_W;
        UNROLL
        for (int index = 0; index < COLUMNS * VECTOR; index++) {
            const int column = index % COLUMNS, i = index / COLUMNS;
            sums[age][column][i] = multiply_add(terms[row][slice][column * NEW_COLUMNS + shift][i % X_VECTOR],
                                                filter[slice][age * STRIDE_H + row][shift][i],
                                                tap > 0   ? sums[age][column][i]
                                                : age > 0 ? sums[age - 1][column][i]
                                                          : 0);
        }
    }
}

INLINE void finish_vector(u32 words[4], const epilogue_args *args, const channel_pair channels[PAIRS],
                          const sum_type sums[VECTOR], const u32 *addend)
{
    UNROLL
    for (int first = 0; first < VECTOR; first += 2) {
        const int second = first + (VECTOR > 1);
        const sum_type two_sums[2] = {sums[first], sums[second]};
        const float addends[2] = {unpack(OUT_TYPE, addend, first), unpack(OUT_TYPE, addend, second)};
        const element_pair pair = finish_sums(args, &channels[first / 2], two_sums, addends);
        words[first * OUT_BITS / 32] |= pair.words[0] << first * OUT_BITS % 32;
        if (OUT_BITS == 32)
            words[first + 1] = pair.words[1];
    }
}

INLINE void store_row(const direct_args *args, tile_walk *walk, int row, const channel_pair channels[PAIRS],
                      row_sums sums, const step_input *input)
{
    const tensor_strides *strides = &args->epilogue.y_strides;
    UNROLL
    for (int column = 0; column < COLUMNS; column++) {
        u32 words[4] = {0, 0, 0, 0};
        finish_vector(words, &args->epilogue, channels, sums[column], input->addend[column]);
        store_strided_if(columns_of_row(walk, row) & 1U << column, words, walk->y, column,
                         column_bytes(OUT_TYPE, args->width.spacing.value, strides), Y_BYTES);
    }
    walk->y += byte_offset(OUT_TYPE, args->height.spacing.value * strides->height);
}

KERNEL(conv_depthwise, direct_args, THREADS, BLOCKS)
{
    const int tile_group = quotient(block_index(), args.channel_tiles), lane = thread_index() % LANES;
    const int first_channel = (block_index() - tile_group * args.channel_tiles.value) * TILE_N;
    const int tile = tile_group * (THREADS / LANES) + thread_index() / LANES;
    const int channel = smaller(first_channel + lane * VECTOR, args.channels - VECTOR); /* safe to read */
    tile_walk walk = start_walk(&args, smaller(tile, args.tiles - 1), channel,
                                tile < args.tiles && first_channel + lane * VECTOR < args.channels);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    step_input inputs[AHEAD] = {0};
    UNROLL
    for (int slot = 0; slot < AHEAD; slot++) {
        fetch_x(&inputs[slot], &args, &walk);
        if (HAS_ADDEND)
            fetch_addend(&inputs[slot], &args, &walk);
    }
    channel_pair channels[PAIRS];
    UNROLL
    for (int pair = 0; pair < PAIRS; pair++)
        channels[pair] = VECTOR == 1 ? load_channel_twice(&args.epilogue, channel)
                                     : load_channel_pair(&args.epilogue, channel + 2 * pair, args.channels);
    thread_filter filter;
    load_filter(filter, &args, first_channel, lane, channel);

    row_sums sums[LIVE_ROWS] = {0};
    const int steps = args.height.tile_length + LIVE_ROWS - 1;
    NO_UNROLL
    for (int round = 0; round < steps; round += AHEAD) {
        UNROLL
        for (int slot = 0; slot < AHEAD; slot++) {
            const int step = round + slot;
            if (step == steps)
                return;
            step_terms terms;
            convert_x(terms, &inputs[slot], &args);
            fetch_x(&inputs[slot], &args, &walk);
            /* Rows beyond the tile's two ends are never stored, so their sums may hold anything. */
            UNROLL
            for (int age = LIVE_ROWS - 1; age >= 0; age--)
                if (!SKIPS_ROWS || (u32)(step - age) < (u32)args.height.tile_length)
                    add_to_row(sums, age, terms, filter);
            store_row(&args, &walk, step - (LIVE_ROWS - 1), channels, sums[LIVE_ROWS - 1], &inputs[slot]);
            if (HAS_ADDEND)
                fetch_addend(&inputs[slot], &args, &walk);
        }
    }
}
