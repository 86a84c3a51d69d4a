#include "cuda/families/patch_layout.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/families/fitted.h"
#include "cuda/families/mma_tier.h"
#include "cuda/partial_sums.h"
#include "cuda/runs.h"
#include "cuda/target.h"
#include "weight_gradient_patch.h"

#include <math.h>

enum { MOST_STAGES = 4, MOST_BLOCKS = 4, MOST_REGISTERS = 255 };
enum { MOST_BOX_BYTES = CELL_BYTES << (CODE_CHANNELS - CODE_CELL) };
enum { SCHEDULERS = 4, SCHEDULER_REGISTERS = 512, SCHEDULER_WARPS = 8, SYSTEM_SHARED_BYTES = 1024 };
enum { OTHER_REGISTERS = 64 };

static void make_images_planes(wk_problem *problem)
{
    wk_conv_geometry *conv = &problem->conv;
    conv->depth.in = conv->depth.out = conv->n;
    for (wk_operand factor = WK_X; factor <= WK_W; factor++) {
        wk_tensor *tensor = &problem->operand[factor];
        wk_tensor_set_axis(tensor, WK_AXIS_DEPTH, conv->n, tensor->strides[WK_AXIS_BATCH]);
        wk_tensor_set_axis(tensor, WK_AXIS_BATCH, 1, 0);
    }
    conv->n = 1;
}

wk_patch_layer wk_patch_layer_of(const wk_problem *problem)
{
    wk_patch_layer layer = {.problem = *problem, .cell_channels = 8};
    const wk_conv_geometry *conv = &layer.problem.conv;
    if (conv->depth.in == 1 && wk_axis_is_pointwise(&conv->depth))
        make_images_planes(&layer.problem);
    const int64_t channels = conv->c / conv->groups, filters = conv->k / conv->groups;
    const int64_t merged =
        wk_min(8 / wk_common_divisor(8, wk_common_divisor(channels, filters)), conv->groups);
    layer.packs = wk_divide_up(conv->groups, merged);
    layer.slots = layer.pack_octets = wk_divide_up(merged * channels, 8);
    layer.pack_filters = merged * filters;
    while (layer.cell_channels / 2 >= conv->c)
        layer.cell_channels /= 2;
    for (int axis = 0; axis < 3; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(conv, WK_AXIS_DEPTH + axis);
        const int64_t taps = axis == 2 ? 8 / layer.cell_channels : 1,
                      slots = wk_divide_up(along->filter, taps);
        const int64_t spacing = slots > 1 ? taps * along->dilation : 0;
        const int64_t step = wk_common_divisor(along->stride, spacing);
        layer.axes[axis].slots = slots;
        layer.axes[axis].step = step;
        layer.axes[axis].pixel_step = along->stride / step;
        layer.axes[axis].slot_step = spacing / step;
        layer.slots *= slots;
    }
    return layer;
}

static int64_t patch_length(const wk_patch_layer *layer, int axis, int64_t outputs)
{
    return (outputs - 1) * layer->axes[axis].pixel_step +
           (layer->axes[axis].slots - 1) * layer->axes[axis].slot_step + 1;
}

static double volume(const int64_t lengths[3])
{
    return (double)lengths[0] * (double)lengths[1] * (double)lengths[2];
}

wk_patch_tile wk_patch_tile_of(const wk_patch_layer *layer, int64_t pixels)
{
    static const double tile_places = 64, row_places = 4; /* what starting each is worth */
    const wk_conv_geometry *conv = &layer->problem.conv;
    const int64_t pair = conv->width.out % 2 == 0 && pixels > 1 ? 2 : 1;
    wk_patch_tile best = {{1, 1, 1}, 0};
    double least = INFINITY;
    for (int64_t across = pixels; across >= pair; across /= 2) {
        const int64_t columns = pair * wk_even_part(conv->width.out / pair, across / pair);
        for (int64_t down = pixels / columns; down > 0; down /= 2) {
            const int64_t rows = wk_even_part(conv->height.out, down);
            const int64_t planes = wk_even_part(conv->depth.out, pixels / columns / rows);
            const wk_patch_tile tile = {{planes, rows, columns},
                                        conv->n * wk_divide_up(conv->depth.out, planes) *
                                            wk_divide_up(conv->height.out, rows) *
                                            wk_divide_up(conv->width.out, columns)};
            const double lines =
                (double)patch_length(layer, 0, planes) * (double)patch_length(layer, 1, rows);
            const double work =
                (double)tile.tiles *
                (tile_places + lines * ((double)patch_length(layer, 2, columns) + row_places) +
                 2 * (double)wk_round_up(planes * rows * columns, PATCH_STEP_PIXELS));
            best = work < least ? tile : best;
            least = fmin(least, work);
        }
    }
    return best;
}

