/* A weight gradient in tf32. Its operands land in blocks of 32 pixels by 32 channels, and wgmma cannot
 * transpose 32-bit elements. So dy passes through registers, and two warps turn each block of x over where it
 * lies. They then arrive at the barrier of dy's stage, which thus stands for both operands.
 *
 * An instruction takes its four even pixels first and its four odd ones second. In that order a warp's loads
 * of dy fall on different banks.
 *
 * Assumes:   steps of 32 pixels, and as many stages in one ring as in the other. */
#pragma once

#include "parts/conv_loaders.cuh"

enum {
    BLOCK_SIDE = 32,
    BLOCK_LINE_BYTES = 4 * BLOCK_SIDE,
    BLOCK_BYTES = BLOCK_SIDE * BLOCK_LINE_BYTES,
    RUN_BYTES = 16, /* four elements, which the swizzle keeps together */
    /* Flipping these bits of a swizzled address leads to the same run of a neighbouring line. */
    LINE_FLIP = BLOCK_LINE_BYTES | RUN_BYTES,
};

INLINE u32 block_address(u32 block, u32 line, u32 byte)
{
    return swizzled(block + line * BLOCK_LINE_BYTES + byte, BLOCK_LINE_BYTES);
}

/* By the warps that multiply: an instruction's fragment of 16 filters, which start at `row` of the tile. */
INLINE void fetch_gradients(u32 *fragment, u32 stage, u32 row, u32 instruction)
{
    const u32 lane = (u32)lane_index();
    const u32 first = block_address(stage + row % SLAB_ROWS / BLOCK_SIDE * BLOCK_BYTES, lane % 4 * 2,
                                    4 * (row % BLOCK_SIDE + lane / 4));
    const u32 further = row / SLAB_ROWS * SLAB_ROWS * BLOCK_LINE_BYTES + 8 * instruction * BLOCK_LINE_BYTES;
    UNROLL
    for (u32 index = 0; index < 4; index++)
        load_shared(&fragment[index], (first ^ index % 2 * 2 * RUN_BYTES ^ index / 2 * LINE_FLIP) + further,
                    4);
}

/* A lane takes two squares of four pixels by four channels. Eight lanes have all the pixels, and channels
 * such that neither their loads nor their stores meet in a bank. */
INLINE void turn_block(u32 block)
{
    const u32 lane = (u32)lane_index(), pixel_run = lane % 8, first_pixel = pixel_run / 2 * 8 + pixel_run % 2;
    const u32 channel_run = ((lane & 4) | (lane & 1) << 1 | (lane & 2) >> 1) ^ lane / 8;
    u32 squares[2][4][4];
    UNROLL
    for (u32 square = 0; square < 2; square++) {
        const u32 first = block_address(block, first_pixel, (channel_run ^ 4 * square) * RUN_BYTES);
        UNROLL
        for (u32 pixel = 0; pixel < 4; pixel++)
            load_shared_x4(squares[square][pixel], first ^ 2 * pixel * LINE_FLIP);
    }
    sync_warp();
    UNROLL
    for (u32 square = 0; square < 2; square++) {
        const u32 first = block_address(block, 4 * (channel_run ^ 4 * square), pixel_run * RUN_BYTES);
        UNROLL
        for (u32 channel = 0; channel < 4; channel++) {
            const u32 pixels[4] = {squares[square][0][channel], squares[square][1][channel],
                                   squares[square][2][channel], squares[square][3][channel]};
            store_shared(first ^ channel * LINE_FLIP, pixels, RUN_BYTES);
        }
    }
}

/* By all the lanes of each turning warp. */
INLINE void turn_windows(const kernel_args *args, int turner)
{
    ring dy = ring_start(&args->pipeline.x, false), x = ring_start(&args->pipeline.w, false);
    for (int job = first_job(&args->schedule); job < args->schedule.jobs.value;
         job += args->schedule.clusters) {
        NO_UNROLL
        for (int left = load_count(&args->schedule); left > 0; left--, ring_advance(&dy), ring_advance(&x)) {
            ring_wait(&x);
            NO_UNROLL
            for (int block = turner; block < TILE_N / BLOCK_SIDE; block += TURNING_WARPS)
                turn_block(x.data + (u32)block * BLOCK_BYTES);
            async_fence();
            sync_warp();
            if (lane_index() == 0)
                barrier_arrive(dy.full_barrier);
        }
    }
}
