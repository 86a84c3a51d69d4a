/* The host's half of kernels/conv_banded.cu. Tile M is the pixels of a tile, and tile N its planes. */
#include "core/arithmetic.h"
#include "core/dtype.h"
#include "cuda/families/direct_bricks.h"
#include "cuda/families/fitted.h"

#include <math.h>

enum { ROWS = WK_DIRECT_ROWS, COLUMNS, STRIP, WARPS, AHEAD, TILES };

static const wk_knob knobs[] = {
    {.name = "overlap", .at_run_time = true},
    {.name = "rows"},
    {.name = "columns"},
    {.name = "strip"},
    {.name = "warps"},
    {.name = "ahead"},
    {.name = "tiles"},
    {0},
};

enum {
    OCTET = 8,
    PAIR_OF_OCTETS = 16,
    LOW_STRIP = 16,
    HIGH_STRIP = 32,
    MOST_COLUMNS = 64,
    MOST_PLANES = 32,
    MOST_WARPS = 16,
    MOST_TILES = 64
};
enum { MOST_STRIDE = 2, MOST_FILTER_SIDE = 64, MOST_FILTER_DEPTH = 7 };
enum { OTHER_REGISTERS = 32, MOST_REGISTERS = 200 };

FITTED struct {
    wk_direct_pace pace;
    double start, staged_tap, plane, strip, band, result, next_tile; /* instructions */
    double multiply_cycles, own_overlap;
} wk_banded_model = {
    .pace.launch = 1.06,
    .pace.block = 0.0622,
    .pace.round_trip = 0.494,
    .pace.stalled_warps = 1.89,
    .pace.l1_factor = 0.421,
    .pace.l2_rate = 8.79e+04,
    .pace.memory_rate = 4.8e+06,
    .pace.unhidden = 1.21,
    .pace.overlap = 0.0164,
    .pace.drift = 0.115,
    .pace.tail = 0.081,
    .start = 142,
    .staged_tap = 19.7,
    .plane = 6.68,
    .strip = 9.68,
    .band = 4.22,
    .result = 1.45,
    .next_tile = 177,
    .multiply_cycles = 7.47,
    .own_overlap = 0.229,
};
#define MODEL wk_banded_model

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    if (conv->c != conv->groups || conv->k != conv->groups)
        return "needs one channel in each group, in x and in y";
    if (wk_dtype_bits(problem->operand[WK_Y].dtype) != 16)
        return "needs an output of f16 or bf16";
    if (conv->height.stride > MOST_STRIDE || conv->width.stride > MOST_STRIDE)
        return "needs strides of at most 2 in height and width";
    if (conv->depth.filter > MOST_FILTER_DEPTH ||
        wk_max(conv->height.filter, conv->width.filter) > MOST_FILTER_SIDE)
        return "needs a filter of at most 7x64x64";
    return wk_bricks_limit(problem);
}

/* The skew decides which terms share an instruction. So that the pointers' alignment does not, it is there
 * even if x is not read in pairs. */
static int band_octets(const wk_direct_view *view)
{
    return (int)wk_divide_up(
        wk_bricks_skew(view) + (OCTET - 1) * view->width.stride + view->width.conv.filter, OCTET);
}

static wk_bricks bricks_of(const wk_direct_view *view, const int32_t *knob)
{
    wk_bricks bricks = {
        .in_planes = true,
        .channels = knob[WK_TILE_N],
        .rows = knob[ROWS],
        .columns = knob[COLUMNS],
        .ahead = knob[AHEAD],
        .skew = wk_bricks_skew(view),
        .patch_columns = (knob[COLUMNS] - OCTET) * view->width.stride + OCTET * band_octets(view),
    };
    wk_bricks_arrange(view, &bricks);
    return bricks;
}

/* Of outputs, in each half of a strip. */
static int half_octets(const int32_t *knob)
{
    return knob[COLUMNS] / OCTET * knob[STRIP] / HIGH_STRIP;
}

static void count_work(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout)
{
    const double planes = (double)knob[WK_TILE_N] / knob[WARPS], strips = planes * knob[ROWS] / knob[STRIP];
    const double slices = strips * (double)view->depth.conv.filter, height = (double)view->height.conv.filter;
    const int stride = view->height.stride,
              x_octets = (half_octets(knob) - 1) * view->width.stride + band_octets(view);
    const double loads = slices * ceil((height + stride) / 2) * x_octets;
    const double bands = slices * height * band_octets(view), results = strips * 4 * half_octets(knob);
    const double multiplies =
        slices * (ceil(height / 2) + ceil((height + stride % 2) / 2)) * band_octets(view) * half_octets(knob);
    layout->instructions += planes * MODEL.plane + strips * MODEL.strip + multiplies + loads +
                            bands * MODEL.band + results * MODEL.result * (1 + view->has_addend);
    layout->l1_cycles += 4 * loads + 2 * bands + results * (1 + view->has_addend);

    /* So far for one tile. The filters come once, and a later patch's first batch needs no wait. */
    const double tiles = layout->block_tiles = knob[TILES];
    layout->instructions = tiles * (layout->instructions + (tiles > 1) * MODEL.next_tile) + MODEL.start +
                           planes * view->taps * MODEL.staged_tap / 32;
    layout->tensor_cycles = tiles * multiplies * MODEL.multiply_cycles;
    layout->l1_cycles = tiles * layout->l1_cycles + planes * view->taps / OCTET;
    layout->l2_bytes = tiles * layout->l2_bytes + 2.0 * knob[WK_TILE_N] * view->taps;
    layout->round_trips = tiles * (layout->round_trips - 1) + 1;
    layout->own_overlap = MODEL.own_overlap * (tiles - 1) / tiles;
}

