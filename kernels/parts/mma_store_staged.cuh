/* From a warp's sums to y. They pass through shared memory, 16 lines at a time, so that each lane ends up
 * with a run of elements that are adjacent in y, and the warp with whole lines. A line is a row of the warp's
 * sums, or a column where y's pixels are adjacent and not its channels. The warps do not wait for one
 * another.
 *
 * Constants: those of mma_shape.cuh and epilogue.cuh, and
 *   Y_BY_PIXELS   lines are columns
 *   Y_ACCESS      elements along a line, up to 8, that are one aligned access in y and in the addend */
#pragma once

#include "parts/epilogue.cuh"
#include "parts/mma_fragments.cuh"
#include "parts/mma_runs.cuh"
#include "parts/mma_store_staged.h"
#include "parts/quads.cuh"

enum {
    LINE = Y_BY_PIXELS ? WARP_M : WARP_N,
    CHUNKS = (Y_BY_PIXELS ? WARP_N : WARP_M) / CHUNK_LINES,
    RUN = Y_ACCESS > 1 ? Y_ACCESS : 2,
    RUN_ACCESSES = RUN / Y_ACCESS,
    ACCESS_BYTES = Y_ACCESS * OUT_BITS / 8,
    LINES_AT_ONCE = 32 / (LINE / RUN),
    CHUNK_RUNS = CHUNK_LINES / LINES_AT_ONCE,       /* of each lane */
    RUNS_AT_ONCE = CHUNK_RUNS < 4 ? CHUNK_RUNS : 4, /* whose loads are in flight together */
};

/* ---- The warp's part of shared memory: a chunk of sums, and then where each row goes ---- */

INLINE u32 warp_space(void)
{
    return shared_base() + (u32)thread_index() / 32 * STORE_SPACE_BYTES(LINE, WARP_M);
}

/* No bank conflicts: a quad's 32 bytes move by the line that it writes, and runs of 32 bytes swap their
 * halves in every other 128. */
INLINE u32 place_of_sum(int line, int position)
{
    const u32 offset = 4 * (u32)(line * LINE + position), turn = (u32)(Y_BY_PIXELS ? line / 2 : line) % 4;
    return warp_space() + ((RUN == 8 ? swizzled(offset, 32) : offset) ^ turn * 32);
}

INLINE u32 place_of_row(int row)
{
    return warp_space() + 4 * CHUNK_LINES * LINE + 16 * (u32)row;
}

/* Call it for each of the warp's rows before store_sums(). */
INLINE void set_output_row(int row, output_pixel pixel)
{
    const s64 in_y = pixel.exists ? pixel.in_y : -1;
    const u32 words[4] = {(u32)in_y, (u32)(in_y >> 32), (u32)pixel.in_addend, (u32)(pixel.in_addend >> 32)};
    store_shared(place_of_row(row), words, 16);
}

INLINE output_pixel get_output_row(int row)
{
    u32 words[4];
    load_shared_x4(words, place_of_row(row));
    const output_pixel pixel = {(s64)((u64)words[1] << 32 | words[0]), (s64)((u64)words[3] << 32 | words[2]),
                                (s32)words[1] >= 0};
    return pixel;
}

INLINE void put_chunk(const warp_sums *sums, int chunk)
{
    UNROLL
    for (int pair = 0; pair < LINE / 4; pair++) {
        const int lower = pair % 2, right = Y_BY_PIXELS ? pair / 2 % 2 : pair / 2,
                  down = Y_BY_PIXELS ? pair / 4 : 0;
        const mma_sum *four = Y_BY_PIXELS ? sums->of[down][2 * chunk + right] : sums->of[chunk][right];
        const u32 words[2] = {bits_of_sum(four[2 * lower]), bits_of_sum(four[2 * lower + 1])};
        const int row = 16 * down + 8 * lower + quad_row(), column = 8 * right + quad_column();
        if (Y_BY_PIXELS) {
            store_shared(place_of_sum(column, row), &words[0], 4);
            store_shared(place_of_sum(column + 1, row), &words[1], 4);
        } else
            store_shared(place_of_sum(row, column), words, 8);
    }
}

INLINE void get_run(sum_type sums[RUN], int line, int position)
{
    u32 words[8];
    load_shared_x4(words, place_of_sum(line, position & ~3));
    if (RUN == 8)
        load_shared_x4(words + 4, place_of_sum(line, position + 4));
    UNROLL
    for (int index = 0; index < RUN; index++)
        sums[index] = sum_from_bits(RUN == 2 && position % 4 != 0 ? words[index + 2] : words[index]);
}

/* ---- Runs ---- */

