/* LOADER_GATHER: threads copy windows that do not overlap straight from x into the ring, where the copy
 * engine would need a repacked x. A row of the matrix is a window, and its terms are the window's elements in
 * the order of memory.
 *
 * GATHER_WARPS warps take the stages in turn, and each fills its stage alone. So a warp can wait for all its
 * copies while the others' stay in flight, and the stage's barrier counts one arrival, as for any loader.
 *
 * Constants: GATHER_BYTES, of one copy.
 * Assumes:   rows of 128 bytes; one team; and at least GATHER_WARPS stages if the ring is refilled. With more
 *            teams or fewer stages a warp could get two laps ahead of a barrier, which a parity cannot tell.
 */
#pragma once

#include "arch/async_copy.cuh"
#include "parts/conv_loaders.cuh"

/* Eight lanes share a row, so a warp copies four rows at a time, and 32 in eight turns. */
enum { ROW_LANES = 8, LANE_COPIES = GATHER_ROW_BYTES / GATHER_BYTES / ROW_LANES };

/* The rows of a turn lie so that, once swizzled, their copies fall into different banks. */
INLINE int row_of_turn(int lane, int turn)
{
    return turn / 2 * 8 + lane / 8 % 2 * 4 + lane / 16 * 2 + turn % 2;
}

/* Rows beyond the matrix repeat its last one. Their sums are never stored. */
INLINE int window_corner(const kernel_args *args, int row)
{
    const gather_args *x = &args->gather;
    const conv_position at = position_at(&args->conv, smaller(row, args->schedule.rows - 1));
    return at.image * x->image + at.deep * x->depth + at.down * x->height + at.across * x->width;
}

INLINE int place_in_window(const gather_args *x, int copy)
{
    int place = 0;
    UNROLL
    for (int axis = 0; axis < GATHER_AXES - 1; axis++) {
        place += modulo(copy, x->lengths[axis]) * x->strides[axis];
        copy = quotient(copy, x->lengths[axis]);
    }
    return place + copy * x->strides[GATHER_AXES - 1];
}

INLINE void gather_stage(const kernel_args *args, u32 stage, int first_row, int step)
{
    const gather_args *x = &args->gather;
    const int lane = lane_index(), column = lane % ROW_LANES;
    const int first_copy = step * LANE_COPIES * ROW_LANES + column;
    const char *terms[LANE_COPIES];
    UNROLL
    for (int copy = 0; copy < LANE_COPIES; copy++) {
        const int place = place_in_window(x, smaller(first_copy + copy * ROW_LANES, x->copies - 1));
        terms[copy] = strided_address(x->x, place, GATHER_BYTES);
    }
    u32 to = swizzled(stage + (u32)(row_of_turn(lane, 0) * GATHER_ROW_BYTES + column * GATHER_BYTES),
                      GATHER_ROW_BYTES);
    NO_UNROLL
    for (int row = first_row; row < first_row + TILE_M; row += 32, to += 32 * GATHER_ROW_BYTES) {
        const int own_corner = window_corner(args, row + row_of_turn(lane, column));
        UNROLL
        for (int turn = 0; turn < ROW_LANES; turn++) {
            const int corner = warp_broadcast(own_corner, lane - column + turn);
            UNROLL
            for (int copy = 0; copy < LANE_COPIES; copy++) {
                /* The swizzle is an exclusive or, so the constant part of an address has its own. */
                const u32 within = (u32)(turn % 2 * GATHER_ROW_BYTES + copy * ROW_LANES * GATHER_BYTES);
                async_copy((to ^ swizzled(within, GATHER_ROW_BYTES)) + (u32)turn / 2 * 8 * GATHER_ROW_BYTES,
                           strided_address(terms[copy], corner, GATHER_BYTES), GATHER_BYTES,
                           first_copy + copy * ROW_LANES < x->copies);
            }
        }
    }
}

/* By all the lanes of the warp that takes the block's stage number `first`. */
INLINE void gather_inputs(const kernel_args *args, int first)
{
    const int first_step = first_load(&args->schedule), end = first_step + load_count(&args->schedule);
    ring x = ring_start(&args->pipeline.x, false);
    int others_before = first;
    wait_for_earlier_kernels();

    for (int job = first_job(&args->schedule); job < args->schedule.jobs.value;
         job += args->schedule.clusters) {
        const int first_row = tile_of(&args->schedule, job).row;
        NO_UNROLL
        for (int step = first_step; step < end; step++, ring_advance(&x)) {
            if (others_before-- > 0)
                continue;
            others_before = GATHER_WARPS - 1;
            ring_wait_for_room(&x);
            gather_stage(args, x.data, first_row, step);
            async_copy_commit();
            async_copy_wait(0);
            async_fence();
            sync_warp();
            if (lane_index() == 0)
                barrier_arrive(x.full_barrier);
        }
    }
}
