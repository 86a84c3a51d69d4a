/* What the parts of the conv_stem family share: conv_stem.c launches kernels/conv_stem.cu, and stem_search.c
 * finds its configurations. */
#pragma once

#include "core/family.h"

enum { WK_STEM_WARP_M = WK_FIRST_OWN_KNOB, WK_STEM_BLOCKS, WK_STEM_ROWS, WK_STEM_COLUMNS, WK_STEM_OVERLAP };

/* How the terms fall into cells. */
typedef struct {
    int channels, taps; /* in a cell */
    int planes;         /* of a patch */
    int row_slots, slots, steps;
    int column_step;
} wk_stem_cells;

typedef struct {
    wk_stem_cells cells;
    int threads, lines_at_once;
    int channel_run, pixel_run;
    int64_t tiles_across, tiles_down, tiles, filter_tiles, grid;
    int64_t patch_width, patch_height;
    int64_t filter_offset, patch_offset, shared_bytes;
} wk_stem_layout;

wk_stem_cells wk_stem_cells_of(const wk_problem *problem);

/* False if the knobs, which may hold any pinned value, are not legal. */
bool wk_stem_lay_out(const wk_problem *problem, const wk_device_info *device, const int32_t *knob,
                     wk_stem_layout *layout);

void wk_stem_search(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                    wk_config_list *list);
