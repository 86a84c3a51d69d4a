/* How long a kernel of the simt tier should take. A scheduler issues one instruction a cycle, so the model
 * counts instructions. The counts come from the disassembly; the rest are estimates. */
#include "core/arithmetic.h"
#include "cuda/families/fitted.h"
#include "cuda/families/simt_tier.h"

#include <math.h>

typedef struct {
    double launch_microseconds, overlap_saves_microseconds;
    double issue_efficiency;
    double memory_bytes, cache_bytes;                   /* for each multiprocessor, in a microsecond */
    double load_wait, barrier_wait, start_and_end_wait; /* cycles in which a warp waits */
} simt_model;

FITTED simt_model wk_simt_model = {
    .launch_microseconds = 2,
    .overlap_saves_microseconds = 0.5,
    .issue_efficiency = 0.92,
    .memory_bytes = 25e3,
    .cache_bytes = 40e3,
    .load_wait = 600,
    .barrier_wait = 80,
    .start_and_end_wait = 2000,
};

FITTED simt_model wk_simt_gradient_model = {
    .launch_microseconds = 2,
    .overlap_saves_microseconds = 0.5,
    .issue_efficiency = 0.92,
    .memory_bytes = 25e3,
    .cache_bytes = 40e3,
    .load_wait = 600,
    .barrier_wait = 80,
    .start_and_end_wait = 2000,
};
#define MODEL (*(product->is_over_pixels ? &wk_simt_gradient_model : &wk_simt_model))

static const double cycles_per_microsecond = 1750;

enum { SCHEDULERS = 4, SECTOR_BITS = 256 };

/* Instructions. */
enum { AT_START = 450, IN_STEP = 20, FOR_LOAD = 3, FOR_TAP = 90, FOR_TAP_AND_ROW = 12 };
enum { FOR_SUM_IN_QUAD = 4, FOR_SUM_ALONE = 7 };

typedef struct {
    double issuing, waiting;
} warp_cycles;

/* Turing and the A100 have 16 lanes of FFMA in a scheduler, and all have 16 of dp4a. */
static int cycles_per_product(const wk_simt_product *product)
{
    return product->is_integer || product->compute_capability <= 80 ? 2 : 1;
}

/* Of one piece. Single elements of rows that adjoin are measured to cost half as much as other loads. */
static double load_instructions(const wk_simt_operand *operand, int piece, int access)
{
    return (double)FOR_LOAD * piece / access / (operand->rows_adjoin && access == 1 ? 2 : 1);
}

static double loader_instructions(const wk_simt_product *product, const int32_t *knob,
                                  const wk_simt_layout *layout)
{
    const int rows = layout->x_rows + layout->w_rows,
              words = rows * layout->piece / wk_simt_word_terms(product);
    const double loads = load_instructions(&product->x, layout->piece, layout->x_access) * layout->x_rows +
                         load_instructions(&product->w, layout->piece, layout->w_access) * layout->w_rows;
    const bool widens = product->x.bits != 32 && product->x.bits != 8;
    const double new_taps =
        product->is_over_pixels ? 1 : fmin((double)knob[WK_TILE_K] / (double)layout->padded_channels, 1);
    return IN_STEP + loads + words * (1 + widens) + new_taps * (FOR_TAP + FOR_TAP_AND_ROW * rows);
}

static warp_cycles cycles_of_warp(const wk_simt_product *product, const int32_t *knob,
                                  const wk_simt_layout *layout)
{
    const int words = knob[WK_TILE_K] / wk_simt_word_terms(product), sums = knob[WK_SIMT_SUMS];
    const int products = words * (sums + (product->w.has_zero_point ? layout->thread_m : 0) +
                                  (product->x.has_zero_point ? layout->thread_n : 0));
    const double reads = words * (layout->thread_m + layout->thread_n) / 4.0;
    /* Shared memory serves all the schedulers, and takes two cycles for each read. */
    const double step = fmax(fmax(products * cycles_per_product(product), 2 * SCHEDULERS * reads),
                             products + reads + loader_instructions(product, knob, layout));
    const double steps = (double)(wk_divide_up(layout->steps, knob[WK_SPLIT_K]) * product->passes);
    return (warp_cycles){
        AT_START + steps * step + sums * (product->stores_quads ? FOR_SUM_IN_QUAD : FOR_SUM_ALONE),
        MODEL.start_and_end_wait + steps * (MODEL.barrier_wait + fmax(MODEL.load_wait - step, 0)),
    };
}

/* The warps of a scheduler hide one another's waits. */
static double cycles_of_wave(const wk_simt_product *product, warp_cycles warp, int64_t blocks, int threads)
{
    const double warps = (double)wk_divide_up(blocks * threads / 32, SCHEDULERS);
    return blocks == 0 ? 0
                       : fmax(warps * warp.issuing / MODEL.issue_efficiency + warp.waiting / warps,
                              warp.issuing + warp.waiting);
}

static double bytes_from_cache(const wk_simt_product *product, const int32_t *knob,
                               const wk_simt_layout *layout)
{
    const int64_t bits =
        wk_min(knob[WK_TILE_M], product->rows) * (product->x.scattered ? SECTOR_BITS : product->x.bits) +
        wk_min(knob[WK_TILE_N], product->columns) * (product->w.scattered ? SECTOR_BITS : product->w.bits);
    return (double)bits / 8 * (double)(product->taps * product->channels) * (double)layout->blocks /
           knob[WK_SPLIT_K];
}

double wk_simt_microseconds(const wk_simt_product *product, const wk_device_info *device, const int32_t *knob,
                            const wk_simt_layout *layout)
{
    const int64_t resident =
        wk_min(layout->resident, device->shared_bytes_per_processor / layout->shared_bytes);
    int64_t blocks = wk_divide_up(layout->blocks, device->processors); /* on the busiest multiprocessor */
    /* Blocks that start early go wherever there is room, and so spread less evenly. */
    blocks += knob[WK_SIMT_OVERLAP] && blocks < resident;
    /* With two warps on a scheduler, blocks end together. Their successors then fill one multiprocessor after
     * the other, so the last wave is as slow as a full one. */
    if (blocks > resident && wk_divide_up(resident * layout->threads / 32, SCHEDULERS) <= 2)
        blocks = wk_round_up(blocks, resident);

    const warp_cycles warp = cycles_of_warp(product, knob, layout);
    const int64_t full_waves = blocks / resident;
    const double cycles = (double)full_waves * cycles_of_wave(product, warp, resident, layout->threads) +
                          cycles_of_wave(product, warp, blocks % resident, layout->threads);
    const double traffic = fmax(product->bytes / MODEL.memory_bytes,
                                bytes_from_cache(product, knob, layout) / MODEL.cache_bytes);
    return MODEL.launch_microseconds - knob[WK_SIMT_OVERLAP] * MODEL.overlap_saves_microseconds +
           fmax(cycles / cycles_per_microsecond, traffic / device->processors);
}
