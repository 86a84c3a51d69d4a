/* A model of the mma main loop's time. The slowest of a multiprocessor's resources sets the pace of a step, a
 * block that is alone must wait for its loads, and the GPU's memory sets a floor. It knows no particular
 * layer. */
#include "cuda/families/fitted.h"
#include "cuda/families/mma_tier.h"

#include <math.h>

/* Times are in cycles, and rates are for one multiprocessor and one cycle. */
typedef struct {
    double launch_microseconds;
    double split_microseconds, split_bytes; /* of the kernel that adds the splits */
    double l2_bytes, half_line_factor,
        ragged_load_factor; /* for rows of 64 bytes, and ones that split lines */
    double mma_slots, widening_slots, access_slots, held_slots, run_slots; /* of a scheduler */
    double narrow_access, scattered_access; /* what they take of the L1 cache */
    double load_latency, early_share;       /* the part of a step that is left when its loads start */
    double held_latency;                    /* of loads into registers */
    double addend_latency;                  /* for each 32 columns of a warp */
    double start, fill_share;               /* of a block; what filling a stage adds, in fetches */
    double job, job_rows;                   /* for four warps; and to find their rows */
    double job_sum, staged_sum, column_sum; /* for each sum; what staging adds, and staging by columns */
    double store_bytes, ragged_store_factor, store_access;
    double uneven_share; /* of the empty places in their last round, which persistent blocks do not gain */
    double memory_share; /* of the chip's rate */
    /* Memory is slower for blocks that stop loading between jobs, narrow loads, and stores of parts of
     * sectors. */
    double drained_factor, narrow_factor, sector_factor;
} mma_model;

/* Fitted on an H200. */
FITTED mma_model wk_mma_model = {
    .launch_microseconds = 1.55,
    .split_microseconds = 1.17,
    .split_bytes = 8.15,
    .l2_bytes = 52.8,
    .half_line_factor = 1.36,
    .ragged_load_factor = 1.29,
    .mma_slots = 3.85,
    .widening_slots = 11.6,
    .access_slots = 16.6,
    .held_slots = 0.443,
    .run_slots = 13.6,
    .narrow_access = 1.46,
    .scattered_access = 6.21,
    .load_latency = 976,
    .early_share = 0.546,
    .held_latency = 610,
    .addend_latency = 2000,
    .start = 364,
    .fill_share = 0.198,
    .job = 139,
    .job_rows = 265,
    .job_sum = 0.0429,
    .staged_sum = 0.0287,
    .column_sum = 0.103,
    .store_bytes = 43.2,
    .ragged_store_factor = 3.58,
    .store_access = 0.00798,
    .uneven_share = 0.653,
    .memory_share = 1.24,
    .drained_factor = 1.4,
    .narrow_factor = 2.19,
    .sector_factor = 1.52,
};

/* A weight gradient has other loaders and far longer sums. Fitted on an H100. */
FITTED mma_model wk_mma_gradient_model = {
    .launch_microseconds = 1.65,
    .split_microseconds = 1.03,
    .split_bytes = 7.54,
    .l2_bytes = 76.6,
    .half_line_factor = 1.36,
    .ragged_load_factor = 1.29,
    .mma_slots = 3.66,
    .widening_slots = 11.6,
    .access_slots = 23.3,
    .held_slots = 0.443,
    .run_slots = 12.8,
    .narrow_access = 0.928,
    .scattered_access = 6.21,
    .load_latency = 967,
    .early_share = 0.471,
    .held_latency = 610,
    .addend_latency = 2e+03,
    .start = 547,
    .fill_share = 0.638,
    .job = 118,
    .job_rows = 216,
    .job_sum = 0.0359,
    .staged_sum = 0.0287,
    .column_sum = 0.103,
    .store_bytes = 42.6,
    .ragged_store_factor = 3.58,
    .store_access = 0.00825,
    .uneven_share = 0.653,
    .memory_share = 0.85,
    .drained_factor = 1.4,
    .narrow_factor = 1.83,
    .sector_factor = 1.52,
};
#define MODEL (*(product->is_transposed ? &wk_mma_gradient_model : &wk_mma_model))

/* Finding a pixel takes about twice the instructions of finding a tap. */
enum { PIXEL_RUNS = 2 };
enum { SCHEDULERS = 4, SHARED_BYTES = 128, CYCLES_PER_MICROSECOND = 1700 };

