/* The host's half of the wgmma main loop: its knobs, and what follows from them for a given product.
 * wgmma_layout.c says what is legal, wgmma_search.c what is worth trying, and wgmma_cost.c how fast it is. */
#pragma once

#include "conv_wgmma.h"
#include "core/family.h"

enum {
    WK_LOADER = WK_FIRST_OWN_KNOB, /* LOADER_* */
    WK_GROUPS,
    WK_TEAMS,
    WK_BLOCKS,
    WK_SHARE,    /* SHARE_* */
    WK_RESIDENT, /* 1 keeps a tile's filter in shared memory for all of a block's tiles */
    WK_STORE,    /* WK_STORE_* */
    WK_STAGES,   /* of x; the filter's follow from them */
    WK_OVERLAP,  /* 1 for programmatic dependent launch */

    WK_MEET, /* WK_MEET_*: where split sums are added */
    WK_FOLD, /* WK_FOLD_*: see conv_wgmma_operands.h */
    WK_WGMMA_KNOBS
};

/* From registers; through two buffers for each warp; through buffers for the whole tile; turned over; through
 * a buffer that the warp copies out itself. */
enum { WK_STORE_DIRECT, WK_STORE_BOXES, WK_STORE_TILE, WK_STORE_PIXELS, WK_STORE_ROWS };

enum { WK_MEET_CLUSTER, WK_MEET_MEMORY };

/* Indices are 32-bit, with room for the tiles that hang over an edge. */
enum { WK_WGMMA_MAX_INDEX = INT32_MAX - 4096 };

/* A term's row in a load of LOADER_STRIP. */
enum { WK_STRIP_BYTES = 128 };

enum { WK_FOLD_NONE, WK_FOLD_WIDTH, WK_FOLD_WINDOW };

extern const wk_knob wk_wgmma_knobs[];

/* How the copy engine can see y or the addend. A loader that pads the images needs only the first. */
enum { WK_REACH_NONE, WK_REACH_PLANES, WK_REACH_MATRIX };

/* A problem as the main loop sees it: rows x columns sums, each over taps x channels terms. */
typedef struct {
    int rows, columns, channels, taps;
    int groups;                    /* of columns, each with `channels` channels of its own */
    int filter_images;             /* 0, or the images if each has a filter of its own */
    int x_bits, w_bits, y_bits;    /* w's as the Tensor Cores read it */
    unsigned loaders;              /* a bit for each LOADER_* that can fetch x */
    int gather_bytes;              /* of a copy of LOADER_GATHER */
    int gather_line_bytes;         /* of its windows, that are adjacent in x */
    int patch_taps;                /* that one load serves */
    int slabs;                     /* of LOADER_PATCH or LOADER_STRIP, which pad the image's edges */
    int patch_width, patch_height; /* in input pixels */
    bool promotes;                 /* each step's sums move to f32 */
    int w_block_columns;           /* the most in one load of a transposed w, or else 0 */
    bool is_like_gradient;         /* one product of two transposed operands, as a weight gradient is */
    bool turns_windows;            /* threads transpose both, since they have 32 bits */
    bool must_meet_in_memory;      /* y is beyond the reach of the kernel */
    bool has_addend;
    int y_reach, addend_reach;
    int channel_run;         /* channels in one access to y; 0 if they do not adjoin */
    int line_run, image_run; /* pixels, within a line or an image; 0 if they are not adjacent */
    int channel_vectors;     /* the bias and the scales */
    double input_bytes;      /* of x and w, that must come from memory */
} wk_wgmma_product;

typedef struct {
    int threads, cluster_blocks, math_registers, loader_registers, launch_registers;
    int store_bytes, store_boxes, store_buffers; /* of a box, and a warp's for one tile */
    bool addend_by_copy;
    int pixel_run, store_run;
    int steps_per_load, x_slab_bytes;
    int x_box_rows;                               /* of one load of LOADER_MATRIX or LOADER_IM2COL */
    int jobs, jobs_across, panel_width, clusters; /* the last for each slice that meets in memory */
    int slices_in_memory, loads; /* 1 if none do; the loads of x for a whole tile, over all slices */

    pipeline_args pipeline;
    unsigned shared_bytes;
} wk_wgmma_layout;

static inline bool wk_wgmma_pads_images(const wk_wgmma_product *product, int loader)
{
    return loader == LOADER_PATCH || loader == LOADER_STRIP || product->filter_images > 0;
}

static inline bool wk_wgmma_reaches(const wk_wgmma_product *product, int loader, int reach)
{
    return reach >= (wk_wgmma_pads_images(product, loader) ? WK_REACH_PLANES : WK_REACH_MATRIX);
}

static inline bool wk_wgmma_meets_in_memory(const int32_t *knob)
{
    return knob[WK_MEET] == WK_MEET_MEMORY;
}

static inline int wk_wgmma_block_columns(const wk_wgmma_product *product, const int32_t *knob)
{
    return product->w_block_columns > 0 && knob[WK_TILE_N] % product->w_block_columns != 0
               ? 32
               : product->w_block_columns;
}

/* The matrix's rows, with those that a loader adds. */
int64_t wk_wgmma_rows(const wk_wgmma_product *product, const int32_t *knob);

/* What is left for the kernel where split sums meet in memory: to store them as they are. */
wk_wgmma_product wk_wgmma_slice_product(const wk_wgmma_product *product);

/* False if the knobs are not legal for this product on this device. If knob[WK_STAGES] is WK_UNPINNED it
 * takes a good number that fits, which is then in layout->pipeline.x.stages. */
bool wk_wgmma_lay_out(const wk_wgmma_product *product, const wk_device_info *device, const int32_t *knob,
                      wk_wgmma_layout *layout);

schedule_args wk_wgmma_schedule(const wk_wgmma_product *product, const int32_t *knob,
                                const wk_wgmma_layout *layout);

/* `base` gives the configurations their workspace, and the time of any other launches. Adding sums that meet
 * in memory is not among those. */
void wk_wgmma_search(const wk_wgmma_product *product, const wk_device_info *device, const wk_config *base,
                     const wk_config *pins, wk_config_list *list);

double wk_wgmma_microseconds(const wk_wgmma_product *product, const wk_device_info *device,
                             const int32_t *knob, const wk_wgmma_layout *layout);
