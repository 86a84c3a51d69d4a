/* What makes a matrix product a convolution: which pixels a tile's rows stand for, and which pieces of x and
 * of the filter each step multiplies.
 *
 * The steps of a sum go through blocks of TILE_K channels, and within those through the filter's taps. The
 * copy engine reads zeros for padding, for pixels beyond the batch and for channels beyond the tensors, so
 * no edge needs code of its own. */
#pragma once

#include "arch/tma.cuh"
#include "conv_wgmma.h"
#include "parts/quads.cuh"
#include "parts/ring.cuh"
#include "parts/schedule.cuh"

typedef conv_wgmma_args kernel_args;

enum { BOTH_BLOCKS = 3 };

/* ---- Rows ---- */

typedef struct {
    int image, down, across;
} conv_position;

/* The pixel that a row of the matrix stands for; with LOADER_PATCH, the corner of that row's square. */
INLINE conv_position pixel_of(const conv_geometry_args *conv, int row)
{
    const int side = LOADER == LOADER_PATCH ? PATCH_SIDE : 1, position = (int)((u32)row / (side * side));
    const int line = quotient(position, conv->width.positions);
    conv_position pixel;
    pixel.image = quotient(line, conv->height.positions);
    pixel.down = modulo(line, conv->height.positions) * side;
    pixel.across = modulo(position, conv->width.positions) * side;
    return pixel;
}

/* Where a warp's 16 rows go: to a run of pixels, or to two lines of a square. */
INLINE output_rows place_rows(const kernel_args *args, int first_row)
{
    const conv_geometry_args *conv = &args->conv;
    const conv_position corner = pixel_of(conv, first_row);
    const int line = corner.down + (first_row & (SLAB_ROWS - 1)) / PATCH_SIDE;
    output_rows rows;
    rows.of_box[0] = LOADER == LOADER_PATCH ? corner.across : first_row;
    rows.of_box[1] = LOADER == LOADER_PATCH ? line : 0;
    rows.of_box[2] = LOADER == LOADER_PATCH ? corner.image : 0;
    UNROLL
    for (int half = 0; half < 2; half++) {
        const conv_position in_square = {corner.image, line + half, corner.across + quad_row()};
        const conv_position at =
            LOADER == LOADER_PATCH ? in_square : pixel_of(conv, first_row + 8 * half + quad_row());
        const bool exists =
            at.image < conv->images &&
            (LOADER != LOADER_PATCH || (at.down < conv->height.out && at.across < conv->width.out));
        rows.of_quad[half] = find_output_pixel(&args->epilogue, exists, at.image, 0, at.down, at.across);
    }
    return rows;
}

/* ---- Steps ---- */

typedef struct {
    int channel_block, down, across;
} conv_step;

INLINE int steps_per_load(const kernel_args *args)
{
    return LOADER == LOADER_PATCH ? args->conv.taps : 1;
}

INLINE int step_count(const kernel_args *args)
{
    return load_count(&args->schedule) * steps_per_load(args);
}

INLINE conv_step first_step(const kernel_args *args)
{
    const int index = first_load(&args->schedule), lines = quotient(index, args->conv.width.filter);
    conv_step step = {index, 0, 0};
    if (LOADER == LOADER_IM2COL && SPLIT_K > 1) {
        step.channel_block = quotient(lines, args->conv.height.filter);
        step.down = modulo(lines, args->conv.height.filter);
        step.across = modulo(index, args->conv.width.filter);
    }
    return step;
}

/* Returns whether the next step needs another load of x. */
INLINE bool advance_step(conv_step *step, const kernel_args *args)
{
    const bool ends_line = LOADER == LOADER_MATRIX || step->across + 1 == args->conv.width.filter.value;
    const bool ends_filter =
        LOADER == LOADER_MATRIX || (ends_line && step->down + 1 == args->conv.height.filter.value);
    step->across = ends_line ? 0 : step->across + 1;
    step->down = ends_filter ? 0 : step->down + ends_line;
    step->channel_block += ends_filter;
    return LOADER != LOADER_PATCH || ends_filter;
}

/* ---- A stage of x, as the main loop sees it: slabs, each of eight groups of eight adjacent rows ---- */

INLINE u32 x_slab_bytes(const kernel_args *args)
{
    return LOADER == LOADER_PATCH ? args->conv.patch_bytes : SLAB_ROWS * X_ROW_BYTES;
}

