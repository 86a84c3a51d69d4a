/* The host's side of the mma tier's main loop, which knows a problem only as a product of matrices. */
#pragma once

#include "core/family.h"

enum {
    WK_WARP_M = WK_FIRST_OWN_KNOB,
    WK_WARP_N,
    WK_MMA_STAGES,
    WK_MMA_STORE,
    WK_MMA_PERSISTENT,
    WK_MMA_OVERLAP,
    WK_MMA_FIRST_FREE_KNOB
};

enum { WK_MMA_DIRECT, WK_MMA_STAGED };
extern const char *const wk_mma_store_words[];

/* Their entries in a family's table. */
#define WK_MMA_KNOBS                                                            \
    {.name = "warp_m"}, {.name = "warp_n"}, {.name = "stages"},                 \
        {.name = "store", .words = wk_mma_store_words}, {.name = "persistent"}, \
    {                                                                           \
        .name = "overlap", .at_run_time = true                                  \
    }

/* How a thread loads an operand, in elements; kernels/parts/gather_loaders.cuh explains the three sizes. */
typedef struct {
    int piece, run, access;
    int passes;        /* the thread's rows, once the tile is known */
    int lines;         /* where stages are transposed, the terms among which those passes fall */
    int row_registers; /* for each of its rows; none if they are evenly spaced */
    bool has_taps;     /* a term's place takes divisions to find */
    bool by_rows;      /* neighbouring lanes have neighbouring rows */
    bool splits_lines; /* a step's part of a row may lie across two lines of 128 bytes */
    int skipped;       /* elements that are fetched in vain with each one, where lanes read far apart */
} wk_mma_share;

typedef struct {
    int target;   /* a compute capability */
    int64_t rows; /* of each of `count` products */
    int columns, terms, count;
    int bits, y_bits;   /* of an element in memory */
    int widening;       /* 2 if the instruction's elements have twice the bits, or else 1 */
    wk_mma_share a, b;  /* the widest that the layouts allow */
    bool is_transposed; /* a piece runs across the rows; the kernel then has a direct store for any y */
    int y_access;       /* the most elements in one store */
    bool y_by_columns;  /* which are adjacent down a column, and not along a row */
    bool y_is_matrix;   /* its rows are evenly spaced, and so are the addend's */
    bool has_zero_points, has_addend;
    int channel_values;  /* that the epilogue holds for each column */
    double memory_bytes; /* the least that must be read and written */
} wk_mma_product;

/* What follows from a product and the knobs. */
typedef struct {
    wk_mma_share a, b;
    int y_access;
    int threads, row_bytes, slice_bytes, steps;
    int blocks_per_processor;
    unsigned shared_bytes;
    int64_t jobs, blocks; /* a job is a tile, or one split of it */
} wk_mma_layout;

static inline bool wk_mma_has_async_copy(const wk_mma_product *product)
{
    return product->target >= 80;
}

static inline bool wk_mma_copies_directly(const wk_mma_product *product, wk_mma_share share)
{
    return wk_mma_has_async_copy(product) && share.access == share.piece;
}

/* NULL if the target has an instruction for the problem's types, or else the reason. */
const char *wk_mma_type_limit(const wk_problem *problem);

/* More than one only for long sums with zero points. */
int64_t wk_mma_least_splits(const wk_mma_product *product, int tile_k);

/* False if the knobs are not legal. */
bool wk_mma_lay_out(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                    wk_mma_layout *layout);

/* The constants of the main loop, and those that all its loaders have. */
void wk_mma_add_defines(const int32_t *knob, const wk_mma_layout *layout, wk_kernel_spec *spec);

/* For one multiprocessor and one cycle. */
typedef struct {
    int from_capability;
    double f16_products, memory_bytes;
} wk_chip_rates;

/* Of the device that runs the kernel, whatever its target. Only Hopper's are measured. */
wk_chip_rates wk_chip_rates_of(const wk_device_info *device);

/* For the kernel with the main loop alone. */
double wk_mma_microseconds(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                           const wk_mma_layout *layout);

/* Calls `visit` with each configuration worth trying: `base`, with the tier's knobs and its time added. */
typedef void wk_mma_visitor(void *context, wk_config *config);
void wk_mma_search(const wk_mma_product *product, const wk_device_info *device, const wk_config *base,
                   const wk_config *pins, wk_mma_visitor *visit, void *context);
