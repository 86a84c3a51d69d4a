/* What the implicit GEMM and its loaders share. */
#pragma once

#include "cpu/implicit_gemm.h"

enum {
    WK_SLAB_ROWS = 8 * WK_MICRO_ROWS, /* packed at a time, so that transposing reads whole cache lines */
    WK_SLAB_COLUMNS = 32,             /* the most that a depthwise slab has */
    WK_NOT_WRITTEN = -1
};

/* Columns that are evenly spaced in the output and the addend. */
typedef struct {
    int64_t count;
    wk_row y, addend; /* less the offset of a row */
} wk_piece;

/* A task's work. Its arrays are in the thread's scratch memory. */
typedef struct {
    const wk_implicit_gemm *gemm;
    const wk_problem *problem;
    const wk_buffers *buffers;
    wk_span rows, columns;

    /* Where the results go. */
    int64_t *y_offsets, *addend_offsets; /* of each row; the first may be WK_NOT_WRITTEN */
    wk_piece *pieces;
    int64_t piece_count;

    /* What is being summed. The columns lie in one group. */
    int64_t group;
    wk_span block_columns, block_terms;
    wk_strip strip;

    /* For the loaders. The lists have room for the tile's rows, its columns or a block's terms. */
    wk_field *fields;
    wk_tap *taps;
    int64_t tap_count;
    int64_t *offsets;
    float *zero_points;
    wk_run *runs;
    float *slab, *panels;
} wk_tile;

struct wk_loaders {
    void (*start_tile)(wk_tile *t);              /* says where the results go */
    void (*load_panels)(wk_tile *t);             /* into `panels`, unless it points the strip at others */
    void (*load_strip)(wk_tile *t, int64_t row); /* its runs; `row` counts within the tile, and rises */
};

/* Padding, for any run or any depthwise row. It is multiplied like any other zero, as on a GPU. */
extern const float wk_zeros[WK_MICRO_MAX_DEPTH];

/* Whether the depthwise microkernel, which reads whole vectors, can take the block's x where it is. */
static inline bool wk_block_reads_in_place(const wk_tile *t)
{
    return t->gemm->reads_in_place &&
           (!t->gemm->depthwise || t->block_columns.count % t->gemm->microkernels->lanes == 0);
}

static inline wk_packing wk_panels_from(const wk_tile *t, int64_t term, int64_t column)
{
    return (wk_packing){t->panels + term * WK_MICRO_COLUMNS, WK_MICRO_COLUMNS, t->strip.panel_stride, column};
}

/* The slab's rows from `column` on. They are a cache line longer than the deepest block, or else a power of
 * two would put them all in a few of the cache's sets. */
static inline wk_packing wk_slab_from(const wk_tile *t, int64_t column)
{
    return (wk_packing){t->slab, t->gemm->blocking.depth + WK_MICRO_COLUMNS, WK_MICRO_COLUMNS, column};
}

/* The depthwise slab has such a matrix for each tap, with a row for each of `pixels`. */
static inline wk_packing wk_slab_of_tap(const wk_tile *t, int64_t tap, int64_t pixels)
{
    return (wk_packing){t->slab + tap * pixels * WK_SLAB_COLUMNS, WK_SLAB_COLUMNS, WK_MICRO_COLUMNS, 0};
}

/* Makes one run of the slab's rows for this strip. */
void wk_run_from_slab(wk_tile *t, int64_t row);

/* The offset in x of the block's first channel. */
int64_t wk_block_start_in_x(const wk_tile *t);

/* Packs what lies under a tap: a row for each field, and a column for each channel. Those are the tap's, or
 * in a depthwise product the block's. */
void wk_pack_inputs(const wk_tile *t, const wk_field *fields, int64_t count, const wk_tap *tap,
                    wk_packing to);

/* Reads part of an operand that has a value for each channel, or `otherwise` if there is none. */
void wk_load_columns(const wk_tile *t, wk_operand operand, wk_span columns, float otherwise, float *values);