/* Along a column, the two "channels" of a pair are one, at two pixels. */
typedef struct {
    output_pixel pixels[RUN_ACCESSES];
    channel_pair channels[RUN / 2];
    u32 addend[RUN_ACCESSES][4];
} output_run;

INLINE void find_pixels(output_run *run, int row)
{
    UNROLL
    for (int access = 0; access < RUN_ACCESSES; access++)
        run->pixels[access] = Y_BY_PIXELS || access == 0 ? get_output_row(row + access) : run->pixels[0];
}

INLINE void find_channels(output_run *run, const epilogue_args *args, int channel, int end)
{
    UNROLL
    for (int pair = 0; pair < RUN / 2; pair++)
        if (!Y_BY_PIXELS)
            run->channels[pair] = load_channel_pair(args, channel + 2 * pair, end);
        else
            run->channels[pair] =
                pair == 0 ? load_channel_pair(args, channel, smaller(channel + 1, end)) : run->channels[0];
}

INLINE bool access_exists(const output_run *run, int access)
{
    return run->pixels[access].exists && run->channels[0].exists[Y_BY_PIXELS ? 0 : access];
}

INLINE s64 channel_offset(const output_run *run, int access, const tensor_strides *strides)
{
    return run->channels[0].channel[access] * (PAIRS_ALIGNED ? 1 : strides->channel);
}

INLINE void load_run_addend(output_run *run, const epilogue_args *args)
{
    UNROLL
    for (int access = 0; access < RUN_ACCESSES; access++) {
        const s64 offset = run->pixels[access].in_addend + channel_offset(run, access, &args->addend_strides);
        UNROLL
        for (int word = 0; word < 4; word++)
            run->addend[access][word] = 0;
        if (HAS_ADDEND && access_exists(run, access))
            load_global(run->addend[access], args->addend + byte_offset(OUT_TYPE, offset), ACCESS_BYTES);
    }
}

INLINE void store_run(const output_run *run, const epilogue_args *args, const sum_type sums[RUN])
{
    u32 words[4] = {0, 0, 0, 0};
    UNROLL
    for (int first = 0; first < RUN; first += 2) {
        const float addend[2] = {unpack(OUT_TYPE, run->addend[0], first),
                                 unpack(OUT_TYPE, run->addend[RUN_ACCESSES - 1], (first + 1) % Y_ACCESS)};
        put_pair(words, first, finish_sums(args, &run->channels[first / 2], &sums[first], addend));
    }
    UNROLL
    for (int access = 0; access < RUN_ACCESSES; access++) {
        const s64 offset = run->pixels[access].in_y + channel_offset(run, access, &args->y_strides);
        if (access == 1)
            words[0] = element_at_top(OUT_TYPE, words, 1) >> (32 - OUT_BITS);
        if (access_exists(run, access))
            store_global(args->y + byte_offset(OUT_TYPE, offset), words, ACCESS_BYTES);
    }
}

/* `along` has what a lane's runs share: their channels along rows, and their pixels along columns. */
INLINE void store_runs(const epilogue_args *args, const output_run *along, int chunk, int first_line,
                       int position, int first_channel, int end)
{
    output_run runs[RUNS_AT_ONCE];
    UNROLL
    for (int index = 0; index < RUNS_AT_ONCE; index++) {
        const int line = chunk * CHUNK_LINES + first_line + index * LINES_AT_ONCE;
        runs[index] = *along;
        if (Y_BY_PIXELS)
            find_channels(&runs[index], args, first_channel + line, end);
        else
            find_pixels(&runs[index], line);
        load_run_addend(&runs[index], args);
    }
    UNROLL
    for (int index = 0; index < RUNS_AT_ONCE; index++) {
        sum_type sums[RUN];
        get_run(sums, first_line + index * LINES_AT_ONCE, position);
        store_run(&runs[index], args, sums);
    }
}

/* The warp's columns are the channels from `first_channel` on, and those from `end` on do not exist. */
INLINE void store_sums(const epilogue_args *args, const warp_sums *sums, int first_channel, int end)
{
    const int position = lane_index() % (LINE / RUN) * RUN, first_line = lane_index() / (LINE / RUN);
    output_run along = {0};
    sync_warp();
    if (Y_BY_PIXELS)
        find_pixels(&along, position);
    else
        find_channels(&along, args, first_channel + position, end);

    /* Real loops keep the epilogue's code small, and the branches keep the sums in registers. */
    NO_UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        UNROLL
        for (int constant = 0; constant < CHUNKS; constant++)
            if (constant == chunk)
                put_chunk(sums, constant);
        sync_warp();
        NO_UNROLL
        for (int run = 0; run < CHUNK_RUNS; run += RUNS_AT_ONCE)
            store_runs(args, &along, chunk, first_line + run * LINES_AT_ONCE, position, first_channel, end);
        sync_warp();
    }
}
