/* Convolution in small groups, on the Tensor Cores, for f16 and bf16. A product of matrices for each group
 * would fetch x in pieces of a few bytes, once for each tap. Here a block brings a patch of TILE_N channels
 * into shared memory once, channels last, and every tap reads it there.
 *
 * A warp takes one or two octets of 8 output channels, and keeps their filters in registers. An octet is a
 * part of one group, or several whole groups with zeros between them. A run is RUN outputs, one below the
 * other, which share most of their inputs; the warp goes through the tile 16 runs at a time. A slot is one
 * tap of one octet of x, and an instruction takes two.
 *
 * Constants: those of parts/brick_tiles.cuh, and
 *   GROUP     channels in a group, of x and of y: 2, 4 or a multiple of 8
 *   OCTETS    of y, in a warp
 *   W_PAIRS   two input channels of w are one aligned access
 *   W_SKEW    w's groups have a skew, as those of a data gradient do
 *   RUN, BLOCKS
 * Ordering:  if a warp has whole groups, its results may take the place of inputs that no later run reads.
 * Numerics:  slots are added in one order, whatever the configuration. See also parts/redo_nans.cuh. */
#define MMA_A_TYPE IN_TYPE
#define MMA_B_TYPE W_TYPE
#include "arch/mma.cuh"
#include "parts/brick_tiles.cuh"
#include "parts/quads.cuh"
#include "parts/redo_nans.cuh"

enum {
    X_OCTETS = (GROUP + 7) / 8, /* that a warp reads */
    ROW_SLOTS = FILTER_D * FILTER_W * X_OCTETS,
    SLOTS = FILTER_H * ROW_SLOTS,
    STEPS = (SLOTS + 1) / 2,
    NEW_SLOTS = STRIDE_H < FILTER_H ? STRIDE_H * ROW_SLOTS : SLOTS, /* for each further output of a run */
    RUNS = ROWS / RUN * COLUMNS
};

typedef u32 warp_filter[OCTETS][2 * STEPS];
typedef float run_sums[RUN * OCTETS * 4];

typedef struct {
    int depth, height, width, octet;
} slot_place;

INLINE slot_place place_of_slot(int slot)
{
    const slot_place place = {slot % ROW_SLOTS / (FILTER_W * X_OCTETS), slot / ROW_SLOTS,
                              slot / X_OCTETS % FILTER_W, slot % X_OCTETS};
    return place;
}

INLINE const char *skewed_filter(const direct_args *args, int channel)
{
    return W_SKEW ? args->w + 2 * (channel / GROUP * args->w_skew) : args->w;
}

/* As B operands, in which a lane has two input channels of one output channel. In an octet of several groups,
 * the lanes whose two belong to another group hold zeros. */
INLINE void load_filter(warp_filter filter, const direct_args *args, int first_channel)
{
    const tensor_strides *strides = &args->w_strides;
    const char *own =
        skewed_filter(args, first_channel + quad_row()) +
        2 * ((first_channel + quad_row()) * strides->image + quad_column() % GROUP * strides->channel);
    const bool exists =
        quad_row() / GROUP == quad_column() / GROUP && first_channel + quad_row() < args->channels;
    UNROLL
    for (int index = 0; index < OCTETS * 2 * STEPS; index++) {
        const int octet = index / (2 * STEPS), slot = index % (2 * STEPS);
        const slot_place tap = place_of_slot(slot);
        const int offset = 8 * octet * (int)strides->image + 8 * tap.octet * (int)strides->channel +
                           tap.depth * (int)strides->depth + tap.height * (int)strides->height +
                           tap.width * (int)strides->width;
        u32 halves[2] = {0, 0};
        UNROLL
        for (int half = 0; half < (2 - W_PAIRS) * (slot < SLOTS); half++)
            load_strided_if(exists, &halves[half], own, offset + half * (int)strides->channel, 2,
                            2 + 2 * W_PAIRS);
        filter[octet][slot] = halves[0] | halves[1] << 16;
    }
}

/* The first input of a run. `inputs` is where the warp's channels of x start in shared memory. */
INLINE u32 window_of(u32 inputs, int run)
{
    const u32 named = (u32)smaller(run, RUNS - 1);
    return inputs + row_offset(named / COLUMNS * RUN * STRIDE_H) +
           (SKEW + named % COLUMNS * STRIDE_W) * COLUMN_PITCH;
}

INLINE u32 slot_offset(int row, slot_place tap)
{
    return row_offset((u32)(row * STRIDE_H + tap.height)) +
           (u32)(tap.depth * SLICE_PITCH + tap.width * COLUMN_PITCH + tap.octet * OCTET_PITCH);
}

/* `window` is that of the run that this lane names. */
INLINE void multiply_runs(run_sums sums, warp_filter filter, u32 window)
{
    u32 inputs[(RUN - 1) * NEW_SLOTS + SLOTS][2];
    UNROLL
    for (int row = 0; row < RUN; row++) {
        UNROLL
        for (int step = 0; step < STEPS; step++) {
            u32 a[4] = {0, 0, 0, 0};
            UNROLL
            for (int slot = 2 * step; slot < smaller(2 * step + 2, SLOTS); slot++) {
                u32 *input = inputs[row * NEW_SLOTS + slot];
                if (row == 0 || slot >= SLOTS - NEW_SLOTS)
                    load_matrices_x2(input, window + slot_offset(row, place_of_slot(slot)));
                a[slot % 2 * 2] = input[0];
                a[slot % 2 * 2 + 1] = input[1];
            }
            UNROLL
            for (int octet = 0; octet < OCTETS; octet++)
                mma_32_bytes(&sums[4 * (row * OCTETS + octet)], a, &filter[octet][2 * step]);
        }
    }
}

