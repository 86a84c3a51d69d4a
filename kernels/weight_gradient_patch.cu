/* The weight gradient on Tensor Cores where a filter has few input channels: a network's first layer, small
 * groups, depthwise layers. A product of matrices would fetch x in pieces of a few bytes, once for each tap.
 * Here a block brings a tile of dy and the patch of x under it into shared memory once, in cells, and every
 * tap reads it there. Blocks are persistent, and keep their sums from tile to tile.
 *
 * A slot is the cell of x that every output pixel has at the same distance. An instruction multiplies two
 * slots with an octet of filters over 16 pixels. A pack is the fewest neighbouring groups that fill whole
 * octets. All its channels meet all its filters, and the sums that cross groups are dropped.
 *
 * Constants: TILE_M and WARP_M, 8 for each slot; TILE_N and WARP_N, filters; WORKERS, the warps that have the
 *            same sums and take steps of pixels in turn; STAGES; BLOCKS; IN_TYPE; PAIRED, if no even filter
 *            ends a group before the last; and the members of a cell_shape for X and DY.
 * Numerics:  workers are added in a fixed tree, and add_partial_sums.cu adds the blocks. */
#define MMA_A_TYPE IN_TYPE
#define MMA_B_TYPE IN_TYPE

enum {
    WARPS_ACROSS = TILE_N / WARP_N,
    ROLES = TILE_M / WARP_M * WARPS_ACROSS,
    THREADS = 32 * ROLES * WORKERS,
    SLOT_PAIRS = WARP_M / 16,
    OCTETS = WARP_N / 8,
};

#include "arch/mma.cuh"
#include "parts/cell_boxes.cuh"

typedef float warp_sums[SLOT_PAIRS][OCTETS][4];

typedef struct {
    int split, worker, role;
    int tile_filter, tile_channel; /* the block's first */
    int filter, channel, slot;     /* the warp's first; the channel is that of its pack */
} warp_job;

typedef struct {
    int octet, along[3];
} slot_digits;

/* In each turn the block loads one tile, and multiplies the one that it loaded STAGES - 1 turns before. */
typedef union {
    struct {
        s64 x_offset, dy_offset;
        code_range x_ranges[8 / CELL_CHANNELS], dy_range;
        int lengths[3]; /* of the tile to multiply, as far as it exists */
    } of;
    u32 words[PATCH_ORDER_BYTES(CELL_CHANNELS) / 4];
} turn_order;

INLINE cell_shape x_shape(void)
{
    const cell_shape shape = {CELL_CHANNELS, X_ACCESS, X_PLACES, X_PASSES, X_PLACES_FIRST, X_WHOLE_OCTETS};
    return shape;
}

INLINE cell_shape dy_shape(void)
{
    const cell_shape shape = {8, DY_ACCESS, DY_PLACES, DY_PASSES, DY_PLACES_FIRST, DY_WHOLE_OCTETS};
    return shape;
}

/* Blocks that read the same tiles run at the same time. */
INLINE warp_job find_job(const weight_gradient_patch_args *args)
{
    const int warp = warp_broadcast(thread_index() / 32, 0),
              line = quotient(block_index(), args->filter_tiles);
    const int pack_channels = 8 * args->pack_octets.value;
    warp_job job;
    job.split = quotient(line, args->slot_tiles);
    job.worker = warp / ROLES;
    job.role = warp % ROLES;
    job.tile_filter = modulo(block_index(), args->filter_tiles) * TILE_N;
    job.tile_channel = quotient(job.tile_filter, args->pack_filters) * pack_channels;
    job.filter = job.tile_filter + job.role % WARPS_ACROSS * WARP_N;
    job.channel = quotient(job.filter, args->pack_filters) * pack_channels;
    job.slot = (modulo(line, args->slot_tiles) * TILE_M + job.role / WARPS_ACROSS * WARP_M) / 8;
    return job;
}

INLINE slot_digits digits_of_slot(const weight_gradient_patch_args *args, int slot)
{
    slot_digits digits;
    digits.octet = modulo(slot, args->pack_octets);
    slot = quotient(slot, args->pack_octets);
    UNROLL
    for (int axis = 2; axis >= 0; axis--) {
        digits.along[axis] = axis > 0 ? modulo(slot, args->axes[axis].slots) : slot;
        slot = quotient(slot, args->axes[axis].slots);
    }
    return digits;
}

