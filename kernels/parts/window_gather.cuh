/* LOADER_GATHER: threads copy windows that do not overlap straight from x into the ring, where the copy
 * engine would need a repacked x. A row of the matrix is a window, and its terms are the window's elements in
 * the order of memory.
 *
 * GATHER_WARPS warps share each stage, in bands of eight rows, and each arrives at its barrier. A warp starts
 * the next stage's copies before it waits for this one's, so that some are always in flight.
 *
 * Constants: GATHER_BYTES, of one copy.
 * Assumes:   rows of 128 bytes; and at least GATHER_STAGES stages if the ring is refilled. */
#pragma once

#include "arch/async_copy.cuh"
#include "parts/conv_loaders.cuh"

enum {
    ROW_LANES = GATHER_ROW_BYTES / GATHER_BYTES, /* each makes one copy */
    BAND_ROWS = 8,
    BAND_TURNS = BAND_ROWS * ROW_LANES / 32,
    TILE_BANDS = TILE_M / BAND_ROWS,
    WARP_BANDS = (TILE_BANDS + GATHER_WARPS - 1) / GATHER_WARPS,
    LANE_CORNERS = (WARP_BANDS + 3) / 4, /* a warp's lanes hold those of four bands */
};

/* A lane's first row in a band. Those of one turn lie so that, once swizzled, they take different banks. */
INLINE int row_in_band(int lane)
{
    return lane / ROW_LANES % 2 * 4 + lane / ROW_LANES / 2 * 2;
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

INLINE void gather_stage(const gather_args *x, u32 stage, const int *corners, int gatherer, int step)
{
    const int lane = lane_index(), column = lane % ROW_LANES, copy = step * ROW_LANES + column;
    const char *terms = strided_address(x->x, place_in_window(x, smaller(copy, x->copies - 1)), GATHER_BYTES);
    const int first_row = gatherer * BAND_ROWS + row_in_band(lane);
    const u32 to =
        swizzled(stage + (u32)(first_row * GATHER_ROW_BYTES + column * GATHER_BYTES), GATHER_ROW_BYTES);
    UNROLL
    for (int band = 0; band < WARP_BANDS; band++) {
        if (band == WARP_BANDS - 1 && band * GATHER_WARPS + gatherer >= TILE_BANDS)
            break;
        UNROLL
        for (int turn = 0; turn < BAND_TURNS; turn++) {
            const int corner =
                warp_broadcast(corners[band / 4], band % 4 * BAND_ROWS + row_in_band(lane) + turn);
            /* The swizzle is an exclusive or, so the constant part of an address has its own. */
            async_copy((to ^ swizzled((u32)turn * GATHER_ROW_BYTES, GATHER_ROW_BYTES)) +
                           (u32)band * GATHER_WARPS * BAND_ROWS * GATHER_ROW_BYTES,
                       strided_address(terms, corner, GATHER_BYTES), GATHER_BYTES, copy < x->copies);
        }
    }
    async_copy_commit();
}

/* `pending` is a constant: the stages that the warp has started since. */
INLINE void hand_over(u32 full_barrier, int pending)
{
    async_copy_wait(pending);
    async_fence();
    sync_warp();
    if (lane_index() == 0)
        barrier_arrive(full_barrier);
}

/* By all the lanes of each gathering warp. */
INLINE void gather_inputs(const kernel_args *args, int gatherer)
{
    const int first_step = first_load(&args->schedule), end = first_step + load_count(&args->schedule);
    const int lane_row =
        (lane_index() / BAND_ROWS * GATHER_WARPS + gatherer) * BAND_ROWS + lane_index() % BAND_ROWS;
    ring x = ring_start(&args->pipeline.x, false);
    u32 started = 0; /* the barrier of the stage in flight */
    wait_for_earlier_kernels();

    for (int job = first_job(&args->schedule); job < args->schedule.jobs.value;
         job += args->schedule.clusters) {
        const int row = tile_of(&args->schedule, job).row + lane_row;
        int corners[LANE_CORNERS];
        UNROLL
        for (int index = 0; index < LANE_CORNERS; index++)
            corners[index] = window_corner(args, row + index * 32 * GATHER_WARPS);
        NO_UNROLL
        for (int step = first_step; step < end; step++, ring_advance(&x)) {
            ring_wait_for_room(&x);
            gather_stage(&args->gather, x.data, corners, gatherer, step);
            if (started)
                hand_over(started, 1);
            started = x.full_barrier;
        }
    }
    hand_over(started, 0);
}
