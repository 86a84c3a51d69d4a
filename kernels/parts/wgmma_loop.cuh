/* The wgmma tier's main loop: a team multiplies its way through one tile's stages.
 *
 * The instruction is asynchronous. Each step is issued before the one ahead of it is waited for, which keeps
 * the Tensor Cores busy, so a stage is released one step late. multiply_tile() returns with the last step
 * still running.
 *
 * Include the loaders first: they say what the steps are, and how x lies in a stage. */
#pragma once

#include "parts/ring.cuh"
#include "parts/schedule.cuh"
#include "parts/wgmma_descriptor.cuh"

#if TURNS_WINDOWS
#include "parts/turned_windows.cuh"
#endif

enum {
    INSTRUCTION_BYTES = 32, /* of a filter row */
    INSTRUCTIONS = W_ROW_BYTES / INSTRUCTION_BYTES,
    W_INSTRUCTION_BYTES = W_IS_TRANSPOSED ? 16 * W_SWIZZLE_BYTES : INSTRUCTION_BYTES,
};

typedef struct {
    ring x, w;
    conv_step step;
} operand_cursor;

/* The stages that the running step reads. One of x may serve further steps. */
typedef struct {
    ring x, w;
    bool x_is_spent;
} stages_in_use;

INLINE u64 describe_filter(const ring *w)
{
    if (!W_IS_TRANSPOSED)
        return describe_tile(w->data, W_ROW_BYTES, 8 * W_ROW_BYTES);
    return describe_transposed_tile(w->data, W_SWIZZLE_BYTES, TILE_K);
}

INLINE void move_on(operand_cursor *next, stages_in_use *used, const kernel_args *args)
{
    used->x = next->x;
    used->w = next->w;
    used->x_is_spent = advance_step(&next->step, args);
    if (used->x_is_spent)
        ring_advance(&next->x);
    ring_advance(&next->w);
}

INLINE void release(const stages_in_use *used, const kernel_args *args)
{
    if (used->x_is_spent)
        ring_release(&used->x);
    if (!args->pipeline.filter_is_resident)
        ring_release(&used->w);
}

#if IN_TYPE == TYPE_S4 || TURNS_WINDOWS

/* x passes through registers. A step goes in two halves, so that one is prepared while the Tensor Cores read
 * the other. */
enum { HALVES = INSTRUCTIONS > 1 ? 2 : 1, HALF_INSTRUCTIONS = INSTRUCTIONS / HALVES };

typedef u32 half_fragments[HALF_INSTRUCTIONS][SLABS][4];

INLINE void multiply_half(warp_sums sums, half_fragments fragments, u64 w, bool add)
{
    wgmma_fence();
    UNROLL
    for (u32 instruction = 0; instruction < HALF_INSTRUCTIONS; instruction++) {
        UNROLL
        for (int slab = 0; slab < SLABS; slab++)
            wgmma_from_registers(sums[slab], fragments[instruction][slab],
                                 w + instruction * INSTRUCTION_BYTES / 16, add || instruction > 0);
    }
    wgmma_commit();
    wgmma_wait(HALVES - 1);
}

#else

INLINE u64 describe_inputs(const kernel_args *args, const operand_cursor *next, int team_warp)
{
    const u32 group_offset = (u32)(team_warp >> 2) * SLABS * x_slab_bytes(args);
    return describe_tile(next->x.data + group_offset + x_step_offset(args, next->step), X_SWIZZLE_BYTES,
                         x_eight_rows_bytes(args));
}

/* Issues one step for `slabs` slabs. */
INLINE void multiply_step(wgmma_sum (*sums)[TILE_N / 2], u32 slabs, const kernel_args *args, u64 x, u64 w,
                          bool add)
{
    wgmma_fence();
    UNROLL
    for (u32 instruction = 0; instruction < INSTRUCTIONS; instruction++) {
        UNROLL
        for (u32 slab = 0; slab < slabs; slab++)
            wgmma_from_shared(sums[slab],
                              x + slab * (x_slab_bytes(args) / 16) + instruction * X_INSTRUCTION_BYTES / 16,
                              w + instruction * W_INSTRUCTION_BYTES / 16, add || instruction > 0);
    }
    wgmma_commit();
}

#endif

#if PROMOTES

/* A warpgroup cannot multiply while it adds, so this needs a second one to keep the Tensor Cores busy. */
INLINE void multiply_tile(warp_sums sums, const kernel_args *args, operand_cursor *next, stages_in_use *used,
                          int team_warp)
{
    UNROLL
    for (int index = 0; index < SLABS * TILE_N / 2; index++)
        sums[index / (TILE_N / 2)][index % (TILE_N / 2)] = 0;
    NO_UNROLL
    for (int left = step_count(args); left > 0; left--) {
        const u64 x = describe_inputs(args, next, team_warp), w = describe_filter(&next->w);
        ring_wait(&next->w);
        ring_wait(&next->x);
        UNROLL
        for (u32 slab = 0; slab < SLABS; slab++) {
            wgmma_sum partial[1][TILE_N / 2];
            multiply_step(partial, 1, args, x + slab * (x_slab_bytes(args) / 16), w, false);
            if (slab == 0)
                move_on(next, used, args);
            wgmma_wait(0);
            wgmma_hold(partial[0]);
            if (slab == SLABS - 1 && left > 1)
                release(used, args);
            UNROLL
            for (int index = 0; index < TILE_N / 2; index++)
                sums[slab][index] += partial[0][index];
        }
    }
}

#elif TURNS_WINDOWS