INLINE tile_corner corner_of_tile(const weight_gradient_patch_args *args, int tile)
{
    tile_corner corner;
    UNROLL
    for (int axis = 2; axis >= 0; axis--) {
        corner.first[axis] = modulo(tile, args->axes[axis].tiles) * args->axes[axis].tile.value;
        tile = quotient(tile, args->axes[axis].tiles);
    }
    corner.image = tile;
    return corner;
}

/* ---- Multiplying ---- */

/* From a pixel's place in the patch to the slots that this lane points to. Each lane works out one slot. */
INLINE void find_slots(u32 distances[SLOT_PAIRS], const weight_gradient_patch_args *args, const warp_job *job)
{
    const slot_digits digits = digits_of_slot(args, smaller(job->slot + lane_index(), args->slots - 1));
    u32 distance = (u32)(2 * (job->channel - job->tile_channel) + CELL_BYTES * digits.octet);
    UNROLL
    for (int axis = 0; axis < 3; axis++)
        distance += (u32)digits.along[axis] * args->axes[axis].slot_pitch;
    UNROLL
    for (int pair = 0; pair < SLOT_PAIRS; pair++)
        distances[pair] = (u32)warp_broadcast((int)distance, 2 * pair + lane_index() / 8 % 2);
}

/* A pixel that does not exist reads the zeros, in x too: an infinity there would outlive a zero in dy. */
enum { NO_PLACE = -(1 << 30) };

INLINE u32 or_zeros(u32 place)
{
    return (u32)larger((int)place, (int)shared_base());
}

INLINE u32 place_of_pixel(const weight_gradient_patch_args *args, const int lengths[3], u32 stage, int pixel)
{
    u32 place = stage + args->first_cell;
    bool exists = true;
    UNROLL
    for (int axis = 2; axis >= 0; axis--) {
        const int index = axis > 0 ? modulo(pixel, args->axes[axis].tile) : pixel;
        pixel = quotient(pixel, args->axes[axis].tile);
        place += (u32)index * args->axes[axis].pixel_pitch;
        exists &= index < lengths[axis];
    }
    return exists ? place : (u32)NO_PLACE;
}

INLINE void multiply_16_pixels(float *sums, const u32 a[4], const u32 b[2])
{
#if __CUDA_ARCH__ >= 800
    mma_32_bytes(sums, a, b);
#else
    mma_16_bytes(sums, a, b);
    mma_16_bytes(sums, a + 2, b + 1);
#endif
}

/* Each lane gives the places of one pixel. */
INLINE void multiply_step(warp_sums sums, const u32 distances[SLOT_PAIRS], u32 in_x, u32 in_dy)
{
    u32 b[OCTETS][4];
    UNROLL
    for (int octet = 0; octet < OCTETS; octet++)
        load_transposed_matrices_x4(b[octet], in_dy + CELL_BYTES * (u32)octet);
    UNROLL
    for (int half = 0; half < 2; half++) {
        const u32 place =
            (u32)warp_broadcast((int)in_x, 16 * half + lane_index() / 16 * 8 + lane_index() % 8);
        UNROLL
        for (int pair = 0; pair < SLOT_PAIRS; pair++) {
            u32 a[4];
            load_transposed_matrices_x4(a, or_zeros(place + distances[pair]));
            UNROLL
            for (int octet = 0; octet < OCTETS; octet++)
                multiply_16_pixels(sums[pair][octet], a, &b[octet][2 * half]);
        }
    }
}

INLINE void multiply_tile(warp_sums sums, const weight_gradient_patch_args *args, const warp_job *job,
                          const u32 distances[SLOT_PAIRS], const int lengths[3], u32 stage)
{
    const int end = ((lengths[0] - 1) * args->axes[1].tile.value + lengths[1]) * args->axes[2].tile.value;
    const u32 dy = stage + args->dy.start + 2 * (u32)(job->filter - job->tile_filter);
    int first = job->worker * PATCH_STEP_PIXELS;
    u32 next = place_of_pixel(args, lengths, stage, first + lane_index());
    NO_UNROLL
    while (first < end) {
        const u32 in_x = next, in_dy = dy + (u32)(first + lane_index()) * args->dy.pitch;
        first += WORKERS * PATCH_STEP_PIXELS;
        next = place_of_pixel(args, lengths, stage, first + lane_index());
        multiply_step(sums, distances, in_x, in_x == (u32)NO_PLACE ? shared_base() : in_dy);
    }
}