/* ---- The layout ---- */

/* Whether both places of every brick are one aligned access. */
static bool has_pairs(const wk_patch_layer *layer, const wk_patch_tile *tile, wk_operand factor)
{
    const wk_tensor *tensor = &layer->problem.operand[factor];
    const bool is_x = factor == WK_X;
    return wk_run_along(tensor, WK_AXIS_WIDTH, tensor->shape[WK_AXIS_WIDTH]) > 1 &&
           tile->lengths[2] * (is_x ? layer->problem.conv.width.stride : 1) % 2 == 0 &&
           (!is_x || (layer->cell_channels == 8 && layer->axes[2].step == 1));
}

/* False if it is too large for the codes of its bricks, or for offsets of 32 bits. */
static bool lay_out_box(const wk_patch_layer *layer, wk_operand factor, int64_t octets,
                        wk_patch_layout *layout)
{
    const wk_tensor *tensor = &layer->problem.operand[factor];
    const int64_t channels = tensor->shape[WK_AXIS_CHANNEL],
                  channel_stride = tensor->strides[WK_AXIS_CHANNEL];
    const bool is_x = factor == WK_X, pairs = has_pairs(layer, &layout->tile, factor);
    wk_patch_box *box = &layout->box[factor];
    *box = (wk_patch_box){
        .octets = octets,
        .pitch = CELL_BYTES * (octets | 1), /* which puts eight neighbouring places into different banks */
        .skew = pairs && is_x && layer->problem.conv.width.pad_before % 2 != 0,
        .access = pairs ? 1 : wk_channels_per_access(tensor, channels),
        .places = 1 + pairs,
        .places_first = tensor->strides[WK_AXIS_WIDTH] < channel_stride,
    };
    double span = (double)wk_min(8 * octets, channels) * (double)channel_stride;
    for (int axis = 0; axis < 3; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&layer->problem.conv, WK_AXIS_DEPTH + axis);
        const int64_t outputs = layout->tile.lengths[axis];
        const int64_t reach =
            is_x ? (outputs - 1) * along->stride + (along->filter + 6) * along->dilation : outputs;
        box->lengths[axis] = is_x ? patch_length(layer, axis, outputs) : outputs;
        span += (double)(reach + 2) * (double)tensor->strides[WK_AXIS_DEPTH + axis];
    }
    box->lengths[2] = wk_round_up(box->lengths[2] + box->skew, box->places);
    if (volume(box->lengths) * (double)box->pitch > MOST_BOX_BYTES || span > INT32_MAX)
        return false;
    box->bricks = (int64_t)volume(box->lengths) / box->places * octets;
    box->bytes = wk_round_up((int64_t)volume(box->lengths) * box->pitch, 128);
    box->passes = (int)wk_divide_up(box->bricks, layout->threads);
    box->is_held = box->access == 1 || layer->problem.compute_capability < 80;
    int code_bits = 0;
    for (int axis = 0; axis < 3; axis++) {
        box->index_bits[axis] = (int)wk_divisor(box->lengths[axis] / (axis == 2 ? box->places : 1)).shift;
        code_bits += box->index_bits[axis] + 1;
    }
    return code_bits <= CODE_CELL;
}

/* Several packs need every warp within one, and every block to have whole ones. */
static bool shape_is_legal(const wk_patch_layer *layer, const int32_t *knob)
{
    const int64_t warp_m = knob[WK_PATCH_WARP_M], warp_n = knob[WK_PATCH_WARP_N];
    if (warp_m < 16 || warp_m % 16 != 0 || warp_m > 16 * (int64_t)WK_PATCH_MOST_PAIRS || warp_n < 8 ||
        warp_n % 8 != 0 || warp_n > PATCH_ZERO_BYTES / 2 ||
        warp_m * warp_n > 32 * (int64_t)WK_PATCH_MOST_SUMS)
        return false;
    const int64_t warps = knob[WK_TILE_M] / warp_m * (knob[WK_TILE_N] / warp_n) * knob[WK_PATCH_WORKERS];
    return knob[WK_TILE_M] % warp_m == 0 && knob[WK_TILE_N] % warp_n == 0 && warps >= 1 &&
           warps <= WK_PATCH_MOST_WARPS && knob[WK_PATCH_STAGES] >= 2 &&
           knob[WK_PATCH_STAGES] <= MOST_STAGES &&
           knob[WK_PATCH_OVERLAP] <= (layer->problem.compute_capability >= 90) &&
           (layer->packs == 1 ||
            (layer->pack_filters % warp_n == 0 && knob[WK_TILE_N] % layer->pack_filters == 0));
}

