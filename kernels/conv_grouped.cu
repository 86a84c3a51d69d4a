/* Convolution in small groups, on the Tensor Cores, for channels-last f16 and bf16. A product of matrices for
 * each group would fetch x in pieces of a few bytes, once for each tap. Here a block brings a patch of TILE_N
 * channels into shared memory once, and every tap reads it there.
 *
 * A warp takes one group, or as many as make up an octet of 8 channels. It keeps their filters in registers,
 * and goes through the tile 16 pixels at a time. A slot is one tap of one octet, and an instruction takes
 * two.
 *
 * Constants: those of parts/direct.cuh and arch/mma.cuh, and
 *   GROUP                channels in a group, of x and of y: 2, 4, 8 or 16
 *   ROWS, COLUMNS        of a tile
 *   STRIDE_H, STRIDE_W   in units of the dilation: see direct_axis
 *   BLOCKS
 * Numerics:  slots are added in one order, whatever the configuration. */
#include "arch/async_copy.cuh"
#include "arch/mma.cuh"
#include "parts/direct.cuh"
#include "parts/quads.cuh"

enum {
    OCTETS = (GROUP + 7) / 8,        /* of a warp */
    PARTS = (8 + GROUP - 1) / GROUP, /* groups in an octet */
    SLOTS = FILTER_H * FILTER_W * OCTETS,
    STEPS = (SLOTS + 1) / 2,
    PATCH_ROWS = (ROWS - 1) * STRIDE_H + FILTER_H,
    PATCH_COLUMNS = (COLUMNS - 1) * STRIDE_W + FILTER_W,
    PIXEL_BYTES = 2 * TILE_N + 16 /* an odd number of 16 bytes, so that 8 pixels fall into different banks */
};

typedef u32 warp_filter[OCTETS][2 * STEPS];

INLINE void load_patch(const direct_args *args, const pixel_tile *tile, int first_channel)
{
    const int channel = thread_index() % (TILE_N / 8) * 8;
    const char *origin = args->x + 2 * input_offset(args, tile, first_channel + channel);
    const bool exists = first_channel + channel < args->channels && slice_exists(args, tile, 0);
    NO_UNROLL
    for (int pixel = thread_index() / (TILE_N / 8); pixel < PATCH_ROWS * PATCH_COLUMNS;
         pixel += THREADS / (TILE_N / 8)) {
        const int down = pixel / PATCH_COLUMNS * args->height.dilation;
        const int across = pixel % PATCH_COLUMNS * args->width.dilation;
        async_copy(shared_base() + (u32)(pixel * PIXEL_BYTES + 2 * channel),
                   origin + 2 * offset_of_pixel(&args->x_strides, 0, 0, down, across), 16,
                   exists & ((u32)(tile->height.first_input + down) < (u32)args->height.in) &
                       ((u32)(tile->width.first_input + across) < (u32)args->width.in));
    }
    async_copy_commit();
}

/* As B operands, in which a lane has two input channels of one output channel. In an octet of several groups,
 * the lanes whose two belong to another group hold zeros. */
INLINE void load_filter(warp_filter filter, const direct_args *args, int first_channel)
{
    const tensor_strides *strides = &args->w_strides;
    const bool same_group = quad_row() / GROUP == quad_column() / GROUP;
    UNROLL
    for (int index = 0; index < OCTETS * 2 * STEPS; index++) {
        const int octet = index / (2 * STEPS), slot = index % (2 * STEPS), tap = slot / OCTETS;
        const char *pair = args->w + 2 * (offset_of_pixel(strides, first_channel + 8 * octet + quad_row(), 0,
                                                          tap / FILTER_W, tap % FILTER_W) +
                                          (slot % OCTETS * 8 + quad_column() % GROUP) * strides->channel);
        u32 halves[2] = {0, 0};
        UNROLL
        for (int half = 0; half < 2 * (slot < SLOTS); half++)
            load_strided_if(same_group, &halves[half], pair, half, 2 * (int)strides->channel, 2);
        filter[octet][slot] = halves[0] | halves[1] << 16;
    }
}

INLINE u32 slot_offset(int slot)
{
    const int tap = slot / OCTETS;
    return (u32)((tap / FILTER_W * PATCH_COLUMNS + tap % FILTER_W) * PIXEL_BYTES + slot % OCTETS * 16);
}

