/* A model of the wgmma main loop's time. */
#include "core/arithmetic.h"
#include "cuda/families/wgmma_tier.h"

#include <math.h>

double wk_wgmma_microseconds(const wk_wgmma_product *product, const wk_device_info *device,
                             const int32_t *knob, const wk_wgmma_layout *layout)
{
    const double m = knob[WK_TILE_M], n = knob[WK_TILE_N], cycles_per_microsecond = 1700;
    const double steps = (double)wk_divide_up(layout->loads, knob[WK_SPLIT_K]) * layout->steps_per_load;
    const double tiles =
        (double)wk_divide_up((int64_t)layout->jobs * layout->cluster_blocks, device->processors);
    const double instructions = m / SLAB_ROWS * knob[WK_TILE_K] * product->w_bits / 256;
    const double x_bytes = (double)layout->pipeline.x.load_bytes / layout->steps_per_load;
    const double w_bytes = layout->pipeline.w.load_bytes / (knob[WK_RESIDENT] ? tiles : 1);
    const double fetch =
        (x_bytes * (knob[WK_SHARE] == SHARE_X ? 0.7 : 1) + w_bytes * (knob[WK_SHARE] == SHARE_W ? 0.7 : 1)) /
        52;
    const double step = fmax(instructions * fmax(n / 2, 20 + n / 4), fetch);
    const double store = m * n * product->y_bits / 8 / 48 + (knob[WK_SPLIT_K] > 1 ? 600 : 0);
    const double exposed = knob[WK_TEAMS] * knob[WK_BLOCKS] > 1 ? 1 : tiles;
    const double compute = (tiles * steps * step + exposed * store) / cycles_per_microsecond;
    const double memory =
        (product->input_bytes + (double)product->rows * product->columns * product->y_bits / 8) / 3e6;
    return 2 + sqrt(compute * compute + memory * memory);
}
