/* The host's half of kernels/parts/bricks.cuh and brick_tiles.cuh. */
#pragma once

#include "cuda/families/direct_tier.h"

/* One of brick_access.h, for boxes that take every `step`th column of the tensor. */
int wk_bricks_access(const wk_tensor *tensor, int64_t step);

/* The kernel has the bytes from one channel, slice, row or column of a box to the next in an int. */
bool wk_bricks_strides_fit(const wk_tensor *tensor, int64_t depth_step, int64_t row_step,
                           int64_t column_step);

/* The family fills in the first part, and wk_bricks_arrange the rest. */
typedef struct {
    bool in_planes;
    bool shares_inputs;          /* between warps, so that none may overwrite them */
    int channels, rows, columns; /* of a tile */
    int skew, patch_columns, ahead;

    int patch_rows;
    int64_t plane_pitch, octet_pitch, column_pitch, results_start, bytes;
} wk_bricks;

/* NULL, or the reason why a problem's x cannot be moved in bricks and multiplied. */
const char *wk_bricks_limit(const wk_problem *problem);

void wk_bricks_arrange(const wk_direct_view *view, wk_bricks *bricks);

/* What a patch needs if it is read in pairs. */
int wk_bricks_skew(const wk_direct_view *view);
bool wk_bricks_read_pairs(const wk_direct_view *view);

void wk_bricks_propose_ahead(const wk_direct_view *view, bool in_planes, int knob, wk_proposals *proposals);

/* Starts a layout with the tile, the shared memory and the work and registers that moving takes. False if
 * `ahead` is illegal, or the tensors' strides are too long for the kernel. */
bool wk_bricks_lay_out(const wk_direct_view *view, const wk_bricks *bricks, int threads,
                       wk_direct_layout *layout);

void wk_bricks_define(const wk_direct_view *view, const wk_bricks *bricks, wk_kernel_spec *spec);