/* The groups of an octet have sums of their own, and see zeros in place of one another's inputs. Zeros in the
 * filter alone would let a NaN through. */
INLINE void multiply_pixels(float sums[OCTETS * PARTS][4], warp_filter filter, u32 window)
{
    UNROLL
    for (int step = 0; step < STEPS; step++) {
        u32 a[4] = {0, 0, 0, 0};
        if (2 * step + 1 < SLOTS)
            load_matrices_x4(a, window +
                                    (lane_index() < 16 ? slot_offset(2 * step) : slot_offset(2 * step + 1)));
        else
            load_matrices_x2(a, window + slot_offset(2 * step));
        UNROLL
        for (int index = 0; index < OCTETS * PARTS; index++) {
            const u32 kept = PARTS == 1 || quad_column() / GROUP == index ? ~0U : 0;
            const u32 own[4] = {a[0] & kept, a[1] & kept, a[2] & kept, a[3] & kept};
            mma_32_bytes(sums[index], own, &filter[index / PARTS][2 * step]);
        }
    }
}

INLINE output_pixel pixel_of_tile(const direct_args *args, const pixel_tile *tile, int index)
{
    const int row = index / COLUMNS, column = index % COLUMNS;
    return find_output_pixel(&args->epilogue, row < tile->height.outputs && column < tile->width.outputs,
                             tile->image, tile->depth.first_output,
                             tile->height.first_output + row * args->height.spacing.value,
                             tile->width.first_output + column * args->width.spacing.value);
}

/* The tile's 16 pixels from `first` on. `patch` is where the warp's channels start. */
INLINE void compute_pixels(const direct_args *args, const pixel_tile *tile, int first, u32 patch,
                           warp_filter filter, const channel_pair channels[OCTETS])
{
    output_pixel pixels[2];
    float addends[2][OCTETS][2], sums[OCTETS * PARTS][4] = {0};
    UNROLL
    for (int index = 0; index < 2 * OCTETS; index++) {
        const int half = index / OCTETS, octet = index % OCTETS;
        pixels[half] = pixel_of_tile(args, tile, first + 8 * half + quad_row());
        load_addend(addends[half][octet], &args->epilogue, pixels[half], &channels[octet]);
    }
    const int named = smaller(first + lane_index() % 16, ROWS * COLUMNS - 1);
    const int corner = named / COLUMNS * STRIDE_H * PATCH_COLUMNS + named % COLUMNS * STRIDE_W;
    multiply_pixels(sums, filter, patch + (u32)corner * PIXEL_BYTES);
    UNROLL
    for (int index = 4; index < 4 * PARTS; index++)
        if (quad_column() / GROUP == index / 4)
            sums[0][index % 4] = sums[index / 4][index % 4];
    UNROLL
    for (int index = 0; index < 2 * OCTETS; index++) {
        const int half = index / OCTETS, octet = index % OCTETS;
        store_pair(
            &args->epilogue, pixels[half], &channels[octet],
            finish_sums(&args->epilogue, &channels[octet], &sums[octet][2 * half], addends[half][octet]));
    }
}

KERNEL(conv_grouped, direct_args, THREADS, BLOCKS)
{
    const int tile_index = quotient(block_index(), args.channel_tiles);
    const int first_channel = (block_index() - tile_index * args.channel_tiles.value) * TILE_N;
    const int in_block = warp_broadcast(thread_index() / 32, 0) * 8 * OCTETS;
    const int own_channel = smaller(first_channel + in_block, args.channels - 8 * OCTETS); /* safe to read */
    const pixel_tile tile = find_tile(&args, tile_index);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    load_patch(&args, &tile, first_channel);
    warp_filter filter;
    load_filter(filter, &args, own_channel);
    channel_pair channels[OCTETS];
    UNROLL
    for (int octet = 0; octet < OCTETS; octet++)
        channels[octet] =
            load_channel_pair(&args.epilogue, own_channel + 8 * octet + quad_column(), args.channels);
    async_copy_wait(0);
    sync_block();

    const int pixels = first_channel + in_block < args.channels ? tile.height.outputs * COLUMNS : 0;
    NO_UNROLL
    for (int first = 0; first < pixels; first += 16)
        compute_pixels(&args, &tile, first, shared_base() + 2 * (u32)in_block, filter, channels);
}
