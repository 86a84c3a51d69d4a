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

enum {
    BOTH_BLOCKS = 3,
    /* Rows come in blocks of pixels that never straddle two images or planes: squares, strips or single ones.
     */
    BLOCK_ACROSS = LOADER == LOADER_PATCH                       ? PATCH_SIDE
                   : LOADER == LOADER_STRIP || FILTER_PER_IMAGE ? SLAB_ROWS
                                                                : 1,
    BLOCK_DOWN = LOADER == LOADER_PATCH ? PATCH_SIDE : 1,
    BLOCK_ROWS = BLOCK_ACROSS * BLOCK_DOWN,
    SLAB_LINE = SLAB_ROWS / BLOCK_DOWN, /* a slab's rows that follow one another in y */
    IS_POINTWISE = LOADER == LOADER_MATRIX || LOADER == LOADER_STRIP || LOADER == LOADER_GATHER,
};

/* ---- Rows ---- */

typedef struct {
    int image, deep, down, across;
} conv_position;

INLINE conv_position position_at(const conv_geometry_args *conv, int index)
{
    const int line = quotient(index, conv->width.positions), plane = quotient(line, conv->height.positions);
    conv_position position;
    position.image = HAS_DEPTH ? quotient(plane, conv->depth.positions) : plane;
    position.deep = HAS_DEPTH ? modulo(plane, conv->depth.positions) : 0;
    position.down = modulo(line, conv->height.positions);
    position.across = modulo(index, conv->width.positions);
    return position;
}

/* The pixel that a row of the matrix stands for. */
INLINE conv_position pixel_of(const conv_geometry_args *conv, int row)
{
    const int within = (int)((u32)row % BLOCK_ROWS);
    conv_position pixel = position_at(conv, (int)((u32)row / BLOCK_ROWS));
    pixel.down = pixel.down * BLOCK_DOWN + within / BLOCK_ACROSS;
    pixel.across = pixel.across * BLOCK_ACROSS + within % BLOCK_ACROSS;
    return pixel;
}

INLINE output_pixel place_row(const kernel_args *args, int row)
{
    const conv_geometry_args *conv = &args->conv;
    const conv_position at = pixel_of(conv, row);
    const bool exists = at.image < conv->images &&
                        (BLOCK_ROWS == 1 || (at.down < conv->height.out && at.across < conv->width.out));
    output_pixel pixel = find_output_pixel(&args->epilogue, exists, at.image, at.deep, at.down, at.across);
    if (SLICES_IN_MEMORY)
        pixel.in_y += slice_of_block(&args->schedule) * args->schedule.slice_elements;
    return pixel;
}

/* Where a warp's 16 rows go: to a run of pixels, or to two lines of a square. */
INLINE output_rows place_rows(const kernel_args *args, int first_row)
{
    const conv_position first = pixel_of(&args->conv, first_row);
    output_rows rows;
    rows.of_box[0] = BLOCK_ROWS > 1 ? first.across : first_row;
    rows.of_box[1] = BLOCK_ROWS > 1 ? first.down : 0;
    rows.of_box[2] = BLOCK_ROWS == 1 ? 0
                     : HAS_DEPTH     ? first.image * args->conv.depth.out + first.deep
                                     : first.image;
    UNROLL
    for (int half = 0; half < 2; half++)
        rows.of_quad[half] = place_row(args, first_row + 8 * half + quad_row());
    return rows;
}

/* ---- Steps ---- */

typedef struct {
    int channel_block, deep, down, across;
} conv_step;

INLINE int steps_per_load(const kernel_args *args)
{
    return LOADER == LOADER_PATCH ? args->conv.plane_taps : 1;
}

INLINE int step_count(const kernel_args *args)
{
    return load_count(&args->schedule) * steps_per_load(args);
}

INLINE conv_step step_at(const conv_geometry_args *conv, int index)
{
    const int lines = quotient(index, conv->width.filter), planes = quotient(lines, conv->height.filter);
    const conv_step step = {HAS_DEPTH ? quotient(planes, conv->depth.filter) : planes,
                            HAS_DEPTH ? modulo(planes, conv->depth.filter) : 0,
                            modulo(lines, conv->height.filter), modulo(index, conv->width.filter)};
    return step;
}

INLINE conv_step first_step(const kernel_args *args)
{
    const conv_step first = {first_load(&args->schedule), 0, 0, 0};
    return LOADER == LOADER_IM2COL && IS_SPLIT ? step_at(&args->conv, first.channel_block) : first;
}

