/* The two loading threads of a weight gradient. Its terms are output pixels, its rows are filters, and a
 * column is a tap and a channel of x.
 *
 * A step has several loads, and a thread that worked out each afresh would take longer over it than the
 * Tensor Cores do. So all that does not depend on the pixel is found once for a tile. */
#pragma once

#include "parts/conv_loaders.cuh"

enum {
    ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8,
    STRIP_ROWS = X_SWIZZLE_BYTES / ELEMENT_BYTES,
    COLUMN_BLOCKS = TILE_N / W_BLOCK_COLUMNS,
};

/* Blocks that share an operand each load half of a step's pixels. */
INLINE int own_first_pixel(bool is_shared)
{
    return is_shared ? cluster_rank() * (TILE_K / 2) : 0;
}

/* dy, in the place of the product's x. */
INLINE void load_gradients(const kernel_args *args)
{
    const int part = own_first_pixel(SHARE == SHARE_X);
    ring dy = ring_start(&args->pipeline.x, SHARE == SHARE_X);
    bool waited = false;

    for (int job = first_job(&args->schedule); job < args->schedule.jobs.value;
         job += args->schedule.clusters) {
        const int filter = tile_of(&args->schedule, job).row;
        int pixel = first_load(&args->schedule) * TILE_K + part;
        NO_UNROLL
        for (int left = load_count(&args->schedule); left > 0; left--, pixel += TILE_K) {
            ring_claim(&dy);
            wait_before_first_load(&waited);
            UNROLL
            for (int strip = 0; strip < TILE_M / STRIP_ROWS; strip++)
                tma_load_3d(dy.data + (u32)(strip * TILE_K + part) * X_SWIZZLE_BYTES, &args->x,
                            dy.full_barrier, filter + strip * STRIP_ROWS, pixel, 0,
                            SHARE == SHARE_X ? BOTH_BLOCKS : 0);
            ring_advance(&dy);
        }
    }
    ring_finish(&dy);
}

typedef struct {
    int byte; /* of a pixel */
    conv_step tap;
} window_column;

/* Columns beyond the last tap repeat it; they are never stored. */
INLINE window_column find_column(const conv_geometry_args *conv, int column)
{
    const int last_tap = conv->plane_taps * conv->depth.filter.value - 1;
    const int tap = smaller(quotient(column, conv->group_filters), last_tap);
    const window_column found = {ELEMENT_BYTES * modulo(column, conv->group_filters),
                                 step_at(conv, conv->tap_step > 0 ? tap : last_tap - tap)};
    return found;
}

/* The windows of x, in the place of the product's filter. */
INLINE void load_windows(const kernel_args *args)
{
    const conv_geometry_args *conv = &args->windows;
    const int part = own_first_pixel(SHARE == SHARE_W), first = first_job(&args->schedule);
    const int end = args->pipeline.filter_is_resident ? first + 1 : args->schedule.jobs.value;
    ring x = ring_start(&args->pipeline.w, SHARE == SHARE_W);
    bool waited = false;

    for (int job = first; job < end; job += args->schedule.clusters) {
        const int column = tile_of(&args->schedule, job).column;
        window_column columns[COLUMN_BLOCKS];
        UNROLL
        for (int block = 0; block < COLUMN_BLOCKS; block++)
            columns[block] = find_column(conv, column + block * W_BLOCK_COLUMNS);
        int pixel = first_load(&args->schedule) * TILE_K + part;
        NO_UNROLL
        for (int left = load_count(&args->schedule); left > 0; left--, pixel += TILE_K) {
            const conv_position position = position_at(conv, pixel);
            const u32 to = x.data + (u32)part * W_SWIZZLE_BYTES;
            ring_claim(&x);
            wait_before_first_load(&waited);
            UNROLL
            for (int block = 0; block < COLUMN_BLOCKS; block++)
                load_im2col(&args->w, conv, to + (u32)(block * W_BLOCK_COLUMNS) * W_ROW_BYTES, x.full_barrier,
                            position, columns[block].byte, columns[block].tap,
                            SHARE == SHARE_W ? BOTH_BLOCKS : 0);
            ring_advance(&x);
        }
    }
    ring_finish(&x);
}