/* From an estimate on the high side: the compiler is held to the blocks that it allows. */
static int64_t blocks_by_registers(const int32_t *knob, const wk_patch_layout *layout)
{
    const int warp_m = knob[WK_PATCH_WARP_M], warp_n = knob[WK_PATCH_WARP_N];
    int64_t registers = OTHER_REGISTERS + warp_m * warp_n / 32 + warp_m / 16 + warp_n / 2;
    for (const wk_patch_box *box = layout->box; box < layout->box + 2; box++)
        registers += (int64_t)box->passes * (3 + box->is_held * (box->access > 1 ? 4 : 8));
    const int64_t warps = wk_min(SCHEDULER_REGISTERS / wk_round_up(registers, 8), SCHEDULER_WARPS);
    return registers > MOST_REGISTERS ? 0 : warps * SCHEDULERS / (layout->threads / 32);
}

bool wk_patch_lay_out(const wk_patch_layer *layer, const wk_device_info *device, const int32_t *knob,
                      const wk_patch_tile *tile, wk_patch_layout *layout)
{
    if (!shape_is_legal(layer, knob))
        return false;
    const int roles = knob[WK_TILE_M] / knob[WK_PATCH_WARP_M] * (knob[WK_TILE_N] / knob[WK_PATCH_WARP_N]);
    const int64_t packs = layer->packs > 1 ? knob[WK_TILE_N] / layer->pack_filters : 1;
    *layout = (wk_patch_layout){
        .tile = *tile,
        .filter_tiles = wk_divide_up(layer->problem.conv.k, knob[WK_TILE_N]),
        .slot_tiles = wk_divide_up(8 * layer->slots, knob[WK_TILE_M]),
        .threads = 32 * roles * knob[WK_PATCH_WORKERS],
        .roles = roles,
    };
    if (!lay_out_box(layer, WK_X, packs * layer->pack_octets, layout) ||
        !lay_out_box(layer, WK_W, knob[WK_TILE_N] / 8, layout))
        return false;
    const int target = layer->problem.compute_capability;
    const int64_t system = target >= 80 ? SYSTEM_SHARED_BYTES : 0;
    const int64_t handed_over = (int64_t)knob[WK_PATCH_WORKERS] / 2 * knob[WK_TILE_M] * knob[WK_TILE_N] * 4;
    layout->shared_bytes =
        wk_max(PATCH_STAGES_START(layer->cell_channels) +
                   knob[WK_PATCH_STAGES] * (layout->box[WK_X].bytes + layout->box[WK_W].bytes),
               handed_over);
    const int64_t by_shared =
        (wk_target_shared_bytes(target, device) + system) / (layout->shared_bytes + system);
    layout->blocks = (int)wk_min(wk_min(by_shared, blocks_by_registers(knob, layout)), MOST_BLOCKS);
    return layout->blocks > 0;
}

/* ---- The time ---- */

/* Fitted on an H100. */
FITTED struct {
    double launch_microseconds;
    double load_latency, instruction_latency; /* cycles */
    double start, find_brick, turn, step;     /* instructions of a warp, as are the next */
    double brick, access, deposit;            /* to load */
    double store_slot, store_octet;           /* cycles, as are the next */
    double add_round, add_octet;              /* of the workers' tree */
    double multiply_factor, cache_factor; /* on the least cycles of the Tensor Cores and of the L1 cache */
    double l2_bytes;                      /* for a multiprocessor in a cycle */
    double memory_share;                  /* of the chip's rate */
} wk_patch_gradient_model = {
    .launch_microseconds = 0.855,
    .load_latency = 1.18e+03,
    .instruction_latency = 1.97,
    .start = 303,
    .find_brick = 35.9,
    .turn = 84.1,
    .step = 77.4,
    .brick = 2.71,
    .access = 6.31,
    .deposit = 5.57,
    .store_slot = 296,
    .store_octet = 5.52,
    .add_round = 1.16e+03,
    .add_octet = 4,
    .multiply_factor = 1.24,
    .cache_factor = 0.866,
    .l2_bytes = 45.4,
    .memory_share = 0.704,
};
#define MODEL wk_patch_gradient_model

/* What a block's turn takes: instructions of a warp, cycles of the L1 cache, which is shared memory too, and
 * cycles of fetching from L2. */
typedef struct {
    double instructions, cache, fetching;
} demand;

