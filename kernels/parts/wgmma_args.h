/* The run-time arguments of the wgmma tier's parts. The host includes this file too. */
#pragma once

#include "parts/divisor.h"

#define SHARE_NONE 0
#define SHARE_X 1 /* a cluster's two blocks have the same pixels, and each loads half of them for both */
#define SHARE_W 2 /* they have the same output channels */

enum {
    SLAB_ROWS = 64, /* one instruction's rows; each warp holds 16 of them */
    RING_BARRIER_BYTES = 16,
    SPLIT_PIECE_BYTES = 512,
};

/* For store_pixels.cuh: a warpgroup's columns in shared memory, and the bytes of one. The gap spreads a
 * warp's stores over the banks. */
#define TURNED_COLUMNS_OF(slabs) ((slabs) > 1 ? 16 : 32)
#define TURNED_PITCH_OF(slabs) (4 * SLAB_ROWS * (slabs) + 16)

/* Places are offsets into the block's shared memory. */
typedef struct {
    unsigned stages, stage_bytes, first_stage, first_barrier;
    unsigned load_bytes;             /* what arrives in a stage; it may be less than the stage holds */
    unsigned tile_laps, tile_stages; /* a tile takes the ring this many times round, and this many more */
} ring_args;

/* A job is one cluster's work: a tile, or with sharing two. Jobs go through panels of columns, so that the
 * tiles at work share their operands in L2, and within a panel along the columns first. */
typedef struct {
    int rows, columns, clusters, last_panel;
    divisor jobs, panel_jobs;
    divisor jobs_across, last_jobs_across; /* of a panel */
    int slice_loads, longer_slices; /* split-K: x loads in a slice, and how many slices have one more */
    long long slice_elements;       /* SLICES_IN_MEMORY: from one slice's y to the next */
} schedule_args;

typedef struct {
    ring_args x, w;
    int filter_is_resident;  /* the w ring holds a tile's whole filter, loaded once */
    unsigned output_staging; /* of the stores, or of the split sums */
    unsigned turn_barriers;  /* one for each team */
    unsigned split_barrier;
    unsigned addend_barriers; /* one for each warp */
} pipeline_args;