/* ---- Turns ---- */

INLINE u32 stage_of_turn(const weight_gradient_patch_args *args, int turn)
{
    return shared_base() + PATCH_STAGES_START(CELL_CHANNELS) + (u32)turn % STAGES * args->stage_bytes;
}

INLINE u32 place_of_order(int turn)
{
    return shared_base() + PATCH_ZERO_BYTES + (u32)turn % 32 * (u32)sizeof(turn_order);
}

/* An order takes more instructions than a turn's loads, so one warp writes 32 at a time. */
INLINE void write_orders(const weight_gradient_patch_args *args, const warp_job *job, int first_tile)
{
    const int tile = first_tile + lane_index() * args->splits;
    const tile_corner loaded = corner_of_tile(args, smaller(tile, args->tiles - 1));
    const tile_corner multiplied = corner_of_tile(args, larger(tile - (STAGES - 1) * args->splits, 0));
    turn_order order = {0};
    order.of.x_offset = place_box(order.of.x_ranges, x_shape(), &args->x, loaded, job->tile_channel);
    order.of.dy_offset = place_box(&order.of.dy_range, dy_shape(), &args->dy, loaded, job->tile_filter);
    UNROLL
    for (int axis = 0; axis < 3; axis++)
        order.of.lengths[axis] =
            smaller(args->axes[axis].tile.value, args->axes[axis].out - multiplied.first[axis]);
    UNROLL
    for (u32 byte = 0; byte < sizeof order; byte += 16)
        store_shared(place_of_order(lane_index()) + byte, &order.words[byte / 4], 16);
}

INLINE turn_order take_order(const weight_gradient_patch_args *args, const warp_job *job, int turn, int tile)
{
    if (turn % 32 == 0) {
        if (thread_index() < 32)
            write_orders(args, job, tile);
        sync_block();
    }
    turn_order order;
    UNROLL
    for (u32 byte = 0; byte < sizeof order; byte += 16)
        load_shared_x4(&order.words[byte / 4], place_of_order(turn) + byte);
    return order;
}

INLINE void multiply_tiles(warp_sums sums, const weight_gradient_patch_args *args, const warp_job *job)
{
    const bool copies = !is_held(x_shape()) || !is_held(dy_shape());
    const int lag = (STAGES - 1) * args->splits;
    u32 distances[SLOT_PAIRS];
    brick x_bricks[X_PASSES], dy_bricks[DY_PASSES];
    find_slots(distances, args, job);
    find_bricks(x_bricks, x_shape(), &args->x, job->tile_channel);
    find_bricks(dy_bricks, dy_shape(), &args->dy, job->tile_filter);
    NO_UNROLL
    for (int turn = 0, tile = job->split; tile - lag < args->tiles; turn++, tile += args->splits) {
        if (copies)
            async_copy_wait(STAGES - 2);
        sync_block();
        const turn_order order = take_order(args, job, turn, tile);
        const u32 stage = stage_of_turn(args, turn);
        held_brick x_held[X_PASSES], dy_held[DY_PASSES];
        if (turn == 0) {
            wait_for_earlier_kernels();
            let_later_kernels_start();
        }
        if (tile < args->tiles) {
            start_box(x_shape(), &args->x, x_bricks, order.of.x_offset, order.of.x_ranges, stage, x_held);
            start_box(dy_shape(), &args->dy, dy_bricks, order.of.dy_offset, &order.of.dy_range, stage,
                      dy_held);
        }
        if (copies)
            async_copy_commit();
        if (tile >= lag)
            multiply_tile(sums, args, job, distances, order.of.lengths, stage_of_turn(args, turn + 1));
        if (tile < args->tiles) {
            deposit_box(x_shape(), &args->x, x_bricks, stage, x_held);
            deposit_box(dy_shape(), &args->dy, dy_bricks, stage, dy_held);
        }
    }
    if (copies)
        async_copy_wait(0);
}