/* From the end of one plane of the filter to the next plane, or to the next block of channels. */
INLINE void advance_plane(conv_step *step, const conv_geometry_args *conv, bool ends_plane)
{
    const bool ends_filter = ends_plane && (!HAS_DEPTH || step->deep + 1 == conv->depth.filter.value);
    step->deep = !HAS_DEPTH || ends_filter ? 0 : step->deep + ends_plane;
    step->channel_block += ends_filter;
}

/* Returns whether the next step needs another load of x. */
INLINE bool advance_step(conv_step *step, const kernel_args *args)
{
    const bool ends_line = IS_POINTWISE || step->across + 1 == args->conv.width.filter.value;
    const bool ends_plane = IS_POINTWISE || (ends_line && step->down + 1 == args->conv.height.filter.value);
    step->across = ends_line ? 0 : step->across + 1;
    step->down = ends_plane ? 0 : step->down + ends_line;
    advance_plane(step, &args->conv, ends_plane);
    return LOADER != LOADER_PATCH || ends_plane;
}

/* ---- A stage of x, as the main loop sees it: slabs, each of groups of eight adjacent rows in memory ---- */

enum {
    X_SWIZZLE_BYTES =
        LOADER == LOADER_STRIP ? 2 * SLAB_ROWS : X_ROW_BYTES, /* a strip has a row for each term */
    X_INSTRUCTION_BYTES = LOADER == LOADER_STRIP ? 16 * X_SWIZZLE_BYTES : 32,
};

INLINE u32 x_slab_bytes(const kernel_args *args)
{
    return LOADER == LOADER_PATCH ? args->conv.patch_bytes : SLAB_ROWS * X_ROW_BYTES;
}