INLINE u32 x_eight_rows_bytes(const kernel_args *args)
{
    return LOADER == LOADER_PATCH ? args->conv.patch_line_bytes : 8 * X_ROW_BYTES;
}

/* A tap reads a patch through a window that it shifts by its own place in the filter. */
INLINE u32 x_step_offset(const kernel_args *args, conv_step step)
{
    if (LOADER != LOADER_PATCH)
        return 0;
    return (u32)(step.down * args->conv.height.dilation) * args->conv.patch_line_bytes +
           (u32)(step.across * args->conv.width.dilation) * X_ROW_BYTES;
}

/* ---- The two loading threads ---- */

/* As late as can be, so that working out the first load overlaps the kernel before this one. */
INLINE void wait_before_first_load(bool *waited)
{
    if (!*waited)
        wait_for_earlier_kernels();
    *waited = true;
}

INLINE void load_patches(const kernel_args *args, const ring *x, int first_row, int byte)
{
    const conv_geometry_args *conv = &args->conv;
    NO_UNROLL
    for (int slab = 0; slab < TILE_M / SLAB_ROWS; slab++) {
        const conv_position corner = pixel_of(conv, first_row + slab * SLAB_ROWS);
        tma_load_4d(x->data + (u32)slab * conv->patch_bytes, &args->x, x->full_barrier, byte,
                    corner.across - conv->width.pad, corner.down - conv->height.pad, corner.image);
    }
}

INLINE void load_inputs(const kernel_args *args)
{
    const conv_axis_args *height = &args->conv.height, *width = &args->conv.width;
    const int part = SHARE == SHARE_X ? cluster_rank() * (TILE_M / 2) : 0;
    const u16 blocks = SHARE == SHARE_X ? BOTH_BLOCKS : 0;
    ring x = ring_start(&args->pipeline.x, SHARE == SHARE_X);
    bool waited = false;

    for (int job = first_job(); job < args->schedule.jobs; job += args->schedule.clusters) {
        const int row = tile_of(&args->schedule, job).row + part;
        const conv_position pixel = pixel_of(&args->conv, row);
        const int left = pixel.across * width->stride - width->pad,
                  top = pixel.down * height->stride - height->pad;
        conv_step step = first_step(args);
        NO_UNROLL
        for (int load = 0; load < load_count(&args->schedule); load++) {
            const u32 to = x.data + (u32)part * X_ROW_BYTES;
            const int byte = step.channel_block * X_ROW_BYTES;
            ring_claim(&x);
            wait_before_first_load(&waited);
            if (LOADER == LOADER_MATRIX)
                tma_load_2d(to, &args->x, x.full_barrier, byte, row, blocks);
            else if (LOADER == LOADER_IM2COL)
                tma_load_im2col_4d(to, &args->x, x.full_barrier, byte, left, top, pixel.image,
                                   (u16)(step.across * width->dilation), (u16)(step.down * height->dilation),
                                   blocks);
            else
                load_patches(args, &x, row, load * X_ROW_BYTES);
            ring_advance(&x);
            advance_step(&step, args);
        }
    }
    ring_finish(&x);
}

INLINE void load_filters(const kernel_args *args)
{
    const conv_geometry_args *conv = &args->conv;
    const int part = SHARE == SHARE_W ? cluster_rank() * (TILE_N / 2) : 0;
    const int end = args->pipeline.filter_is_resident ? first_job() + 1 : args->schedule.jobs;
    ring w = ring_start(&args->pipeline.w, SHARE == SHARE_W);
    bool waited = false;

    for (int job = first_job(); job < end; job += args->schedule.clusters) {
        const int filter = tile_of(&args->schedule, job).column + part;
        conv_step step = first_step(args);
        NO_UNROLL
        for (int left = step_count(args); left > 0; left--) {
            const int tap =
                conv->first_tap + (step.down * conv->width.filter.value + step.across) * conv->tap_step;
            ring_claim(&w);
            wait_before_first_load(&waited);
            tma_load_3d(w.data + (u32)part * W_ROW_BYTES, &args->w, w.full_barrier,
                        step.channel_block * W_ROW_BYTES, tap, filter, SHARE == SHARE_W ? BOTH_BLOCKS : 0);
            ring_advance(&w);
            advance_step(&step, args);
        }
    }
    ring_finish(&w);
}