/* Only for octets of several groups. */
struct sum_source {
    const direct_args *args;
    u32 inputs;
    int first_channel, first_run;
};

INLINE float sum_term_by_term(const sum_source *source, u32 index)
{
    const direct_args *args = source->args;
    const int channel = smaller(source->first_channel + quad_column() + (int)index % 2, args->channels - 1);
    const u32 window = window_of(source->inputs, source->first_run + (int)index / 2 % 2 * 8 + quad_row()) +
                       2 * (u32)(quad_column() / GROUP * GROUP);
    float sum = 0;
    NO_UNROLL
    for (int term = 0; term < SLOTS * GROUP; term++) {
        const slot_place tap = place_of_slot(term / GROUP);
        const u32 weight =
            load_element(W_TYPE, skewed_filter(args, channel),
                         offset_of_pixel(&args->w_strides, channel, tap.depth, tap.height, tap.width) +
                             term % GROUP * args->w_strides.channel);
        sum = fma_f32(patch_element(window + slot_offset((int)index / 4, tap) + 2 * (u32)(term % GROUP)),
                      unpack(W_TYPE, &weight, 0), sum);
    }
    return sum;
}

/* `own` is where the warp's channels start in a pixel of shared memory. */
INLINE void stage_run(const epilogue_args *args, u32 own, u32 run, int half, run_sums sums,
                      const channel_pair channels[OCTETS])
{
    const u32 top = own + RESULTS_START + row_offset(run / COLUMNS * RUN) + run % COLUMNS * COLUMN_PITCH +
                    2 * (u32)quad_column();
    UNROLL
    for (int index = 0; index < RUN * OCTETS; index++) {
        const int row = index / OCTETS, octet = index % OCTETS;
        const u32 place = top + row_offset((u32)row) + (u32)octet * OCTET_PITCH;
        const u32 word = finish_word(args, &channels[octet], &sums[4 * index + 2 * half], place);
        store_shared(place, &word, 4);
    }
}

/* Results of other widths than 16 bits go straight to y. */
INLINE void store_run(const direct_args *args, const pixel_tile *tile, int run, int half, run_sums sums,
                      const channel_pair channels[OCTETS])
{
    UNROLL
    for (int index = 0; index < RUN * OCTETS; index++) {
        const int row = run / COLUMNS * RUN + index / OCTETS, column = run % COLUMNS, octet = index % OCTETS;
        const output_pixel pixel = find_output_pixel(
            &args->epilogue, row < tile->height.outputs && column < tile->width.outputs, tile->image,
            tile->depth.first_output, tile->height.first_output + row * args->height.spacing.value,
            tile->width.first_output + column * args->width.spacing.value);
        store_pair(&args->epilogue, pixel, &channels[octet],
                   finish_pair(&args->epilogue, pixel, &channels[octet], &sums[4 * index + 2 * half]));
    }
}

KERNEL(conv_grouped, direct_args, THREADS, BLOCKS)
{
    const int tile_index = quotient(block_index(), args.channel_tiles);
    const int first_channel = (block_index() - tile_index * args.channel_tiles.value) * TILE_N;
    const int in_block = warp_broadcast(thread_index() / 32, 0) * 8 * OCTETS;
    const pixel_tile tile = find_tile(&args, tile_index);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    warp_filter filter;
    load_filter(filter, &args, first_channel + in_block);
    channel_pair channels[OCTETS];
    UNROLL
    for (int octet = 0; octet < OCTETS; octet++)
        channels[octet] = load_channel_pair(
            &args.epilogue, first_channel + in_block + 8 * octet + quad_column(), args.channels);
    load_tile_inputs(&args, &tile, first_channel, 0);

    const u32 own = shared_base() + 2 * (u32)in_block;
    const u32 inputs = shared_base() + 2 * (u32)(in_block - in_block % (8 * X_OCTETS));
    const int runs =
        first_channel + in_block < args.channels ? (tile.height.outputs + RUN - 1) / RUN * COLUMNS : 0;
    NO_UNROLL
    for (int first = 0; first < runs; first += 16) {
        run_sums sums = {0};
        multiply_runs(sums, filter, window_of(inputs, first + lane_index() % 16));
        const sum_source source = {&args, inputs, first_channel + in_block, first};
        if (GROUP < 8)
            redo_nans(sums, 4 * RUN, &source);
        sync_warp();
        UNROLL
        for (int half = 0; half < 2; half++) {
            const int run = first + 8 * half + quad_row();
            if (OUT_BITS != 16)
                store_run(&args, &tile, run, half, sums, channels);
            else if (run < RUNS)
                stage_run(&args.epilogue, own, (u32)run, half, sums, channels);
        }
    }
    if (OUT_BITS == 16)
        store_tile_results(&args, &tile, first_channel);
}
