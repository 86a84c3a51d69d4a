/* What the multiplying warpgroups of attention's wgmma kernels share: the two kinds of product, their turns
 * at the Tensor Cores, and the way out for their sums.
 *
 * Constants: those of attention_scores.cuh, and
 *   GROUPS, WGMMA_N_SCORES        warpgroups of 64 own rows each, and the streamed rows of a step
 *   WGMMA_N_HEAD, WGMMA_N_VALUE   the head size and the value size, rounded up to 32
 *   BY_KEYS, OWN_OPERANDS         the own rows are keys; they have 1 or 2 operands
 *   CLUSTER_BLOCKS, TURNS         1 or 2; see attention_wgmma_args.h
 *   STAGED_COLUMNS                of a warp's results in shared memory at once, a multiple of 64
 *   MATH_REGISTERS, LOADER_REGISTERS */
#pragma once

#include "parts/attention_loaders.cuh"
#include "parts/attention_softmax.cuh"
#include "parts/wgmma_descriptor.cuh"

enum { INSTRUCTION_TERMS = 16 };

typedef float step_scores[STEP_ROWS / 2];
typedef u32 step_mask[STEP_ROWS / 2];    /* fetched before the products, which hide the wait */
typedef u32 step_factors[STEP_ROWS / 4]; /* rounded scores, as the A operand */

/* The address never carries into the upper word. */
INLINE u64 moved(u64 descriptor, u32 bytes)
{
    return descriptor >> 32 << 32 | ((u32)descriptor + bytes / 16);
}

/* Starts scores = own rows * streamed rows^T. */
INLINE void start_scores(step_scores scores, int operand, const ring *own, const ring *streamed)
{
    const u32 width = block_bytes(operand);
    const u64 a = describe_tile(own->data + own_offset(operand), width, 8 * width),
              b = describe_tile(streamed->data, width, 8 * width);
    wgmma_fence();
    UNROLL
    for (u32 byte = 0; byte < 2 * (u32)size_of(operand); byte += 2 * INSTRUCTION_TERMS) {
        const u32 within = byte % width, block = byte - within;
        wgmma_shape_from_shared(_SCORES, 0, scores, moved(a, block * SLAB_ROWS + within),
                                moved(b, block * STEP_ROWS + within), byte > 0);
    }
    wgmma_commit();
}

/* Starts sums (+)= factors * streamed rows. */
INLINE void start_sums(float *sums, int operand, step_factors factors, const ring *streamed, bool add)
{
    const u64 b = describe_transposed_tile(streamed->data, block_bytes(operand), STEP_ROWS);
    wgmma_fence();
    UNROLL
    for (u32 row = 0; row < STEP_ROWS; row += INSTRUCTION_TERMS) {
        const u64 rows = moved(b, row * block_bytes(operand));
        if (operand == OF_HEAD)
            wgmma_shape_from_registers(_HEAD, 2, sums, &factors[row / 4], rows, add || row > 0);
        else
            wgmma_shape_from_registers(_VALUE, 2, sums, &factors[row / 4], rows, add || row > 0);
    }
    wgmma_commit();
}

INLINE void hold_factors(step_factors factors)
{
    UNROLL
    for (int word = 0; word < STEP_ROWS / 4; word += 4)
        wgmma_hold_fragment(&factors[word]);
}

INLINE void let_go(ring *stage)
{
    ring_release(stage);
    ring_advance(stage);
}

INLINE void let_go_of_own_rows(ring *stage)
{
    ring_release(stage);
    skip_own_stages(stage, GROUPS);
}

/* Left alone, warpgroups may all multiply at once and then all leave the Tensor Cores idle. */
INLINE void take_turn(int warp)
{
    if (TURNS != TURNS_NONE)
        warpgroup_pair_wait(1 + (warp >> 2));
}

INLINE void pass_turn(int warp, int when)
{
    if (TURNS == when)
        warpgroup_pair_arrive(warp >= MATH_WARPS - 4 ? 1 : 2 + (warp >> 2));
}

/* Gives the warpgroup's cursor for own rows. */
INLINE ring start_multiplying(const attention_wgmma_args *args, int warp)
{
    if (GROUPS > 1)
        warpgroup_grow_registers(MATH_REGISTERS);
    if (TURNS != TURNS_NONE && warp >= MATH_WARPS - 4)
        pass_turn(warp, TURNS);
    ring own = ring_start(&args->own_ring, false);
    skip_own_stages(&own, warp >> 2);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    return own;
}

/* No barrier is left half open, and the staged results outlive the copy engine's reads. */
INLINE void finish_multiplying(int warp)
{
    if (warp < 4)
        take_turn(warp);
    if (elect_one())
        tma_store_wait_read(0);
}

/* Writes a warp's columns from `first` to `end` as blocks, as the copy engine takes them. */
INLINE void stage_results(u32 staging, const float *sums, u32 width, u32 first, u32 end)
{
    const u32 row = swizzled(staging + (u32)(lane_index() & 15) * width + (lane_index() & 16), width);
    UNROLL
    for (u32 column = first; column < end; column += 16) {
        const u32 byte = 2 * (column - first), within = byte % width;
        u32 words[4];
        pack_scores(words, &sums[column / 2], 16);
        store_matrices_x4((row ^ within) + (byte - within) * WARP_ROWS, words);
    }
}

/* Stores a warp's rows. The copy engine drops what lies beyond the tensor. */
INLINE void store_results(const attention_wgmma_args *args, int operand, const float *sums,
                          const attention_walk *job, int warp)
{
    const u32 staging = shared_base() + (u32)warp * WARP_ROWS * 2 * STAGED_COLUMNS;
    UNROLL
    for (int first = 0; first < size_of(operand); first += STAGED_COLUMNS) {
        const int end = smaller(first + STAGED_COLUMNS, size_of(operand));
        if (elect_one())
            tma_store_wait_read(0);
        sync_warp();
        stage_results(staging, sums, block_bytes(operand), (u32)first, (u32)end);
        async_fence();
        sync_warp();
        if (elect_one()) {
            UNROLL
            for (int column = first; column < end; column += (int)block_bytes(operand) / 2)
                tma_store_4d(&args->result[operand], staging + (u32)(column - first) * 2 * WARP_ROWS, column,
                             job->row + warp * WARP_ROWS, job->head, job->batch);
            tma_store_commit();
        }
    }
    sync_warp(); /* or the compiler takes the caller's loop for divergent, which costs registers */
}
