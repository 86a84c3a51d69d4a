/* How kernels/weight_gradient_patch.cu divides a weight gradient, and what that costs. Tile M is 8 for each
 * of a block's slots, tile N its filters, and tile K the most pixels in a tile. */
#pragma once

#include "core/family.h"

enum {
    WK_PATCH_WARP_M = WK_FIRST_OWN_KNOB,
    WK_PATCH_WARP_N,
    WK_PATCH_WORKERS,
    WK_PATCH_STAGES,
    WK_PATCH_OVERLAP
};
enum {
    WK_PATCH_MOST_WARPS = 16,
    WK_PATCH_MOST_PAIRS = 16,
    WK_PATCH_MOST_SUMS = 144,
    WK_PATCH_MOST_PIXELS = 4096
};

/* What the knobs do not change. Axes are the depth, the height and the width. */
typedef struct {
    wk_problem problem; /* if it had no depth, its images have become that, so that a tile can hold several */
    int64_t packs, pack_octets, pack_filters, slots;
    int cell_channels;
    struct {
        int64_t slots, step;           /* of the patch, in pixels of x */
        int64_t pixel_step, slot_step; /* in places of the patch */
    } axes[3];
} wk_patch_layer;

typedef struct {
    int64_t lengths[3], tiles;
} wk_patch_tile;

/* As cell_box and cell_shape in the kernel. */
typedef struct {
    int64_t lengths[3], octets, pitch, bricks, bytes;
    int skew; /* columns before the first that is needed, so that pairs are aligned */
    int access, places, passes;
    int index_bits[3];
    bool places_first, is_held;
} wk_patch_box;

typedef struct {
    wk_patch_tile tile;
    wk_patch_box box[2]; /* of x and of dy */
    int64_t filter_tiles, slot_tiles;
    int threads, roles, blocks; /* the last are those that fit a multiprocessor */
    int64_t shared_bytes;
} wk_patch_layout;

wk_patch_layer wk_patch_layer_of(const wk_problem *problem);

/* The one with at most so many pixels that loads and multiplies the least in vain. */
wk_patch_tile wk_patch_tile_of(const wk_patch_layer *layer, int64_t pixels);

/* False if the knobs, which may hold any pinned value, are illegal. It leaves split_k aside. */
bool wk_patch_lay_out(const wk_patch_layer *layer, const wk_device_info *device, const int32_t *knob,
                      const wk_patch_tile *tile, wk_patch_layout *layout);

/* For the first kernel. */
double wk_patch_microseconds(const wk_patch_layer *layer, const wk_device_info *device, const int32_t *knob,
                             const wk_patch_layout *layout);

void wk_patch_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                         wk_config_list *list);
