/* The configurations of conv_stem: what is legal, what is worth trying, and how long it should take. */
#include "cuda/families/stem_search.h"

#include "conv_stem.h"
#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/epilogue.h"
#include "cuda/families/fitted.h"

#include <math.h>

enum {
    MOST_SUMS = 128, /* of a thread */
    MOST_TILE_SIDE = 4096,
    MOST_WARPS = 32, /* on a multiprocessor of any chip */
    LANE_REGISTERS = 2048,
    LEAST_SLACK = 16,
    AMPLE_SLACK = 40, /* registers; with the second nothing is spilled */
    RESERVED_SHARED_BYTES = 1024,
};

wk_stem_cells wk_stem_cells_of(const wk_problem *problem)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int elements = 8 * STEM_CELL_BYTES / wk_dtype_bits(problem->operand[WK_X].dtype);
    wk_stem_cells cells = {.channels = 1};
    while (cells.channels < wk_min(conv->c, elements))
        cells.channels *= 2;
    cells.taps = elements / cells.channels;
    cells.planes = (int)(wk_divide_up(conv->c, cells.channels) * conv->depth.filter);
    cells.row_slots = (int)wk_divide_up(conv->width.filter, cells.taps);
    cells.slots = cells.planes * (int)conv->height.filter * cells.row_slots;
    cells.steps = (int)wk_divide_up(cells.slots, STEM_STEP_SLOTS);
    /* Only the cells that some output reads are kept. */
    cells.column_step = (int)wk_common_divisor(conv->width.stride,
                                               cells.row_slots > 1 ? cells.taps * conv->width.dilation : 0);
    return cells;
}

static bool knobs_are_legal(const wk_problem *problem, const int32_t *knob)
{
    const int warp_m = knob[WK_STEM_WARP_M], n = knob[WK_TILE_N];
    return (warp_m == 16 || warp_m == 32 || warp_m == 64) &&
           (knob[WK_TILE_M] == 4 * warp_m || knob[WK_TILE_M] == 8 * warp_m) && n % 16 == 0 && n >= 16 &&
           n <= 32 * MOST_SUMS / warp_m &&
           knob[WK_TILE_K] * wk_dtype_bits(problem->operand[WK_X].dtype) == 256 && knob[WK_SPLIT_K] == 1 &&
           knob[WK_STEM_ROWS] >= 1 && knob[WK_STEM_ROWS] <= MOST_TILE_SIDE && knob[WK_STEM_COLUMNS] >= 1 &&
           knob[WK_STEM_COLUMNS] <= MOST_TILE_SIDE &&
           knob[WK_STEM_OVERLAP] <= (problem->compute_capability >= 90);
}

/* Offsets within a tile are ints. */
static bool tile_has_short_span(const wk_tensor *y, const int32_t *knob)
{
    return (wk_min(knob[WK_STEM_ROWS], y->shape[WK_AXIS_HEIGHT]) - 1) * y->strides[WK_AXIS_HEIGHT] +
               (wk_min(knob[WK_STEM_COLUMNS], y->shape[WK_AXIS_WIDTH]) - 1) * y->strides[WK_AXIS_WIDTH] <=
           INT32_MAX;
}

static void fit_runs(const wk_problem *problem, const int32_t *knob, wk_stem_layout *layout)
{
    const int n = knob[WK_TILE_N], columns = knob[WK_STEM_COLUMNS];
    layout->channel_run = (int)wk_min(wk_output_run(problem, WK_AXIS_CHANNEL, problem->conv.k), (n & -n) / 4);
    /* Longer runs of pixels would put a warp's reads of the patch into the same banks. */
    const int64_t most_pixels = wk_min(wk_min(knob[WK_STEM_WARP_M] / 8, 4), columns & -columns);
    layout->pixel_run =
        layout->channel_run > 1
            ? 1
            : (int)wk_min(wk_output_run(problem, WK_AXIS_WIDTH, problem->conv.width.out), most_pixels);
}