static bool is_power_of_two(int value, int least, int most)
{
    return value >= least && value <= most && (value & (value - 1)) == 0;
}

static bool lay_out(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout)
{
    if (!is_power_of_two(knob[WK_TILE_N], OCTET, MOST_PLANES) ||
        !is_power_of_two(knob[WARPS], 1, (int)wk_min(knob[WK_TILE_N], MOST_WARPS)) ||
        !is_power_of_two(knob[STRIP], LOW_STRIP, HIGH_STRIP) || knob[ROWS] % knob[STRIP] != 0 ||
        knob[COLUMNS] % (OCTET * HIGH_STRIP / knob[STRIP]) != 0 || knob[COLUMNS] < OCTET || knob[TILES] < 1 ||
        knob[TILES] > MOST_TILES || knob[COLUMNS] > MOST_COLUMNS)
        return false;
    const wk_bricks bricks = bricks_of(view, knob);
    if (!wk_bricks_lay_out(view, &bricks, 32 * knob[WARPS], layout))
        return false;
    const int64_t slices = view->depth.conv.filter;
    const int64_t words = knob[WK_TILE_N] * view->height.conv.filter * (view->width.conv.filter + 1);
    const int64_t passes = wk_divide_up(words, layout->threads);
    const int64_t batches = wk_divide_up(passes, WK_BOX_PASSES);
    const int multiplying = 8 * half_octets(knob) + 9 * band_octets(view) + 10 + view->epilogue_registers;
    layout->shared_bytes += 4 * slices * words;
    const int64_t loading = layout->registers + slices * wk_divide_up(passes, batches);
    layout->registers =
        OTHER_REGISTERS + (int)wk_max(loading, multiplying + (knob[TILES] > 1) * layout->registers);
    count_work(view, knob, layout);
    layout->round_trips += (double)(slices * (batches - 1));
    return layout->registers <= MOST_REGISTERS && wk_direct_blocks_by_registers(layout, MOST_WARPS) > 0;
}

static void propose(const wk_direct_view *view, wk_proposals *proposals)
{
    const int64_t width = view->width.outputs,
                  even_share = wk_divide_up(width, wk_divide_up(width, MOST_COLUMNS));
    wk_propose(proposals, WK_TILE_N, (int64_t[]){8, 16, 32, 0}, MOST_PLANES);
    wk_propose(proposals, ROWS, (int64_t[]){16, 32, 48, 64, 0}, wk_round_up(view->height.outputs, LOW_STRIP));
    wk_propose(
        proposals, COLUMNS,
        (int64_t[]){16, 32, wk_round_up(even_share, OCTET), wk_round_up(even_share, PAIR_OF_OCTETS), 0},
        wk_round_up(width, PAIR_OF_OCTETS));
    wk_propose(proposals, STRIP, (int64_t[]){LOW_STRIP, HIGH_STRIP, 0}, HIGH_STRIP);
    wk_propose(proposals, WARPS, (int64_t[]){4, 8, 16, 0}, MOST_WARPS);
    wk_propose(proposals, TILES, (int64_t[]){1, 2, 3, 4, 0}, MOST_TILES);
    wk_bricks_propose_ahead(view, true, AHEAD, proposals);
}

static void define(const wk_direct_view *view, const int32_t *knob, wk_kernel_spec *spec)
{
    const wk_bricks bricks = bricks_of(view, knob);
    wk_bricks_define(view, &bricks, spec);
    wk_add_defines(spec, (wk_define[]){{"STRIP_ROWS", knob[STRIP]}, {"SEVERAL_TILES", knob[TILES] > 1}, {0}});
}

const wk_direct_family wk_conv_banded = {
    .family = {.name = "conv_banded",
               .tensor_cores = true,
               .knobs = knobs,
               .supports = supports,
               WK_DIRECT_FUNCTIONS},
    .pace = &MODEL.pace,
    .long_axis = WK_AXIS_WIDTH,
    .phases_width = true,
    .propose = propose,
    .lay_out = lay_out,
    .define = define,
};
