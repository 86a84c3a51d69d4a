/* Forward convolution over a few channels on Tensor Cores, as in a network's first layer.
 *
 * A pixel is then too short for a copy engine or for ldmatrix. So a block gathers the patch of x under a tile
 * into shared memory once, from any layout, as cells of 8 bytes: CELL_CHANNELS channels of as many taps along
 * the width as fit. A cell is what one lane gives an instruction for one output pixel, and the order of the
 * terms is free, so the operand is read straight from the patch. A slot is the cell that every output pixel
 * has at the same distance; four slots make a step. Blocks are persistent and keep their filters.
 *
 * Constants: TILE_M and WARP_M, the pixels that the block and a warp take at a time; TILE_N; BLOCKS;
 *            CELL_CHANNELS, of which x has USED_CHANNELS; HAS_PLANES, if a patch has several; and those
 *            of arch/mma.cuh and parts/run_store.cuh.
 * Assumes:   what supports() checks in src/cuda/families/conv_stem.c.
 * Numerics:  the terms are added in one order in every configuration. */
#include "conv_stem.h"

#include "arch/mma.cuh"
#include "arch/strided.cuh"
#include "parts/run_store.cuh"

enum {
    BITS = TYPE_BITS(IN_TYPE),
    CELL_ELEMENTS = 8 * STEM_CELL_BYTES / BITS,
    CELL_TAPS = CELL_ELEMENTS / CELL_CHANNELS,
    THREADS = 32 * TILE_M / WARP_M,
    STEP_BYTES = TILE_N * STEM_STEP_SLOTS * STEM_CELL_BYTES,
    CELLS_IN_FLIGHT = 32 / CELL_ELEMENTS,
};

/* The words of a slot. Its mask clears what is no term, since a NaN there would outlive a filter's zero. */
enum { SLOT_MASK, SLOT_IN_PATCH = 2, SLOT_IN_FILTER };

typedef struct {
    int image, deep, down, across;
} tile_corner;

typedef struct {
    output_pixel corner;
    int rows, columns; /* that lie within y */
} output_tile;

typedef u32 loose_cell[CELL_ELEMENTS];

INLINE u32 slot_address(int step)
{
    return shared_base() + (u32)(step * STEM_STEP_SLOTS + lane_index() % 4) * STEM_SLOT_BYTES;
}

INLINE void store_cell(u32 to, const loose_cell elements)
{
    u32 words[2] = {0, 0};
    UNROLL
    for (int index = 0; index < CELL_ELEMENTS; index++)
        words[index * BITS / 32] |= (IN_TYPE == TYPE_F32 ? round_to_tf32(elements[index]) : elements[index])
                                    << index * BITS % 32;
    store_shared(to, words, STEM_CELL_BYTES);
}

INLINE void list_slots(const conv_stem_args *args)
{
    NO_UNROLL
    for (int index = thread_index(); index < args->steps * STEM_STEP_SLOTS; index += THREADS) {
        const int place = smaller(index, args->slots - 1), row = quotient(place, args->row_slots);
        const int across = modulo(place, args->row_slots), down = modulo(row, args->filter_height);
        const int plane = quotient(row, args->filter_height), tap = across * CELL_TAPS;
        const int channel = quotient(plane, args->filter_depth) * CELL_CHANNELS;
        const int line = plane * args->patch_height.value + down * args->height.dilation;
        u32 slot[4] = {0, 0, 0, 0};
        slot[SLOT_IN_PATCH] =
            (u32)(line * args->patch_width.value + across * args->slot_cells) * STEM_CELL_BYTES;
        slot[SLOT_IN_FILTER] = (u32)(args->first_tap + channel * args->w_channel_stride +
                                     modulo(plane, args->filter_depth) * args->depth.w_stride +
                                     down * args->height.w_stride + tap * args->width.w_stride);
        UNROLL
        for (int element = 0; element < CELL_ELEMENTS; element++)
            if (index == place && tap + element / CELL_CHANNELS < args->filter_width &&
                channel + element % CELL_CHANNELS < args->channels)
                slot[SLOT_MASK + element * BITS / 32] |= ~0U >> (32 - BITS) << element * BITS % 32;
        store_shared(shared_base() + (u32)index * STEM_SLOT_BYTES, slot, STEM_SLOT_BYTES);
    }
}

/* A step of the filter lies as the lanes read it: for each two pieces of 8 columns, 16 bytes for each lane. A
 * warp gathers one piece of one step at a time. */