INLINE void fetch_half(half_fragments fragments, const ring *x, int team_warp, u32 half)
{
    UNROLL
    for (u32 index = 0; index < HALF_INSTRUCTIONS * SLABS; index++)
        fetch_gradients(fragments[index / SLABS][index % SLABS], x->data,
                        (u32)first_row_of(team_warp, (int)(index % SLABS)),
                        half * HALF_INSTRUCTIONS + index / SLABS);
}

INLINE void multiply_tile(warp_sums sums, const kernel_args *args, operand_cursor *next, stages_in_use *used,
                          int team_warp)
{
    half_fragments fragments[2];
    int step = 0;
    NO_UNROLL
    do {
        const u64 w = describe_filter(&next->w);
        ring_wait(&next->x);
        fetch_half(fragments[0], &next->x, team_warp, 0);
        multiply_half(sums, fragments[0], w, step > 0);
        fetch_half(fragments[1], &next->x, team_warp, 1);
        if (step > 0)
            release(used, args);
        move_on(next, used, args);
        multiply_half(sums, fragments[1], w + HALF_INSTRUCTIONS * INSTRUCTION_BYTES / 16, true);
    } while (++step < step_count(args));
}

#elif IN_TYPE != TYPE_S4

INLINE void multiply_tile(warp_sums sums, const kernel_args *args, operand_cursor *next, stages_in_use *used,
                          int team_warp)
{
    int step = 0;
    NO_UNROLL
    do {
        const u64 x = describe_inputs(args, next, team_warp), w = describe_filter(&next->w);
        ring_wait(&next->w);
        ring_wait(&next->x);
        multiply_step(sums, SLABS, args, x, w, step > 0);
        const stages_in_use previous = *used;
        move_on(next, used, args);
        wgmma_wait(1);
        if (step > 0)
            release(&previous, args);
    } while (++step < step_count(args));
}

#else

/* s4 is widened in the registers. The next step's nibbles are fetched before the second half starts. */
typedef u32 step_nibbles[SLABS][2 * INSTRUCTIONS];

INLINE void fetch_nibbles(step_nibbles nibbles, const kernel_args *args, const operand_cursor *next,
                          u32 lane_offset)
{
    const u32 first = next->x.data + x_step_offset(args, next->step) + lane_offset;
    ring_wait(&next->x);
    UNROLL
    for (u32 slab = 0; slab < SLABS; slab++) {
        const u32 row = swizzled(first + slab * x_slab_bytes(args), X_ROW_BYTES);
        if (INSTRUCTIONS == 1)
            load_matrices_x2(nibbles[slab], row);
        UNROLL
        for (u32 pair = 0; pair < INSTRUCTIONS / 2; pair++)
            load_matrices_x4(&nibbles[slab][4 * pair], row ^ 32 * pair);
    }
}

/* A nibble at the top of a byte is an s8 of 16 times its value. The even channels come first and the odd
 * ones second, which is the order that repack.cu gives the filter. */
INLINE void widen_half(half_fragments fragments, step_nibbles nibbles, int half)
{
    UNROLL
    for (int index = 0; index < HALF_INSTRUCTIONS * SLABS; index++) {
        const int instruction = index / SLABS, slab = index % SLABS;
        const u32 *words = &nibbles[slab][2 * (half * HALF_INSTRUCTIONS + instruction)];
        u32 *fragment = fragments[instruction][slab];
        fragment[0] = words[0] << 4 & 0xF0F0F0F0;
        fragment[1] = words[1] << 4 & 0xF0F0F0F0;
        fragment[2] = words[0] & 0xF0F0F0F0;
        fragment[3] = words[1] & 0xF0F0F0F0;
        wgmma_hold_fragment(fragment);
    }
}

INLINE void multiply_tile(warp_sums sums, const kernel_args *args, operand_cursor *next, stages_in_use *used,
                          int team_warp)
{
    /* Lanes 0 to 15 name the warp's rows; the others name the next 16 bytes of the same rows. */
    const u32 row = (u32)((team_warp & 3) * 16 + (lane_index() & 15)),
              byte = INSTRUCTIONS > 1 ? (u32)lane_index() & 16 : 0;
    const u32 lane_offset = (u32)(team_warp >> 2) * SLABS * x_slab_bytes(args) +
                            row / 8 * x_eight_rows_bytes(args) + row % 8 * X_ROW_BYTES + byte;
    step_nibbles nibbles;
    half_fragments fragments[2];
    int step = 0;
    fetch_nibbles(nibbles, args, next, lane_offset);
    NO_UNROLL
    do {
        const u64 w = describe_filter(&next->w);
        widen_half(fragments[0], nibbles, 0);
        ring_wait(&next->w);
        multiply_half(sums, fragments[0], w, step > 0);
        if (HALVES == 2)
            widen_half(fragments[1], nibbles, 1);
        if (step > 0)
            release(used, args);
        move_on(next, used, args);
        if (step + 1 < step_count(args))
            fetch_nibbles(nibbles, args, next, lane_offset);
        if (HALVES == 2)
            multiply_half(sums, fragments[1], w + HALF_INSTRUCTIONS * INSTRUCTION_BYTES / 16, true);
    } while (++step < step_count(args));
}

#endif

/* Waits for the last step, after which the sums may be read. */
INLINE void finish_tile(warp_sums sums, const kernel_args *args, const stages_in_use *used)
{
    wgmma_wait(0);
    UNROLL
    for (int slab = 0; slab < SLABS; slab++)
        wgmma_hold(sums[slab]);
    release(used, args);
#if IN_TYPE == TYPE_S4 && !SIXTEENFOLD_SUMS
    UNROLL
    for (int index = 0; index < SLABS * TILE_N / 2; index++)
        sums[index / (TILE_N / 2)][index % (TILE_N / 2)] >>= 4; /* x was widened to 16 times its value */
#endif
}
