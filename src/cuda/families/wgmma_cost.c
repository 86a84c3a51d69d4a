/* A model of the wgmma main loop's time. It works out how long each resource would take alone, for the
 * busiest multiprocessor and for the whole GPU, and blends those with a soft maximum. It knows nothing of any
 * particular layer. */
#include "core/arithmetic.h"
#include "cuda/families/wgmma_tier.h"

#include <math.h>

#ifdef WK_FIT_MODEL
#define FITTED WK_API /* bench/fit.py varies them */
#else
#define FITTED static const
#endif

/* Times are in microseconds and rates in bytes a microsecond. */
FITTED struct {
    double start, pair_start, tile_end, split_end;
    double cycle, powered_cycle, slab_read_cycles;
    double step_issue, widening, load_latency;
    double row_bytes, ingress_rate, l2_rate, memory_rate, shared_x, shared_w;
    double store_rate, direct_store_factor, convert_rate, cluster_rate, cluster_fit;
} wk_wgmma_model = {
    .start = 1.4,
    .pair_start = 0.3,
    .tile_end = 0.17,
    .split_end = 0.2,
    .cycle = 0.00048,
    .powered_cycle = 0.0004,
    .slab_read_cycles = 24,
    .step_issue = 0.08,
    .widening = 0.05,
    .load_latency = 1.1,
    .row_bytes = 64,
    .ingress_rate = 2.2e5,
    .l2_rate = 2e7,
    .memory_rate = 4.4e6,
    .shared_x = 0.3,
    .shared_w = 1,
    .store_rate = 8e4,
    .direct_store_factor = 6,
    .convert_rate = 1e5,
    .cluster_rate = 3e4,
    .cluster_fit = 0.85,
};

static double soft_maximum(double a, double b)
{
    return sqrt(a * a + b * b);
}

double wk_wgmma_microseconds(const wk_wgmma_product *product, const wk_device_info *device,
                             const int32_t *knob, const wk_wgmma_layout *layout)
{
    const __typeof__(wk_wgmma_model) *model = &wk_wgmma_model;
    const double m = knob[WK_TILE_M], n = knob[WK_TILE_N], splits = knob[WK_SPLIT_K];
    const double processors = device->processors * (layout->cluster_blocks > 2 ? model->cluster_fit : 1);
    const double all_tiles = (double)layout->jobs * layout->cluster_blocks,
                 rounds = ceil((double)layout->jobs / layout->clusters);
    const double tiles = fmax(ceil(all_tiles / processors), rounds);
    const double blocks = fmin(knob[WK_BLOCKS], ceil(layout->clusters * layout->cluster_blocks / processors));
    const double steps = ceil(layout->loads / splits) * layout->steps_per_load;
    const double instructions = m / SLAB_ROWS * knob[WK_TILE_K] * product->w_bits / 256;
    const double x_bytes = layout->pipeline.x.load_bytes *
                           (1 + model->row_bytes * 8 / (knob[WK_TILE_K] * product->x_bits)) /
                           layout->steps_per_load;
    const double w_bytes = layout->pipeline.w.load_bytes *
                           (1 + model->row_bytes * 8 / (knob[WK_TILE_K] * product->w_bits)) /
                           (knob[WK_RESIDENT] ? rounds : 1);
    const double tensor = instructions * fmax(n / 2, model->slab_read_cycles + n / 4) * model->cycle;
    const double issue =
        (model->step_issue + (product->x_bits < 8) * model->widening + tensor / knob[WK_GROUPS] / 2) / blocks;
    const double x_ahead = (double)layout->pipeline.x.stages * layout->steps_per_load;
    const double latency =
        steps * rounds > x_ahead
            ? model->load_latency / (knob[WK_RESIDENT] ? x_ahead : layout->pipeline.w.stages) / blocks
            : 0;
    const double loop =
        steps * fmax(fmax(tensor, issue), fmax(latency, (x_bytes + w_bytes) / model->ingress_rate));
    const double store = model->tile_end + (splits > 1) * model->split_end +
                         m * n * 4 * (1 - 1 / splits) / model->cluster_rate +
                         m * n / splits *
                             (product->y_bits / 8.0 / model->store_rate *
                                  (knob[WK_STORE] == WK_STORE_DIRECT ? model->direct_store_factor : 1) +
                              (product->y_bits < 16) / model->convert_rate);
    const double lanes = knob[WK_TEAMS] * blocks;
    const double busiest =
        lanes > 1 ? tiles * soft_maximum(loop, (loop + store) / lanes) : tiles * (loop + store) - store;
    const double l2 = all_tiles * steps *
                      (x_bytes * (knob[WK_SHARE] == SHARE_X ? model->shared_x : 1) +
                       w_bytes * (knob[WK_SHARE] == SHARE_W ? model->shared_w : 1)) /
                      model->l2_rate;
    const double memory =
        (product->input_bytes + (double)product->columns *
                                    (product->rows * (double)product->y_bits +
                                     (double)product->taps * product->channels * product->w_bits) /
                                    8) /
        model->memory_rate;
    const double power = all_tiles * steps * instructions * n / 2 / device->processors * model->powered_cycle;
    return model->start + (knob[WK_SHARE] != SHARE_NONE) * model->pair_start + store +
           soft_maximum(soft_maximum(busiest, l2), soft_maximum(memory, power));
}
