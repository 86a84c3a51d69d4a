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
    MOST_BLOCKS = 20,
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
static double soft_maximum(double a, double b, double c)
{
    return sqrt(sqrt(fourth_power(a) + fourth_power(b) + fourth_power(c)));
}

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

/* What is left to do on the busiest multiprocessor. */
typedef struct {
    const wk_direct_pace *pace;
    const wk_direct_layout *layout;
    double memory; /* the time for a block's share of the bytes */
    double waves;
} workload;

/* Of `blocks` that are resident together. */
static double wave_microseconds(const workload *load, double blocks)
{
    const wk_direct_pace *pace = load->pace;
    const wk_direct_layout *layout = load->layout;
    const double warps = blocks * layout->threads / 32, rivals = fmax(warps / SCHEDULERS, 1);
    const double work =
        cycle * soft_maximum(layout->instructions * (rivals + pace->stalled_warps),
                             layout->tensor_cycles * rivals, layout->l1_cycles * pace->l1_factor * warps);
    const double traffic = blocks * soft_maximum(layout->l2_bytes / pace->l2_rate, load->memory, pace->block);
    const double latency =
        layout->round_trips * fmax(pace->round_trip - layout->instructions_under_trip * rivals * cycle, 0);

    /* A block waits, works and stores in turn. Only other blocks can fill the gaps, and at first they are in
     * step with it. */
    const double hidden = soft_maximum(work, traffic, latency);
    const double others =
        layout->own_overlap + (blocks - 1) * pace->overlap + (blocks > 1) * (load->waves - 1) * pace->drift;
    return hidden + (work + traffic + latency - hidden) * pace->unhidden / (1 + others);
}

double wk_direct_microseconds(const wk_direct_pace *pace, const wk_device_info *device,
                              const wk_direct_view *view, const wk_direct_layout *layout, int64_t all_blocks)
{
    const int64_t by_shared =
        device->shared_bytes_per_processor / (layout->shared_bytes + RESERVED_SHARED_BYTES);
    const int64_t room =
        wk_min(wk_direct_blocks_by_registers(layout, MOST_WARPS), wk_min(by_shared, MOST_BLOCKS));
    const double blocks = (double)wk_divide_up(all_blocks, device->processors);
    const double resident = fmin((double)wk_max(room, 1), blocks), whole_waves = floor(blocks / resident);
    const workload load = {pace, layout, memory_bytes(view) / pace->memory_rate / blocks, blocks / resident};
    const double rest = blocks - whole_waves * resident;
    return pace->launch + (whole_waves + pace->tail) * wave_microseconds(&load, resident) +
           (rest > 0 ? wave_microseconds(&load, rest) : 0);
}
