/* A model of the mma main loop's time: the slowest of a multiprocessor's resources sets the pace of a step,
 * and the GPU's memory sets a floor. The constants come from data sheets and have not been fitted. */
#include "core/arithmetic.h"
#include "cuda/families/mma_tier.h"

#include <math.h>

/* Times are in cycles, and rates are for one multiprocessor and one cycle. */
static const struct {
    double launch_microseconds, cycles_per_microsecond;
    double shared_bytes, l2_bytes, instructions;
    double load_latency, sync, tile_start, tile_end, store_bytes;
    double access_instructions, run_instructions, scattered_access_cycles;
    double overlap_loss; /* resources never overlap perfectly: this share of the others' time is added */
} model = {
    .launch_microseconds = 2,
    .cycles_per_microsecond = 1700,
    .shared_bytes = 128,
    .l2_bytes = 48,
    .instructions = 3,
    .load_latency = 800,
    .sync = 100,
    .tile_start = 1200,
    .tile_end = 500,
    .store_bytes = 32,
    .access_instructions = 4,
    .run_instructions = 35,
    .scattered_access_cycles = 8,
    .overlap_loss = 0.1,
};

typedef struct {
    int from_capability;
    double f16_products, memory_bytes;
} chip_rates;

/* Of the device that runs the kernel, whatever its target. */
static chip_rates rates_of(const wk_device_info *device)
{
    static const chip_rates chips[] = {{120, 512, 6}, {100, 1024, 26}, {90, 1280, 16},
                                       {86, 512, 6},  {80, 1024, 9},   {0, 512, 5}};
    const chip_rates *chip = chips;
    while (chip->from_capability > device->compute_capability)
        chip++;
    return *chip;
}

/* Of a warp, for one operand's tile. */
static double accesses_of(wk_mma_share share, double rows, double tile_k)
{
    return rows * tile_k / share.access / 32;
}

static double loader_instructions(wk_mma_share share, double rows, double tile_k, double warps)
{
    const double runs = (double)share.piece / share.run;
    return accesses_of(share, rows, tile_k) * model.access_instructions +
           warps * (runs - 0.75) * model.run_instructions;
}

/* What a block's step takes of a multiprocessor that has enough other work to hide every latency. */
static double step_cycles(const wk_mma_product *product, chip_rates chip, const int32_t *knob,
                          const wk_mma_layout *layout)
{
    const double m = knob[WK_TILE_M], n = knob[WK_TILE_N], k = knob[WK_TILE_K],
                 warps = layout->threads / 32.0;
    const double tile_bytes = (m + n) * layout->row_bytes;
    const double fragment_bytes = warps * (knob[WK_WARP_M] + knob[WK_WARP_N]) * layout->row_bytes;
    const double products = m * n * layout->row_bytes / 2 * product->widening; /* as if of f16 */
    const double scattered = layout->a.is_scattered * accesses_of(layout->a, m, k) +
                             layout->b.is_scattered * accesses_of(layout->b, n, k);
    const int fragment_work =
        4 * (product->widening - 1) + 2 * (product->bits == 32) + product->has_zero_points;
    const double instructions =
        products / (64.0 * layout->slice_bytes) + fragment_bytes / 128 * (0.25 + fragment_work) +
        loader_instructions(layout->a, m, k, warps) + loader_instructions(layout->b, n, k, warps);
    const double cycles[] = {
        products / chip.f16_products,
        (tile_bytes + fragment_bytes) / model.shared_bytes + scattered * model.scattered_access_cycles,
        tile_bytes / model.l2_bytes,
        instructions / model.instructions,
    };
    double slowest = 0, all = 0;
    for (int index = 0; index < WK_COUNT(cycles); index++) {
        slowest = fmax(slowest, cycles[index]);
        all += cycles[index];
    }
    return slowest + model.overlap_loss * (all - slowest);
}

double wk_mma_microseconds(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                           const wk_mma_layout *layout)
{
    const chip_rates chip = rates_of(device);
    const double tiles =
        ceil((double)layout->blocks / device->processors); /* of the busiest multiprocessor */
    const double together = fmin(tiles, layout->blocks_per_processor);
    const double steps = ceil((double)layout->steps / knob[WK_SPLIT_K]),
                 step = step_cycles(product, chip, knob, layout);
    const double store = knob[WK_TILE_M] * knob[WK_TILE_N] *
                         (8 / model.shared_bytes + product->y_bits / 8.0 / model.store_bytes);

    const double alone = model.tile_start + model.tile_end + store +
                         steps * fmax(step + model.sync, model.load_latency / (knob[WK_MMA_STAGES] - 1));
    const double busiest =
        fmax(ceil(tiles / together) * alone, model.tile_start + tiles * (steps * step + store));
    const double memory = product->memory_bytes / chip.memory_bytes / device->processors;
    return model.launch_microseconds + (fmax(busiest, memory) + model.overlap_loss * fmin(busiest, memory)) /
                                           model.cycles_per_microsecond;
}
