/* A sum of products as a blocked matrix product whose factors are never built whole. A task owns a tile of
 * the result. For each block of terms it packs the right factor into panels that stay in the second-level
 * cache, and passes strips of the left factor over them. Loaders say what the rows, columns and terms are. */
#pragma once

#include "cpu/geometry.h"

/* An element's bits depend on `depth` and `slices`, and not on the tile's size or the threads. */
typedef struct {
    int64_t rows, columns; /* of a tile, which is one task; the columns are whole panels */
    int64_t depth;         /* terms of a block, at most WK_MICRO_MAX_DEPTH */
    int64_t slices;        /* equal parts of the sum, which a task takes in turn */
    int threads;
} wk_blocking;

typedef struct wk_loaders wk_loaders;

typedef struct {
    wk_problem problem; /* operand[WK_W] describes the filter that runs are given */
    const wk_loaders *loaders;
    int64_t rows, columns, terms;
    int64_t group_columns; /* that share their left factor */
    int64_t stretch;       /* columns that a tile may cross: all, or a group's */
    bool depthwise;        /* every column has a left factor of its own, and group_columns is all of them */
    bool reads_in_place;   /* the left factor is adjoining f32, and need not be packed */
    bool has_panels;       /* the right factor is packed already */

    wk_blocking blocking;
    const wk_microkernels *microkernels;
} wk_implicit_gemm;

/* Each gives all but the blocking and the microkernels. */
wk_implicit_gemm wk_forward_gemm(const wk_problem *problem); /* with WK_OP_BLANKS it has no terms */
wk_implicit_gemm wk_weight_gradient_gemm(const wk_problem *problem);

int64_t wk_count_tiles(const wk_implicit_gemm *gemm);

wk_status wk_implicit_gemm_run(const wk_implicit_gemm *gemm, const wk_buffers *buffers);