/* As many as the registers hold, if a thread needs `slack` beyond those that can be counted. */
static int blocks_of(const wk_problem *problem, const int32_t *knob, int slack)
{
    const int64_t rows = knob[WK_STEM_WARP_M] / 8, pieces = knob[WK_TILE_N] / 8;
    const int64_t vectors = wk_problem_has(problem, WK_BIAS) + wk_problem_has(problem, WK_SCALE) +
                            wk_problem_has(problem, WK_OUT_SCALE);
    const int64_t loop = 3 * rows + 2 * pieces;
    const int64_t epilogue = (wk_problem_has(problem, WK_ADDEND) ? 8 : 3) * rows + 8 * vectors;
    const int64_t registers = wk_max(2 * rows * pieces + wk_max(loop, epilogue), 48) + slack;
    const int64_t warps = wk_min(LANE_REGISTERS / 4 / wk_round_up(registers, 8) * 4, MOST_WARPS);
    return (int)wk_max(warps * knob[WK_STEM_WARP_M] / knob[WK_TILE_M], 1);
}

bool wk_stem_lay_out(const wk_problem *problem, const wk_device_info *device, const int32_t *knob,
                     wk_stem_layout *layout)
{
    const wk_conv_axis *height = &problem->conv.height, *width = &problem->conv.width;
    const wk_stem_cells cells = wk_stem_cells_of(problem);
    if (!knobs_are_legal(problem, knob) || knob[WK_STEM_BLOCKS] < 1 ||
        knob[WK_STEM_BLOCKS] > blocks_of(problem, knob, LEAST_SLACK))
        return false;
    const int warps = knob[WK_TILE_M] / knob[WK_STEM_WARP_M];
    const int64_t last_cell = (knob[WK_STEM_COLUMNS] - 1) * width->stride +
                              (cells.row_slots - INT64_C(1)) * cells.taps * width->dilation;
    *layout = (wk_stem_layout){
        .cells = cells,
        .threads = 32 * warps,

        .tiles_across = wk_divide_up(width->out, knob[WK_STEM_COLUMNS]),
        .tiles_down = wk_divide_up(height->out, knob[WK_STEM_ROWS]),
        .filter_tiles = wk_divide_up(problem->conv.k, knob[WK_TILE_N]),
        .patch_width = last_cell / cells.column_step + 1,
        .patch_height =
            (knob[WK_STEM_ROWS] - 1) * height->stride + (height->filter - 1) * height->dilation + 1,
        .filter_offset = (int64_t)cells.steps * STEM_STEP_SLOTS * STEM_SLOT_BYTES,
    };
    if (wk_max(layout->patch_width, layout->patch_height) > device->shared_bytes_per_block)
        return false;
    layout->patch_offset =
        layout->filter_offset + (int64_t)cells.steps * STEM_STEP_SLOTS * knob[WK_TILE_N] * STEM_CELL_BYTES;
    layout->shared_bytes =
        layout->patch_offset + cells.planes * layout->patch_height * layout->patch_width * STEM_CELL_BYTES;
    const int64_t blocks = wk_min(knob[WK_STEM_BLOCKS], device->shared_bytes_per_processor /
                                                            (layout->shared_bytes + RESERVED_SHARED_BYTES));
    layout->tiles = problem->conv.n * problem->conv.depth.out * layout->tiles_down * layout->tiles_across;
    const int64_t room = wk_max((int64_t)device->processors * blocks / layout->filter_tiles, 1);
    layout->grid = wk_min(layout->tiles, room) * layout->filter_tiles;
    layout->lines_at_once = (int)wk_max(layout->threads / layout->patch_width, 1);
    fit_runs(problem, knob, layout);
    return tile_has_short_span(&problem->operand[WK_Y], knob) &&
           tile_has_short_span(&problem->operand[WK_ADDEND], knob) &&
           layout->shared_bytes <= device->shared_bytes_per_block && layout->tiles < INT32_MAX / 2;
}

