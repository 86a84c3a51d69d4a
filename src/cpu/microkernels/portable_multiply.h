/* Strips of products, in the compiler's generic vectors, a tile of registers at a time.
 *
 * Integers are multiplied as floats too: that is exact up to WK_MICRO_MAX_DEPTH, and no integer product that
 * portable C can express is as fast. */
#pragma once

#include "cpu/microkernels/microkernels.h"

typedef float real_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef real_vector real_vector_in_memory __attribute__((aligned(sizeof(float)), may_alias));

/* The sums take three quarters of the registers. Tiles of fewer rows or vectors serve the edges. */
enum { LANES = VECTOR_BYTES / sizeof(float), VECTORS = VECTOR_REGISTERS / 8, FEW_ROWS = 4 };

/* A depthwise product waits for memory rather than for arithmetic. With few rows it reads and writes nearly
 * in the order that the processor's prefetchers expect. */
enum { DEPTHWISE_ROWS = 3, DEPTHWISE_VECTORS = 4 };

/* The build forbids fusing a multiplication with an addition. Here, and only here, it is wanted. */
#ifdef __clang__
#define MAY_FUSE
#define MAY_FUSE_HERE _Pragma("STDC FP_CONTRACT ON")
#else
/* Where GCC schedules before it allocates registers, as on aarch64, it loads so early that sums spill. */
#define MAY_FUSE __attribute__((optimize("fp-contract=fast", "no-schedule-insns")))
#define MAY_FUSE_HERE
#endif

/* The tile stays in registers only if every index into it is a constant. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 8")
#endif
#define SPECIALISED MAY_FUSE __attribute__((always_inline)) static inline

SPECIALISED void load_weights(const float *panels, int64_t panel_stride, int64_t vectors,
                              real_vector *weights)
{
    UNROLL
    for (int64_t j = 0; j < vectors; j++)
        weights[j] = *(const real_vector_in_memory *)(panels + j * LANES / WK_MICRO_COLUMNS * panel_stride +
                                                      j * LANES % WK_MICRO_COLUMNS);
}

SPECIALISED const float *panels_from(const wk_strip *strip, uint64_t column)
{
    return strip->panels + (int64_t)(column / WK_MICRO_COLUMNS) * strip->panel_stride +
           column % WK_MICRO_COLUMNS;
}

SPECIALISED void put_row(const wk_strip *strip, int64_t row, int64_t column, int64_t vectors,
                         real_vector *values)
{
    if (strip->before) {
        const float *before = strip->before + row * strip->before_stride + column;
        UNROLL
        for (int64_t j = 0; j < vectors; j++)
            values[j] += ((const real_vector_in_memory *)before)[j];
    }
    real_vector_in_memory *sums = (real_vector_in_memory *)(strip->sums[row] + column);
    UNROLL
    for (int64_t j = 0; j < vectors; j++)
        sums[j] = values[j];
}

/* ---- Dense ----------------------------------------------------------------------------------------- */

SPECIALISED void add_term(const wk_run *run, int64_t term, const float *panels, int64_t panel_stride,
                          int64_t rows, int64_t vectors, real_vector tile[WK_MICRO_ROWS][VECTORS])
{
    MAY_FUSE_HERE
    real_vector weights[VECTORS];
    load_weights(panels, panel_stride, vectors, weights);
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t j = 0; j < vectors; j++)
            tile[i][j] += run->row[i][term] * weights[j];
    }
}

SPECIALISED void multiply_tile(const wk_strip *strip, int64_t column, int64_t rows, int64_t vectors)
{
    const float *panels = panels_from(strip, (uint64_t)column);
    real_vector tile[WK_MICRO_ROWS][VECTORS];
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t j = 0; j < vectors; j++)
            tile[i][j] = (real_vector){0};
        if (strip->before)
            __builtin_prefetch(strip->before + i * strip->before_stride + column);
        __builtin_prefetch(strip->sums[i] + column, 1);
    }
    for (const wk_run *run = strip->runs; run < strip->runs + strip->run_count; run++)
        for (int64_t term = 0; term < run->count; term++, panels += WK_MICRO_COLUMNS)
            add_term(run, term, panels, strip->panel_stride, rows, vectors, tile);
    UNROLL
    for (int64_t i = 0; i < rows; i++)
        put_row(strip, i, column, vectors, tile[i]);
}

SPECIALISED void multiply_rows(const wk_strip *strip, int64_t rows)
{
    const int64_t vectors = (strip->columns + LANES - 1) / LANES;
    int64_t done = 0;
    for (; done + VECTORS <= vectors; done += VECTORS)
        multiply_tile(strip, done * LANES, rows, VECTORS);
    if (VECTORS > 2 && done + 2 <= vectors) {
        multiply_tile(strip, done * LANES, rows, 2);
        done += 2;
    }
    if (done < vectors)
        multiply_tile(strip, done * LANES, rows, 1);
}

MAY_FUSE static void multiply(const wk_strip *strip)
{
    if (strip->rows > FEW_ROWS)
        multiply_rows(strip, WK_MICRO_ROWS);
    else
        multiply_rows(strip, FEW_ROWS);
}

/* ---- Depthwise ------------------------------------------------------------------------------------- */

SPECIALISED void multiply_depthwise_tile(const wk_strip *strip, int64_t row, int64_t column, int64_t vectors)
{
    MAY_FUSE_HERE
    const float *panels = panels_from(strip, (uint64_t)column);
    real_vector tile[DEPTHWISE_ROWS][DEPTHWISE_VECTORS];
    UNROLL
    for (int64_t i = 0; i < DEPTHWISE_ROWS; i++) {
        UNROLL
        for (int64_t j = 0; j < vectors; j++)
            tile[i][j] = (real_vector){0};
    }
    for (const wk_run *run = strip->runs; run < strip->runs + strip->run_count;
         run++, panels += WK_MICRO_COLUMNS) {
        real_vector weights[DEPTHWISE_VECTORS];
        load_weights(panels, strip->panel_stride, vectors, weights);
        UNROLL
        for (int64_t i = 0; i < DEPTHWISE_ROWS; i++) {
            const real_vector_in_memory *inputs = (const real_vector_in_memory *)(run->row[row + i] + column);
            UNROLL
            for (int64_t j = 0; j < vectors; j++)
                tile[i][j] += inputs[j] * weights[j];
        }
    }
    UNROLL
    for (int64_t i = 0; i < DEPTHWISE_ROWS; i++)
        put_row(strip, row + i, column, vectors, tile[i]);
}

MAY_FUSE static void multiply_depthwise(const wk_strip *strip)
{
    const int64_t vectors = (strip->columns + LANES - 1) / LANES;
    for (int64_t row = 0; row < strip->rows; row += DEPTHWISE_ROWS) {
        int64_t done = 0;
        for (; done + DEPTHWISE_VECTORS <= vectors; done += DEPTHWISE_VECTORS)
            multiply_depthwise_tile(strip, row, done * LANES, DEPTHWISE_VECTORS);
        if (done + 2 <= vectors) {
            multiply_depthwise_tile(strip, row, done * LANES, 2);
            done += 2;
        }
        if (done < vectors)
            multiply_depthwise_tile(strip, row, done * LANES, 1);
    }
}