INLINE u32 x_eight_rows_bytes(const kernel_args *args)
{
    return LOADER == LOADER_PATCH ? args->conv.patch_row_bytes : 8 * X_SWIZZLE_BYTES;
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

INLINE int first_input(const conv_axis_args *axis, int output)
{
    return output * axis->stride - axis->pad;
}

/* The map has one axis for the planes of all the images, so a plane of padding is asked for as plane -1. */
INLINE void load_patches(const kernel_args *args, const ring *x, int first_row, int byte, int deep)
{
    const conv_geometry_args *conv = &args->conv;
    NO_UNROLL
    for (int slab = 0; slab < TILE_M / SLAB_ROWS; slab++) {
        const conv_position corner = pixel_of(conv, first_row + slab * SLAB_ROWS);
        const int front = first_input(&conv->depth, corner.deep) + deep * conv->depth.dilation;
        const int plane = !HAS_DEPTH                            ? corner.image
                          : (u32)front < (u32)conv->input_depth ? corner.image * conv->input_depth + front
                                                                : -1;
        tma_load_4d(x->data + (u32)slab * conv->patch_bytes, &args->x, x->full_barrier, byte,
                    first_input(&conv->width, corner.across), first_input(&conv->height, corner.down), plane);
    }
}

/* Blocks that share x each load half of the channels. */
INLINE void load_strips(const kernel_args *args, const ring *x, int first_row, int byte, u16 blocks)
{
    const int part = blocks ? cluster_rank() * (TILE_K / 2) : 0;
    NO_UNROLL
    for (int slab = 0; slab < TILE_M / SLAB_ROWS; slab++) {
        const conv_position first = pixel_of(&args->conv, first_row + slab * SLAB_ROWS);
        tma_load_3d(x->data + (u32)(slab * TILE_K + part) * X_SWIZZLE_BYTES, &args->x, x->full_barrier,
                    first.across, byte / 2 + part, first.image, blocks);
    }
}

INLINE void load_im2col(const tensor_map *map, const conv_geometry_args *conv, u32 to, u32 barrier,
                        conv_position pixel, int byte, conv_step step, u16 blocks)
{
    const int left = first_input(&conv->width, pixel.across), top = first_input(&conv->height, pixel.down);
    const u16 right = (u16)(step.across * conv->width.dilation),
              down = (u16)(step.down * conv->height.dilation);
    if (HAS_DEPTH)
        tma_load_im2col_5d(to, map, barrier, byte, left, top, first_input(&conv->depth, pixel.deep),
                           pixel.image, right, down, (u16)(step.deep * conv->depth.dilation), blocks);
    else
        tma_load_im2col_4d(to, map, barrier, byte, left, top, pixel.image, right, down, blocks);
}

INLINE void load_inputs(const kernel_args *args)
{
    const int part = SHARE == SHARE_X ? cluster_rank() * (TILE_M / 2) : 0;
    const u16 blocks = SHARE == SHARE_X ? BOTH_BLOCKS : 0;
    ring x = ring_start(&args->pipeline.x, SHARE == SHARE_X);
    bool waited = false;

    for (int job = first_job(&args->schedule); job < args->schedule.jobs.value;
         job += args->schedule.clusters) {
        const tile_origin tile = tile_of(&args->schedule, job);
        const conv_position pixel = pixel_of(&args->conv, tile.row + part);
        const int first_byte =
            HAS_GROUPS ? quotient(tile.column, args->conv.group_filters) * args->conv.group_bytes : 0;
        conv_step step = first_step(args);
        NO_UNROLL
        for (int left = load_count(&args->schedule); left > 0; left--) {
            const u32 to = x.data + (u32)part * X_ROW_BYTES;
            const int byte = first_byte + step.channel_block * X_ROW_BYTES;
            ring_claim(&x);
            wait_before_first_load(&waited);
            if (LOADER == LOADER_MATRIX && FILTER_PER_IMAGE)
                tma_load_3d(to, &args->x, x.full_barrier, byte, pixel.across, pixel.image, blocks);
            else if (LOADER == LOADER_MATRIX)
                tma_load_2d(to, &args->x, x.full_barrier, byte, tile.row + part, blocks);
            else if (LOADER == LOADER_IM2COL)
                load_im2col(&args->x, &args->conv, to, x.full_barrier, pixel, byte, step, blocks);
            else if (LOADER == LOADER_STRIP)
                load_strips(args, &x, tile.row, byte, blocks);
            else
                load_patches(args, &x, tile.row, byte, step.deep);
            ring_advance(&x);
            if (LOADER == LOADER_PATCH)
                advance_plane(&step, &args->conv, true);
            else
                advance_step(&step, args);
        }
    }
    ring_finish(&x);
}

/* Blocks that share the filter each load half of its rows in shared memory. */
INLINE void load_filter_step(const kernel_args *args, const ring *w, int group, int filter, conv_step step)
{
    const conv_geometry_args *conv = &args->conv;
    const u16 blocks = SHARE == SHARE_W ? BOTH_BLOCKS : 0;
    const int part = blocks ? cluster_rank() * (W_IS_TRANSPOSED ? TILE_K / 2 : TILE_N / 2) : 0;
    const int line = conv->first_line + (step.deep * conv->height.filter.value + step.down) * conv->tap_step;
    const int across = conv->first_across + step.across * conv->tap_step,
              byte = step.channel_block * W_ROW_BYTES;
    const u32 to = w->data + (u32)part * W_SWIZZLE_BYTES;
    if (FILTER_FORM == FILTER_PLAIN)
        tma_load_3d(to, &args->w, w->full_barrier, byte, line * conv->width.filter.value + across,
                    group * conv->group_filters.value + filter + part, blocks);
    if (FILTER_FORM == FILTER_VIEW)
        tma_load_5d(to, &args->w, w->full_barrier, byte, across, line, filter + part, group, blocks);
    UNROLL
    for (int column = 0; FILTER_FORM == FILTER_TRANSPOSED && column < TILE_N; column += W_BLOCK_COLUMNS)
        tma_load_5d(to + (u32)column * W_ROW_BYTES, &args->w, w->full_barrier, 2 * (filter + column), across,
                    line, step.channel_block * TILE_K + part, group, blocks);
}

INLINE void load_filters(const kernel_args *args)
{
    const conv_geometry_args *conv = &args->conv;
    const int first = first_job(&args->schedule);
    const int end = args->pipeline.filter_is_resident ? first + 1 : args->schedule.jobs.value;
    ring w = ring_start(&args->pipeline.w, SHARE == SHARE_W);
    bool waited = false;

    for (int job = first; job < end; job += args->schedule.clusters) {
        const tile_origin tile = tile_of(&args->schedule, job);
        const int group = FILTER_PER_IMAGE ? pixel_of(conv, tile.row).image
                          : HAS_GROUPS     ? quotient(tile.column, conv->group_filters)
                                           : 0;
        const int filter = HAS_GROUPS ? modulo(tile.column, conv->group_filters) : tile.column;
        conv_step step = first_step(args);
        NO_UNROLL
        for (int left = step_count(args); left > 0; left--) {
            ring_claim(&w);
            wait_before_first_load(&waited);
            load_filter_step(args, &w, group, filter, step);
            ring_advance(&w);
            advance_step(&step, args);
        }
    }
    ring_finish(&w);
}
