/* The wgmma tier's main loop: a team multiplies its way through one tile's stages.
 *
 * The instruction is asynchronous. Each step is issued before the one ahead of it is waited for, which keeps
 * the Tensor Cores busy, so a stage is released one step late. The loops return with the last step running.
 *
 * Include the loaders first: they give steps_per_load(), find_x_row() and x_row_address(). */
#pragma once

#include "parts/ring.cuh"
#include "parts/schedule.cuh"

/* x passes through registers if it has to be widened, or if its rows are not evenly spaced. */
#define X_IN_REGISTERS (IN_TYPE == TYPE_S4 || LOADER == LOADER_ROWS)

enum {
    INSTRUCTION_BYTES = 32, /* of a filter row */
    INSTRUCTIONS = W_ROW_BYTES / INSTRUCTION_BYTES,
};

typedef struct {
    ring x, w;
    ring x_in_use, w_in_use; /* the stages of the step that is still running */
} operand_rings;

/* A tile of swizzled rows in shared memory. Adding n moves the descriptor on by 16 * n bytes. */
INLINE u64 describe_tile(u32 address, u64 row_bytes)
{
    const u64 swizzle_mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3, eight_rows = 8 * row_bytes;
    return (address & 0x3FFFF) >> 4 | 1ULL << 16 | eight_rows >> 4 << 32 | swizzle_mode << 62;
}

INLINE void release_step(const pipeline_args *pipeline, const operand_rings *rings)
{
    if (!X_IN_REGISTERS)
        ring_release(&rings->x_in_use);
    if (!pipeline->filter_is_resident)
        ring_release(&rings->w_in_use);
}

#if !X_IN_REGISTERS

INLINE void multiply_tile(warp_sums sums, const conv_wgmma_args *args, operand_rings *rings, tile_origin tile,
                          int team_warp)
{
    (void)tile;
    const u32 group_offset = (u32)first_row_of(team_warp & ~3, 0) * X_ROW_BYTES;
    NO_UNROLL
    for (int step = 0; step < load_count(&args->schedule); step++) {
        const u64 x = describe_tile(ring_data(&rings->x) + group_offset, X_ROW_BYTES);
        const u64 w = describe_tile(ring_data(&rings->w), W_ROW_BYTES);
        ring_wait(&rings->w);
        ring_wait(&rings->x);
        wgmma_fence();
        UNROLL
        for (u32 byte = 0; byte < W_ROW_BYTES; byte += INSTRUCTION_BYTES) {
            UNROLL
            for (u32 slab = 0; slab < SLABS; slab++)
                wgmma_from_shared(sums[slab], x + (slab * SLAB_ROWS * X_ROW_BYTES + byte) / 16, w + byte / 16,
                                  step > 0 || byte > 0);
        }
        wgmma_commit();
        wgmma_wait(1);
        if (step > 0)
            release_step(&args->pipeline, rings);
        rings->x_in_use = rings->x;
        rings->w_in_use = rings->w;
        ring_advance(&rings->x);
        ring_advance(&rings->w);
    }
}

#else

/* A step goes in two halves, so that one half's fragments load while the other's are in use. */
enum { HALVES = INSTRUCTIONS > 1 ? 2 : 1, HALF_INSTRUCTIONS = INSTRUCTIONS / HALVES };

typedef u32 half_fragments[HALF_INSTRUCTIONS][SLABS][4];

/* `row` is where this lane's row starts; swizzling turns the move along it into an exclusive or. */
INLINE void load_fragment(u32 fragment[4], u32 row, int instruction)
{
    const u32 address = row ^ (u32)instruction * (X_ROW_BYTES / INSTRUCTIONS);
    if (IN_TYPE != TYPE_S4) {
        load_matrices_x4(fragment, address);
        return;
    }
    /* A nibble at the top of a byte is an s8 of 16 times its value. The even channels come first and the odd
     * ones second, which is the order that widen_filter.cu gives the filter. */
    u32 nibbles[2];
    load_matrices_x2(nibbles, address);
    UNROLL
    for (int rows = 0; rows < 2; rows++) {
        fragment[rows] = nibbles[rows] << 4 & 0xF0F0F0F0;
        fragment[rows + 2] = nibbles[rows] & 0xF0F0F0F0;
    }
}

INLINE void multiply_half(warp_sums sums, const u32 rows[SLABS], const ring *w, int half, bool add)
{
    half_fragments fragments;
    UNROLL
    for (int index = 0; index < HALF_INSTRUCTIONS * SLABS; index++)
        load_fragment(fragments[index / SLABS][index % SLABS], rows[index % SLABS],
                      half * HALF_INSTRUCTIONS + index / SLABS);
    const u64 filter =
        describe_tile(ring_data(w), W_ROW_BYTES) + (u32)half * HALF_INSTRUCTIONS * INSTRUCTION_BYTES / 16;
    if (half == 0)
        ring_wait(w);
    wgmma_fence();
    UNROLL
    for (u32 index = 0; index < HALF_INSTRUCTIONS; index++) {
        UNROLL
        for (int slab = 0; slab < SLABS; slab++)
            wgmma_from_registers(sums[slab], fragments[index][slab], filter + index * INSTRUCTION_BYTES / 16,
                                 add || index > 0);
    }
    wgmma_commit();
    wgmma_wait(HALVES - 1);
}

INLINE void multiply_tile(warp_sums sums, const conv_wgmma_args *args, operand_rings *rings, tile_origin tile,
                          int team_warp)
{
    /* Lanes 0 to 15 name the warp's rows; the others name the second 16 bytes of the same rows. */
    const u32 lane_byte = IN_TYPE == TYPE_S4 ? 0 : (u32)lane_index() & 16;
    x_place places[SLABS];
    UNROLL
    for (int slab = 0; slab < SLABS; slab++)
        places[slab] = find_x_row(&args->conv, tile, first_row_of(team_warp, slab) + (lane_index() & 15));

    bool started = false;
    NO_UNROLL
    for (int load = load_count(&args->schedule); load > 0; load--) {
        ring_wait(&rings->x);
        NO_UNROLL
        for (int step = 0; step < steps_per_load(&args->conv); step++) {
            u32 rows[SLABS];
            UNROLL
            for (int slab = 0; slab < SLABS; slab++)
                rows[slab] = x_row_address(args, ring_data(&rings->x), places[slab], step, lane_byte);
            multiply_half(sums, rows, &rings->w, 0, started);
            if (started)
                release_step(&args->pipeline, rings);
            if (HALVES == 2)
                multiply_half(sums, rows, &rings->w, 1, true);
            started = true;
            rings->w_in_use = rings->w;
            ring_advance(&rings->w);
        }
        ring_release(&rings->x);
        ring_advance(&rings->x);
    }
}

#endif

/* Waits for the last step, after which the sums may be read. */
INLINE void finish_tile(warp_sums sums, const pipeline_args *pipeline, const operand_rings *rings)
{
    wgmma_wait(0);
    UNROLL
    for (int slab = 0; slab < SLABS; slab++)
        wgmma_hold(sums[slab]);
    release_step(pipeline, rings);
}
