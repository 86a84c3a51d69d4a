/* The direct convolutions' cost model. A family counts what a warp and a block have to do. This file works
 * out how long each resource would take alone on the busiest multiprocessor, and blends those with a soft
 * maximum. It knows no particular layer. */
#include "core/arithmetic.h"
#include "cuda/families/direct_tier.h"

#include <math.h>

enum {
    SCHEDULERS = 4,
    LANE_REGISTERS = 512,
    MOST_WARPS = 64,
    MOST_BLOCKS = 32,
    RESERVED_SHARED_BYTES = 1024
};

static const double cycle = 0.00055; /* microseconds */

int wk_direct_blocks_by_registers(const wk_direct_layout *layout, int most_warps)
{
    const int64_t warps = SCHEDULERS * (LANE_REGISTERS / wk_round_up(layout->registers, 8));
    return (int)(wk_min(warps, most_warps) / (layout->threads / 32));
}

double wk_sector_bytes(double bytes)
{
    return bytes < 32 ? 48 : bytes + 16; /* on average the ends waste half a sector */
}

static double fourth_power(double value)
{
    return value * value * value * value;
}

/* Works out how long each resource would take alone, and blends those with a soft maximum. */
static double memory_bytes(const wk_direct_view *view)
{
    const wk_conv_geometry *conv = &view->problem->conv;
    const wk_conv_axis *axes[] = {&conv->depth, &conv->height, &conv->width};
    double x_bits = (double)conv->c * view->x_bits, y_bits = (double)conv->k * view->y_bits;
    for (int axis = 0; axis < WK_COUNT(axes); axis++) {
        x_bits *= (double)wk_min(axes[axis]->in, axes[axis]->out * axes[axis]->filter);
        y_bits *= (double)axes[axis]->out;
    }
    return (double)conv->n * (x_bits + y_bits * (1 + view->has_addend)) / 8;
}

double wk_direct_microseconds(const wk_direct_pace *pace, const wk_device_info *device,
                              const wk_direct_view *view, const wk_direct_layout *layout, int64_t all_blocks)
{
    const int64_t by_shared =
        device->shared_bytes_per_processor / (layout->shared_bytes + RESERVED_SHARED_BYTES);
    const int64_t room =
        wk_min(wk_direct_blocks_by_registers(layout, MOST_WARPS), wk_min(by_shared, MOST_BLOCKS));
    const int64_t blocks = wk_divide_up(all_blocks, device->processors);
    const int64_t resident = wk_min(wk_max(room, 1), blocks), warps = layout->threads / 32;
    const double rivals = fmax((double)(resident * warps) / SCHEDULERS, 1);
    const double turns = (double)wk_divide_up(blocks * warps, SCHEDULERS),
                 waves = (double)wk_divide_up(blocks, resident);

    const double issue = turns * layout->instructions * cycle * (1 + pace->stalled_warps / rivals);
    const double tensor = turns * layout->tensor_cycles * cycle;
    const double l1 = (double)(blocks * warps) * layout->l1_cycles * pace->l1_factor * cycle;
    const double wait = fmax(pace->round_trip - layout->instructions_under_trip * rivals * cycle, 0);
    const double latency =
        waves * (layout->round_trips * wait + layout->instructions * pace->lone_cycles * cycle);
    const double l2 = (double)blocks * layout->l2_bytes / pace->l2_rate;
    const double memory = memory_bytes(view) / pace->memory_rate;

    const double work = fourth_power(issue) + fourth_power(tensor) + fourth_power(l1) + fourth_power(latency);
    const double traffic = fourth_power(l2) + fourth_power(memory);
    /* The blocks of a wave load, compute and store at much the same time, so the first and last hide little.
     */
    return pace->launch + sqrt(sqrt(work + traffic)) +
           pace->unhidden * sqrt(sqrt(fmin(work, traffic))) / waves;
}