static void add_loading(const wk_patch_layer *layer, const wk_patch_layout *layout, wk_operand factor,
                        demand *total)
{
    static const double sector = 32, line = 128;
    const wk_patch_box *box = &layout->box[factor];
    const wk_tensor *tensor = &layer->problem.operand[factor];
    const double accesses = 8.0 / box->access, warp_bricks = (double)box->bricks / 32;
    const double channels = fmin(8 * (double)box->octets, (double)tensor->shape[WK_AXIS_CHANNEL]);
    const double columns = (double)box->lengths[2] * (factor == WK_X ? (double)layer->axes[2].step : 1);
    const bool has_whole_pixels = channels == (double)tensor->strides[WK_AXIS_WIDTH];
    const double run = 2 * (box->places_first ? columns : has_whole_pixels ? columns * channels : channels);
    const double bytes = 2 * (double)box->lengths[0] * (double)box->lengths[1] * columns * channels;
    total->instructions +=
        box->passes * layout->threads / 32.0 *
        (MODEL.brick + accesses * MODEL.access + box->is_held * MODEL.deposit * box->places);
    total->cache +=
        warp_bricks * (4 * box->places * box->places +
                       (box->access < 8 || box->is_held) * accesses * (box->places_first ? 2 : 4));
    total->fetching += bytes / MODEL.l2_bytes * ceil(run / sector) * sector / run * sqrt(fmax(line / run, 1));
}

static double soft_maximum(double a, double b, double c, double d)
{
    return cbrt(a * a * a + b * b * b + c * c * c + d * d * d);
}

double wk_patch_microseconds(const wk_patch_layer *layer, const wk_device_info *device, const int32_t *knob,
                             const wk_patch_layout *layout)
{
    static const double cycles_in_microsecond = 1700;
    const double latency = MODEL.load_latency, instruction_latency = MODEL.instruction_latency;
    const wk_chip_rates chip = wk_chip_rates_of(device);
    const double pairs = knob[WK_PATCH_WARP_M] / 16.0, octets = knob[WK_PATCH_WARP_N] / 8.0;
    const double warps = layout->threads / 32.0, workers = knob[WK_PATCH_WORKERS];
    const double own_steps = ceil(volume(layout->tile.lengths) / PATCH_STEP_PIXELS / workers);
    const double steps = ceil(volume(layout->tile.lengths) / PATCH_STEP_PIXELS) * layout->roles;
    const double conflicts = (double)wk_common_divisor(8, layer->axes[2].pixel_step);
    const double step_products = 2 * pairs * octets * 2048 / chip.f16_products * MODEL.multiply_factor;
    demand turn = {.instructions = MODEL.turn * warps,
                   .cache = steps * (8 * pairs * conflicts + 4 * octets + 2)};
    add_loading(layer, layout, WK_X, &turn);
    add_loading(layer, layout, WK_W, &turn);
    turn.cache *= MODEL.cache_factor;

    const double blocks =
        ceil((double)(layout->filter_tiles * layout->slot_tiles) * knob[WK_SPLIT_K] / device->processors);
    const double rounds = ceil(blocks / layout->blocks),
                 turns = ceil((double)layout->tile.tiles / knob[WK_SPLIT_K]);
    const double step_instructions = MODEL.step + octets + 2 * pairs * (2 + octets);
    const double busy = soft_maximum(steps * step_products, turn.cache, turn.fetching,
                                     (turn.instructions + steps * step_instructions) / SCHEDULERS);
    /* A block loads and multiplies by turns, and only other blocks can fill the gaps. */
    const double loading = turn.instructions / warps * fmax(instruction_latency, warps / SCHEDULERS);
    const double multiplying = fmax(own_steps * fmax(instruction_latency * step_instructions,
                                                     step_products * SCHEDULERS * ceil(warps / SCHEDULERS)),
                                    turn.cache);
    const bool holds = layout->box[WK_X].is_held || layout->box[WK_W].is_held;
    const double alone = loading + fmax(multiplying, latency / (holds ? 1 : knob[WK_PATCH_STAGES] - 1));
    const double ends =
        latency + loading + multiplying + 2 * pairs * (MODEL.store_slot + MODEL.store_octet * octets) +
        instruction_latency *
            (MODEL.start + MODEL.find_brick * (layout->box[WK_X].passes + layout->box[WK_W].passes)) +
        ceil(log2(workers)) * (MODEL.add_round + MODEL.add_octet * pairs * octets);
    const wk_tensor *operand = layer->problem.operand;
    const double memory =
        (wk_tensor_element_bytes(&operand[WK_X]) + wk_tensor_element_bytes(&operand[WK_W])) /
        (chip.memory_bytes * MODEL.memory_share) / device->processors;
    return MODEL.launch_microseconds +
           (rounds * ends + soft_maximum(blocks * turns * busy, rounds * (turns - 1) * alone, memory, 0)) /
               cycles_in_microsecond;
}