/* ---- Storing ---- */

/* Leaves the totals with worker 0. In each round the later workers hand their sums to the earlier ones. */
INLINE void add_workers(warp_sums sums, const warp_job *job)
{
    NO_UNROLL
    for (int left = WORKERS; left > 1; left = (left + 1) / 2) {
        const int kept = (left + 1) / 2;
        const bool gives = job->worker >= kept && job->worker < left, takes = job->worker < left - kept;
        const int warp = (gives ? job->worker - kept : job->worker) * ROLES + job->role;
        const u32 first = shared_base() + (u32)(warp * WARP_M * WARP_N * 4 + 16 * lane_index());
        UNROLL
        for (int phase = 0; phase < 2; phase++) {
            sync_block();
            if (!(phase == 0 ? gives : takes))
                continue;
            UNROLL
            for (int quad = 0; quad < SLOT_PAIRS * OCTETS; quad++) {
                float *own = sums[quad / OCTETS][quad % OCTETS];
                u32 words[4] = {bits_of_f32(own[0]), bits_of_f32(own[1]), bits_of_f32(own[2]),
                                bits_of_f32(own[3])};
                if (phase == 0)
                    store_shared(first + 512 * (u32)quad, words, 16);
                else
                    load_shared(words, first + 512 * (u32)quad, 16);
                UNROLL
                for (int index = 0; index < 4 * phase; index++)
                    own[index] += f32_from_bits(words[index]);
            }
        }
    }
}

/* The partial sums have a row for each tap and channel of a group, and in it all filters, rounded up to
 * pairs.
 */
INLINE void store_sums(warp_sums sums, const weight_gradient_patch_args *args, const warp_job *job)
{
    const int taps = args->axes[0].filter * args->axes[1].filter * args->axes[2].filter;
    const int element = lane_index() / 4, row_bytes = 4 * ((args->dy.channels + 1) & ~1);
    char *split = args->partial_sums + (s64)job->split * taps * args->group_channels * row_bytes;
    const slot_digits own = digits_of_slot(args, job->slot + lane_index());
    const int own_column = own.along[2] * (8 / CELL_CHANNELS);
    const int own_tap =
        (own.along[0] * args->axes[1].filter + own.along[1]) * args->axes[2].filter + own_column;
    const int own_columns = job->slot + lane_index() < args->slots ? args->axes[2].filter - own_column : 0;
    UNROLL
    for (int slot = 0; slot < 2 * SLOT_PAIRS; slot++) {
        const int tap = warp_broadcast(own_tap, slot) + element / CELL_CHANNELS;
        const int octet = warp_broadcast(own.octet, slot);
        const bool exists = element / CELL_CHANNELS < warp_broadcast(own_columns, slot);
        const int first_row = (args->mirrored ? taps - 1 - tap : tap) * args->group_channels;
        UNROLL
        for (int index = 0; index < 2 * OCTETS; index += 1 + PAIRED) {
            const int filter = job->filter + index / 2 * 8 + lane_index() % 4 * 2 + index % 2;
            const int channel = job->channel + 8 * octet + element % CELL_CHANNELS -
                                quotient(filter, args->group_filters) * args->group_channels;
            const float *pair = &sums[slot / 2][index / 2][slot % 2 * 2];
            const u32 words[2] = {bits_of_f32(pair[index % 2]), bits_of_f32(pair[1])};
            store_strided_if(exists && filter < args->dy.channels && (u32)channel < (u32)args->group_channels,
                             words, split + 4 * (s64)filter, first_row + channel, row_bytes, 4 + 4 * PAIRED);
        }
    }
}

KERNEL(weight_gradient_patch, weight_gradient_patch_args, THREADS, BLOCKS)
{
    const u32 zero = 0;
    if (thread_index() < PATCH_ZERO_BYTES / 4)
        store_shared(shared_base() + 4 * (u32)thread_index(), &zero, 4);
    const warp_job job = find_job(&args);
    warp_sums sums = {{{0}}};
    multiply_tiles(sums, &args, &job);
    add_workers(sums, &job);
    if (job.worker == 0)
        store_sums(sums, &args, &job);
}