INLINE void stage_filter(const conv_stem_args *args, int first_filter)
{
    const int count = args->steps * PIECES, warps = THREADS / 32;
    NO_UNROLL
    for (int first = thread_index() / 32; first < count; first += warps * CELLS_IN_FLIGHT) {
        loose_cell cells[CELLS_IN_FLIGHT];
        UNROLL
        for (int turn = 0; turn < CELLS_IN_FLIGHT; turn++) {
            const int index = smaller(first + turn * warps, count - 1);
            const int filter = first_filter + channel_of_column(index % PIECES, lane_index() / 4);
            const char *w =
                args->w + byte_offset(W_TYPE, smaller(filter, args->filters - 1) * args->filter_stride);
            u32 slot[4];
            load_shared_x4(slot, slot_address(index / PIECES));
            UNROLL
            for (u32 element = 0; element < CELL_ELEMENTS; element++) {
                const u32 offset = slot[SLOT_IN_FILTER] +
                                   element / CELL_CHANNELS * (u32)args->width.w_stride +
                                   element % CELL_CHANNELS * (u32)args->w_channel_stride;
                cells[turn][element] = 0;
                if (element % CELL_CHANNELS < USED_CHANNELS)
                    load_strided_if(slot[SLOT_MASK + element * BITS / 32] & 1U << element * BITS % 32,
                                    &cells[turn][element], w, (int)offset, args->element_bytes, BITS / 8);
            }
        }
        UNROLL
        for (int turn = 0; turn < CELLS_IN_FLIGHT; turn++) {
            const int index = first + turn * warps;
            if (index < count)
                store_cell(shared_base() + args->filter_offset +
                               (u32)((index / 2 * 32 + lane_index()) * 2 + index % 2) * STEM_CELL_BYTES,
                           cells[turn]);
        }
    }
}

/* Where the elements of a column's cells lie in x's first line, and which of them lie within its width. */
typedef struct {
    const char *start[CELL_ELEMENTS];
    bool exists[CELL_ELEMENTS];
} patch_column;

INLINE patch_column column_at(const conv_stem_args *args, tile_corner corner, int index)
{
    const stem_axis *width = &args->width;
    const int first = corner.across * width->stride - width->pad + index * args->column_step;
    patch_column column;
    UNROLL
    for (int element = 0; element < CELL_ELEMENTS; element++) {
        const int across = first + element / CELL_CHANNELS * width->dilation, c = element % CELL_CHANNELS;
        const s64 offset = corner.image * args->image_stride + (s64)across * width->x_stride +
                           (s64)c * args->x_channel_stride;
        column.start[element] = args->x + byte_offset(IN_TYPE, offset);
        column.exists[element] = (u32)across < (u32)width->in;
    }
    return column;
}

/* Offsets are unsigned, since those of the padding may wrap around. */
INLINE void gather_cell(loose_cell cell, const conv_stem_args *args, tile_corner corner,
                        const patch_column *column, int line)
{
    const stem_axis *depth = &args->depth, *height = &args->height;
    const int plane = HAS_PLANES ? quotient(line, args->patch_height) : 0;
    const int block = HAS_PLANES ? quotient(plane, args->filter_depth) : 0, channel = block * CELL_CHANNELS;
    const u32 deep = (u32)(corner.deep * depth->stride - depth->pad +
                           (plane - block * args->filter_depth.value) * depth->dilation);
    const u32 down =
        (u32)(corner.down * height->stride - height->pad + line - plane * args->patch_height.value);
    const bool exists = line < args->patch_lines && deep < (u32)depth->in && down < (u32)height->in;
    const u32 offset = deep * (u32)depth->x_stride + down * (u32)height->x_stride +
                       (u32)channel * (u32)args->x_channel_stride;
    UNROLL
    for (int element = 0; element < CELL_ELEMENTS; element++) {
        const bool has_channel = !HAS_PLANES || channel + element % CELL_CHANNELS < args->channels;
        cell[element] = 0;
        if (element % CELL_CHANNELS < USED_CHANNELS)
            load_strided_if(exists && column->exists[element] && has_channel, &cell[element],
                            column->start[element], (int)offset, args->element_bytes, BITS / 8);
    }
}

/* A thread keeps to one column, so that a cell costs little more than its loads. */
INLINE void stage_patch(const conv_stem_args *args, tile_corner corner)
{
    const int cells_at_once = args->lines_at_once * args->patch_width.value;
    NO_UNROLL
    for (int index = thread_index(); index < cells_at_once; index += THREADS) {
        const patch_column column = column_at(args, corner, modulo(index, args->patch_width));
        u32 to = shared_base() + args->patch_offset + (u32)index * STEM_CELL_BYTES;
        NO_UNROLL
        for (int line = quotient(index, args->patch_width); line < args->patch_lines;
             line += CELLS_IN_FLIGHT * args->lines_at_once) {
            loose_cell cells[CELLS_IN_FLIGHT];
            UNROLL
            for (int turn = 0; turn < CELLS_IN_FLIGHT; turn++)
                gather_cell(cells[turn], args, corner, &column, line + turn * args->lines_at_once);
            UNROLL
            for (int turn = 0; turn < CELLS_IN_FLIGHT; turn++, to += (u32)cells_at_once * STEM_CELL_BYTES)
                if (line + turn * args->lines_at_once < args->patch_lines)
                    store_cell(to, cells[turn]);
        }
    }
}

/* Also fetches the next step's slot. After the last step that reads the start of the filter, and is not used.
 */