/* ---- The model ---- */

/* Microseconds: of a launch, of a trip to memory, and of one warp's instruction or access on a
 * multiprocessor.
 */
FITTED struct {
    double start, trip;
    double multiply, shared_access, instruction, lone_instruction, line;
    double memory_rate; /* bytes in a microsecond, for each multiprocessor */
} wk_stem_model = {
    .start = 0.694,
    .trip = 0.818,
    .multiply = 0.0015,
    .shared_access = 0.000546,
    .instruction = 0.000131,
    .lone_instruction = 0.00144,
    .line = 0.0011,
    .memory_rate = 4.08e+04,
};
#define MODEL wk_stem_model

static double microseconds(const wk_problem *problem, const wk_device_info *device, const int32_t *knob,
                           const wk_stem_layout *layout)
{
    const wk_stem_cells *cells = &layout->cells;
    const double rows = knob[WK_STEM_WARP_M] / 8.0, pieces = knob[WK_TILE_N] / 8.0,
                 warps = layout->threads / 32.0;
    const double pixels = (double)knob[WK_STEM_ROWS] * knob[WK_STEM_COLUMNS],
                 elements = cells->channels * cells->taps;
    const double outputs = 1 + wk_problem_has(problem, WK_ADDEND);
    const double stores = outputs * 2 * rows * pieces / (layout->channel_run * layout->pixel_run);

    /* Of one tile, and of the filter, summed over the block's warps. */
    const double turns = ceil(pixels / knob[WK_STEM_WARP_M]), filter_gathers = cells->steps * pieces;
    const double lines = (double)cells->planes * (double)layout->patch_height, in_flight = 32 / elements;
    const double trips =
        ceil(lines / layout->lines_at_once / in_flight) * ceil((double)layout->patch_width / layout->threads);
    const double gathers = trips * in_flight * warps, gather = (cells->planes > 1 ? 22 : 8) + 4 * elements;
    const double turn =
        cells->steps * (4 + rows * (4 + pieces / 2) + pieces / 2) + rows * (20 + 4 * pieces) + 3 * stores;
    const double multiplying = turns * cells->steps * rows * pieces / 2 * MODEL.multiply;
    const double accessing =
        turns * cells->steps * (2 + 2 * rows + 2 * pieces) * MODEL.shared_access +
        (turns * stores * (layout->channel_run > 1 ? 8 : 4) + gathers * elements * 2) * MODEL.line;
    const double issuing = (turns * turn + gathers * gather) * MODEL.instruction;

    const double alone =
        trips * MODEL.trip +
        (ceil(pixels / knob[WK_TILE_M]) * turn + gathers / warps * gather) * MODEL.lone_instruction;
    const double rounds = ceil((double)(layout->tiles * layout->filter_tiles) / (double)layout->grid);
    const double blocks = ceil((double)layout->grid / device->processors);
    const double tiles = ceil((double)(layout->tiles * layout->filter_tiles) / device->processors);
    const double bytes = (double)wk_tensor_elements(&problem->operand[WK_X]) * 8 / elements +
                         outputs * (double)wk_tensor_elements(&problem->operand[WK_Y]) *
                             wk_dtype_bits(problem->operand[WK_Y].dtype) / 8;
    const double limits[] = {tiles * multiplying, tiles * accessing, tiles * issuing, rounds * alone,
                             bytes / MODEL.memory_rate / device->processors};
    double cubes = 0;
    for (int index = 0; index < WK_COUNT(limits); index++)
        cubes += limits[index] * limits[index] * limits[index];
    return MODEL.start + ceil(filter_gathers / (warps * in_flight)) * MODEL.trip +
           blocks * filter_gathers * elements * 8 * MODEL.line + cbrt(cubes);
}

