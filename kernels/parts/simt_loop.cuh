/* The simt tier's main loop. While one stage is multiplied, the next step travels from global memory to
 * registers and from there to the other stage, so a step has one barrier. Within a step, each word's quads
 * are read while the word before is multiplied.
 *
 * Include the loaders first. They define tile_loader, with
 *   fetch_step(loader)            starts the loads of a step, and moves on to the next; zeros follow the last
 *   deposit_step(loader, stage)   writes what was fetched */
#pragma once

#include "arch/dot.cuh"
#include "parts/simt_shape.cuh"

enum { X_IS_SIGNED = IN_TYPE != TYPE_U8, W_IS_SIGNED = W_TYPE != TYPE_U8, FOUR_ONES = 0x01010101 };

typedef struct {
    u32 x[THREAD_M], w[THREAD_N];
} thread_words;

typedef struct {
    sum_type of_quads[ROW_QUADS][COLUMN_QUADS][16];
    s32 of_x[THREAD_M], of_w[THREAD_N]; /* each operand's own sums, which the other's zero point multiplies */
} thread_sums;

INLINE sum_type *sum_at(thread_sums *sums, int row, int column)
{
    return &sums->of_quads[row / 4][column / 4][row % 4 * 4 + column % 4];
}

INLINE void clear_sums(thread_sums *sums)
{
    UNROLL
    for (int at = 0; at < THREAD_M * THREAD_N; at++) {
        *sum_at(sums, at / THREAD_N, at % THREAD_N) = 0;
        sums->of_x[at / THREAD_N] = sums->of_w[at % THREAD_N] = 0;
    }
}

INLINE void read_words(thread_words *words, u32 stage, int word)
{
    const u32 x = stage + 4 * (u32)slot_of_sums(0), w = stage + 4 * (u32)first_column_of_thread();
    UNROLL
    for (int quad = 0; quad < ROW_QUADS; quad++)
        load_shared_x4(words->x + 4 * quad, x + line_offset(TILE_M, word) + 16 * LANES_M * (u32)quad);
    UNROLL
    for (int quad = 0; quad < COLUMN_QUADS; quad++)
        load_shared_x4(words->w + 4 * quad,
                       w + X_STAGE_BYTES + line_offset(TILE_N, word) + 16 * LANES_N * (u32)quad);
}

INLINE void multiply_words(thread_sums *sums, const thread_words *words)
{
    UNROLL
    for (int at = 0; at < ROW_QUADS * COLUMN_QUADS; at++) {
        const int down = at / COLUMN_QUADS, across = at % COLUMN_QUADS;
#if TYPE_IS_INTEGER(IN_TYPE)
        dot_bytes_4x4(sums->of_quads[down][across], words->x + 4 * down, words->w + 4 * across, X_IS_SIGNED,
                      W_IS_SIGNED);
#else
        fma_4x4(sums->of_quads[down][across], words->x + 4 * down, words->w + 4 * across);
#endif
    }
    UNROLL
    for (int row = 0; row < THREAD_M * HAS_W_ZERO_POINT; row++)
        sums->of_x[row] = dot_bytes(words->x[row], FOUR_ONES, sums->of_x[row], X_IS_SIGNED, true);
    UNROLL
    for (int column = 0; column < THREAD_N * HAS_X_ZERO_POINT; column++)
        sums->of_w[column] = dot_bytes(words->w[column], FOUR_ONES, sums->of_w[column], W_IS_SIGNED, true);
}

/* Adds term after term, and ends with the stages free. The first turn only loads, and the last fetches a step
 * that is not used: so the loaders are compiled once, which saves much of the compiler's time. */
INLINE void multiply_steps(thread_sums *sums, tile_loader *loader, int steps)
{
    thread_words words[2] = {{{0}, {0}}, {{0}, {0}}};
    u32 stage = shared_base();
    clear_sums(sums);
    NO_UNROLL
    for (int turn = 0; turn <= steps; turn++) {
        fetch_step(loader);
        if (turn > 0) {
            UNROLL
            for (int word = 1; word < STEP_WORDS; word++) {
                read_words(&words[word % 2], stage, word);
                multiply_words(sums, &words[(word - 1) % 2]);
            }
        }
        stage = 2 * shared_base() + STAGE_BYTES - stage;
        deposit_step(loader, stage);
        sync_block();
        read_words(&words[0], stage, 0);
        multiply_words(sums, &words[1]);
    }
    sync_block();
}