INLINE void multiply_step(warp_sums sums, const u32 windows[ROWS], u32 slot[4], u32 next_slot, u32 filter)
{
    u32 a[ROWS / 2][4], b[PIECES / 2][4];
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        u32 cell[2];
        load_shared(cell, windows[row] + slot[SLOT_IN_PATCH], STEM_CELL_BYTES);
        a[row / 2][row % 2] = cell[0] & slot[SLOT_MASK];
        a[row / 2][row % 2 + 2] = cell[1] & slot[SLOT_MASK + 1];
    }
    UNROLL
    for (u32 pair = 0; pair < PIECES / 2; pair++)
        load_shared_x4(b[pair], filter + pair * 32 * 16);
    load_shared_x4(slot, next_slot);
    UNROLL
    for (int index = 0; index < ROWS / 2 * PIECES; index++) {
        const int slab = index / PIECES, piece = index % PIECES;
        const u32 *column = &b[piece / 2][piece % 2 * 2];
#if __CUDA_ARCH__ >= 800
        mma_32_bytes(sums[slab][piece], a[slab], column);
#else
        mma_16_bytes(sums[slab][piece], a[slab], column);
        mma_16_bytes(sums[slab][piece], a[slab] + 2, column + 1);
#endif
    }
}

INLINE int offset_in_tile(const tensor_strides *strides, int down, int across)
{
    return down * (int)strides->height + across * (int)strides->width;
}

/* A warp's WARP_M pixels, from `first` on. A tile's pixels are numbered line by line. */
INLINE void compute_pixels(const conv_stem_args *args, const output_tile *tile, int first, int first_filter)
{
    u32 windows[ROWS];
    int in_y[ROWS], in_addend[ROWS];
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        const int pixel = first + pixel_of_row(row), down = quotient(pixel, args->tile_columns);
        const int across = modulo(pixel, args->tile_columns);
        const bool exists = down < tile->rows && across < tile->columns;
        const int cell = exists ? down * args->row_cells + across * args->pixel_cells : 0;
        windows[row] = shared_base() + args->patch_offset + (u32)cell * STEM_CELL_BYTES;
        in_y[row] = exists ? offset_in_tile(&args->epilogue.y_strides, down, across) : -1;
        in_addend[row] = exists ? offset_in_tile(&args->epilogue.addend_strides, down, across) : 0;
    }
    warp_sums sums = {{{0}}};
    u32 slot[4], next_slot = slot_address(0),
                 filter = shared_base() + args->filter_offset + (u32)lane_index() * 16;
    load_shared_x4(slot, next_slot);
    NO_UNROLL
    do {
        next_slot += STEM_STEP_SLOTS * STEM_SLOT_BYTES;
        multiply_step(sums, windows, slot, next_slot, filter);
        filter += STEP_BYTES;
    } while (filter < shared_base() + args->patch_offset);

    output_pixel runs[ROWS / PIXEL_RUN];
    UNROLL
    for (int run = 0; run < ROWS / PIXEL_RUN; run++) {
        runs[run].in_y = tile->corner.in_y + (u32)in_y[run * PIXEL_RUN];
        runs[run].in_addend = tile->corner.in_addend + (u32)in_addend[run * PIXEL_RUN];
        runs[run].exists = in_y[run * PIXEL_RUN] >= 0;
    }
    store_runs(&args->epilogue, sums, runs, first_filter, args->filters);
}

INLINE tile_corner corner_of(const conv_stem_args *args, int tile)
{
    const int line = quotient(tile, args->width.tiles), plane = quotient(line, args->height.tiles);
    const tile_corner corner = {quotient(plane, args->depth.tiles), modulo(plane, args->depth.tiles),
                                modulo(line, args->height.tiles) * args->tile_rows,
                                modulo(tile, args->width.tiles) * args->tile_columns.value};
    return corner;
}

KERNEL(conv_stem, conv_stem_args, THREADS, BLOCKS)
{
    const int first_filter = modulo(block_index(), args.filter_tiles) * TILE_N;
    const int tile_step = quotient(block_count(), args.filter_tiles);
    list_slots(&args);
    sync_block();
    wait_for_earlier_kernels();
    let_later_kernels_start();
    stage_filter(&args, first_filter);

    NO_UNROLL
    for (int tile = quotient(block_index(), args.filter_tiles); tile < args.tiles; tile += tile_step) {
        const tile_corner corner = corner_of(&args, tile);
        stage_patch(&args, corner);
        const output_tile outputs = {
            find_output_pixel(&args.epilogue, true, corner.image, corner.deep, corner.down, corner.across),
            smaller(args.tile_rows, args.height.out - corner.down),
            smaller(args.tile_columns.value, args.width.out - corner.across)};
        sync_block();
        NO_UNROLL
        for (int first = thread_index() / 32 * WARP_M; first < outputs.rows * args.tile_columns.value;
             first += TILE_M)
            compute_pixels(&args, &outputs, first, first_filter);
        sync_block();
    }
}