/* ---- The search ---- */

/* The size of the fewest equal parts, in multiples of `granule`, that are at most `most` long. */
static int64_t even_part(int64_t length, int64_t most, int64_t granule)
{
    return wk_min(wk_round_up(wk_divide_up(length, wk_divide_up(length, most)), granule), length);
}

/* Tiles of a few turns of the block, each as a square and as a strip. */
static void add_tiles(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                      wk_config config, wk_config_list *list)
{
    const int first = list->count;
    config.knob[WK_STEM_BLOCKS] =
        wk_pinned_or(pins, WK_STEM_BLOCKS, blocks_of(problem, config.knob, AMPLE_SLACK));
    for (int64_t shape = 0; shape < 8; shape++) {
        const int64_t pixels = (int64_t)config.knob[WK_TILE_M] << shape / 2;
        const int64_t columns = even_part(problem->conv.width.out, wk_min(shape % 2 ? 128 : 32, pixels), 4);
        const int64_t rows = even_part(problem->conv.height.out, wk_max(pixels / columns, 1), 1);
        config.knob[WK_STEM_COLUMNS] = wk_pinned_or(pins, WK_STEM_COLUMNS, columns);
        config.knob[WK_STEM_ROWS] = wk_pinned_or(pins, WK_STEM_ROWS, rows);
        bool is_new = true;
        for (int index = first; index < list->count; index++)
            is_new &= !wk_config_meets(&list->items[index], &config);
        wk_stem_layout layout;
        if (!is_new || !wk_stem_lay_out(problem, &device->info, config.knob, &layout))
            continue;
        config.microseconds = microseconds(problem, &device->info, config.knob, &layout);
        wk_config_list_add(list, &config, pins);
    }
}

void wk_stem_search(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                    wk_config_list *list)
{
    static const struct {
        int n, warp_m, warps;
    } shapes[] = {{16, 32, 4}, {16, 64, 4}, {32, 16, 4}, {32, 32, 4}, {32, 32, 8}, {32, 64, 4}, {48, 32, 4},
                  {64, 16, 4}, {64, 32, 4}, {64, 32, 8}, {64, 64, 4}, {96, 32, 4}, {128, 16, 8}};
    const int64_t filters = wk_round_up(problem->conv.k, 16);
    const int first = list->count;
    for (int index = 0; index < WK_COUNT(shapes); index++) {
        const int n = shapes[index].n;
        const bool suits = n % 48 == 0 ? filters % n == 0 : n < 2 * filters && (n > 16 || filters <= 48);
        wk_config config = {
            .knob = {[WK_TILE_K] = 256 / wk_dtype_bits(problem->operand[WK_X].dtype), [WK_SPLIT_K] = 1}};
        config.knob[WK_TILE_N] = wk_pinned_or(pins, WK_TILE_N, suits ? n : 0);
        config.knob[WK_STEM_WARP_M] = wk_pinned_or(pins, WK_STEM_WARP_M, shapes[index].warp_m);
        config.knob[WK_TILE_M] =
            wk_pinned_or(pins, WK_TILE_M, (int64_t)config.knob[WK_STEM_WARP_M] * shapes[index].warps);
        config.knob[WK_STEM_OVERLAP] = wk_pinned_or(pins, WK_STEM_OVERLAP, problem->compute_capability >= 90);
        bool is_new = config.knob[WK_TILE_N] > 0 && config.knob[WK_TILE_M] > 0;
        for (int i = first; is_new && i < list->count; i++)
            is_new = list->items[i].knob[WK_TILE_M] != config.knob[WK_TILE_M] ||
                     list->items[i].knob[WK_TILE_N] != config.knob[WK_TILE_N] ||
                     list->items[i].knob[WK_STEM_WARP_M] != config.knob[WK_STEM_WARP_M];
        if (is_new)
            add_tiles(problem, device, pins, config, list);
    }
}