wk_chip_rates wk_chip_rates_of(const wk_device_info *device)
{
    static const wk_chip_rates chips[] = {{120, 512, 6}, {100, 1024, 26}, {90, 1365, 19},
                                          {86, 512, 6},  {80, 1024, 9},   {0, 512, 5}};
    const wk_chip_rates *chip = chips;
    while (chip->from_capability > device->compute_capability)
        chip++;
    return *chip;
}

/* The eighth root of the sum of eighth powers: resources never overlap perfectly. */
static double soft_maximum(double a, double b, double c, double d)
{
    const double parts[] = {a * a, b * b, c * c, d * d};
    double sum = 0;
    for (int index = 0; index < 4; index++)
        sum += parts[index] * parts[index] * parts[index] * parts[index];
    return sqrt(sqrt(sqrt(sum)));
}

static double softer_maximum(double a, double b)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b));
}

static bool is_narrow(const wk_mma_product *product, wk_mma_share share)
{
    return share.access * product->bits < 128;
}

static bool y_rows_split(const wk_mma_product *product, int64_t bytes)
{
    return !product->y_by_columns && (int64_t)product->columns * product->y_bits % (8 * bytes) != 0;
}

/* What a step's loads of one operand take. */
typedef struct {
    double slots, cache;
} loading;

static loading loading_of(const wk_mma_product *product, wk_mma_share share, double warps)
{
    const double accesses = warps * share.passes * share.piece / share.access;
    const double runs = share.has_taps * warps *
                        (share.lines > 0 ? PIXEL_RUNS * share.lines : (double)share.piece / share.run);
    const bool is_held = !wk_mma_copies_directly(product, share);
    return (loading){
        .slots = accesses * (MODEL.access_slots + is_held * MODEL.held_slots) + runs * MODEL.run_slots,
        .cache = accesses * (is_narrow(product, share) * MODEL.narrow_access +
                             (share.skipped > 0) * MODEL.scattered_access),
    };
}

static double fetch_cycles(const wk_mma_product *product, const int32_t *knob, const wk_mma_layout *layout)
{
    const double rows = knob[WK_TILE_M] * (layout->a.splits_lines ? MODEL.ragged_load_factor : 1) *
                            (1.0 + layout->a.skipped) +
                        knob[WK_TILE_N] * (1.0 + layout->b.skipped);
    return rows * layout->row_bytes / MODEL.l2_bytes *
           (layout->row_bytes < 128 && !product->is_transposed ? MODEL.half_line_factor : 1);
}

/* What a block's step takes of a multiprocessor that has enough other work to hide every latency. */
static double step_cycles(const wk_mma_product *product, wk_chip_rates chip, const int32_t *knob,
                          const wk_mma_layout *layout)
{
    const double m = knob[WK_TILE_M], n = knob[WK_TILE_N], warps = layout->threads / 32.0;
    const double fragment_bytes = warps * (knob[WK_WARP_M] + knob[WK_WARP_N]) * layout->row_bytes;
    const double products = m * n * layout->row_bytes / 2 * product->widening; /* as if of f16 */
    const loading a = loading_of(product, layout->a, warps), b = loading_of(product, layout->b, warps);
    const double word_slots =
        MODEL.widening_slots * (product->widening - 1) + 2 * (product->bits == 32) + product->has_zero_points;
    const double slots = products / (64.0 * layout->slice_bytes) * MODEL.mma_slots +
                         fragment_bytes / 128 * (0.25 + word_slots) + a.slots + b.slots;
    return soft_maximum(products / chip.f16_products, slots / SCHEDULERS,
                        ((m + n) * layout->row_bytes + fragment_bytes) / SHARED_BYTES + a.cache + b.cache,
                        fetch_cycles(product, knob, layout));
}

/* The least that a step takes for want of its loads. */
static double waiting_cycles(const wk_mma_product *product, const int32_t *knob, const wk_mma_layout *layout,
                             double step, double steps)
{
    const int stages = knob[WK_MMA_STAGES];
    const double refilled = knob[WK_MMA_PERSISTENT] ? 1 : fmax(steps - stages + 1, 0) / fmax(steps, 1);
    if (!wk_mma_copies_directly(product, layout->a) || !wk_mma_copies_directly(product, layout->b))
        return refilled * (MODEL.held_latency + step);
    return refilled * MODEL.load_latency / (stages - 2 + MODEL.early_share);
}

static double store_cycles(const wk_mma_product *product, const int32_t *knob, const wk_mma_layout *layout)
{
    const double sums = (double)knob[WK_TILE_M] * knob[WK_TILE_N];
    if (knob[WK_SPLIT_K] > 1)
        return sums * 4 / MODEL.store_bytes;
    const double bytes = product->y_bits / 8.0 * (y_rows_split(product, 64) ? MODEL.ragged_store_factor : 1);
    return sums * (bytes / MODEL.store_bytes + MODEL.store_access / layout->y_access);
}

/* The instructions that start and finish a job. */
static double job_cycles(const wk_mma_product *product, const int32_t *knob, const wk_mma_layout *layout)
{
    const double staging =
        knob[WK_MMA_STORE] == WK_MMA_STAGED ? MODEL.staged_sum + product->y_by_columns * MODEL.column_sum : 0;
    return knob[WK_TILE_M] * knob[WK_TILE_N] * (MODEL.job_sum + staging) +
           layout->threads / 128.0 * (MODEL.job + layout->a.has_taps * MODEL.job_rows);
}

static double memory_cycles(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                            const wk_mma_layout *layout)
{
    const bool drains =
        !knob[WK_MMA_PERSISTENT] && layout->jobs > (int64_t)layout->blocks_per_processor * device->processors;
    const bool splits_sectors = knob[WK_MMA_STORE] == WK_MMA_DIRECT && y_rows_split(product, 32);
    return product->memory_bytes /
           (wk_chip_rates_of(device).memory_bytes * MODEL.memory_share * device->processors) *
           (drains ? MODEL.drained_factor : 1) * (is_narrow(product, layout->a) ? MODEL.narrow_factor : 1) *
           (splits_sectors ? MODEL.sector_factor : 1);
}

/* Of the multiprocessor that has the most jobs. */
static double busiest_cycles(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                             const wk_mma_layout *layout)
{
    const bool persistent = knob[WK_MMA_PERSISTENT] != 0;
    const double fair = ceil((double)layout->jobs / device->processors);
    const double together = fmin(fair, layout->blocks_per_processor), rounds = ceil(fair / together);
    const double jobs = fair + persistent * MODEL.uneven_share * (rounds * together - fair);
    const double steps = ceil((double)layout->steps / knob[WK_SPLIT_K]);

    const double step = step_cycles(product, wk_chip_rates_of(device), knob, layout);
    const double store = store_cycles(product, knob, layout), job = job_cycles(product, knob, layout);
    const double fill = (knob[WK_MMA_STAGES] - 1) * fetch_cycles(product, knob, layout) * MODEL.fill_share;
    const double alone = steps * softer_maximum(step, waiting_cycles(product, knob, layout, step, steps)) +
                         sqrt(store * store + job * job) + !persistent * (MODEL.start + fill);
    /* The blocks of a last round that is not full run faster, but not in proportion. */
    return persistent * (MODEL.start + fill) + soft_maximum((rounds + jobs / together) / 2 * alone,
                                                            jobs * (steps * step + job + !persistent * fill),
                                                            jobs * store, 0);
}

/* A warp asks for the addend only when it needs it, so neither it nor memory has anything else to do. */
static double addend_cycles(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                            const wk_mma_layout *layout)
{
    const double rounds = ceil((double)layout->jobs / device->processors / layout->blocks_per_processor);
    return (product->has_addend && knob[WK_SPLIT_K] == 1) * rounds * ceil(knob[WK_WARP_N] / 32.0) *
           MODEL.addend_latency;
}

double wk_mma_microseconds(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                           const wk_mma_layout *layout)
{
    const double busiest = busiest_cycles(product, device, knob, layout);
    const double memory = memory_cycles(product, device, knob, layout);
    const double split_bytes =
        4.0 * knob[WK_SPLIT_K] * (double)product->rows * product->columns * product->count;
    const double adding = MODEL.split_microseconds +
                          split_bytes / MODEL.split_bytes / device->processors / CYCLES_PER_MICROSECOND;
    return MODEL.launch_microseconds + (knob[WK_SPLIT_K] > 1) * adding +
           (sqrt(busiest * busiest + memory * memory) + addend_cycles(product, device, knob, layout)) /
               CYCLES_PER_MICROSECOND;
}
