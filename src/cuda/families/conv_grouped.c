/* The host's half of kernels/conv_grouped.cu. Tile M is the pixels of a tile, and tile N its channels. */
#include "core/arithmetic.h"
#include "cuda/conv_geometry.h"
#include "cuda/families/direct_tier.h"

enum { ROWS = WK_DIRECT_ROWS, COLUMNS };

static const wk_knob knobs[] = {
    {.name = "overlap", .at_run_time = true},
    {.name = "rows"},
    {.name = "columns"},
    {0},
};

enum { OCTET = 8, PIXELS_AT_ONCE = 16, MOST_GROUP = 16, MOST_WARPS = 8 };
enum { MOST_FILTER_REGISTERS = 50, OTHER_REGISTERS = 48, OCTET_REGISTERS = 12 };

/* Instructions; `multiply` is the issue slots that one mma.sync keeps its Tensor Core busy for. */
static const struct {
    double start, filter_register, copy, pixels, octet, step, multiply;
} cost = {
    .start = 180, .filter_register = 8, .copy = 28, .pixels = 50, .octet = 14, .step = 2, .multiply = 8};

static int group_of(const wk_problem *problem)
{
    return (int)wk_min(problem->conv.c / problem->conv.groups, MOST_GROUP + 1);
}

static int octets_of(const wk_problem *problem)
{
    return (int)wk_divide_up(group_of(problem), OCTET);
}

static int64_t slots_of(const wk_problem *problem)
{
    return problem->conv.height.filter * problem->conv.width.filter * octets_of(problem);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    const int group = group_of(problem);
    if (group < 2 || MOST_GROUP % group != 0 || conv->k != conv->c)
        return "needs groups of 2, 4, 8 or 16 channels, in x and in y";
    if (problem->compute_capability < 80 || (x->dtype != WK_F16 && x->dtype != WK_BF16))
        return "needs f16 or bf16 inputs, and compute capability 8.0";
    if (wk_channels_per_access(x, conv->c) < OCTET)
        return "needs x to be channels-last, with its address, strides and pixels multiples of 16 bytes";
    if (conv->depth.filter > 1 || slots_of(problem) * octets_of(problem) > MOST_FILTER_REGISTERS)
        return "needs a filter of depth 1 and at most 50 taps, or 12 with groups of 16";
    return wk_direct_limit(problem);
}

static bool lay_out(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout)
{
    const int octets = octets_of(view->problem), parts = (int)wk_divide_up(OCTET, group_of(view->problem));
    const int slots = (int)slots_of(view->problem), warps = knob[WK_TILE_N] / (OCTET * octets);
    if (knob[WK_TILE_N] % (2 * OCTET) != 0 || warps > MOST_WARPS || knob[COLUMNS] < 1 ||
        knob[COLUMNS] > WK_DIRECT_MOST_ROWS)
        return false;
    const int pixels = knob[ROWS] * knob[COLUMNS], pixel_bytes = 2 * knob[WK_TILE_N];
    const int64_t patch = ((knob[ROWS] - INT64_C(1)) * view->height.stride + view->height.conv.filter) *
                          ((knob[COLUMNS] - INT64_C(1)) * view->width.stride + view->width.conv.filter);
    const double turns = (double)wk_divide_up(pixels, PIXELS_AT_ONCE), copies = (double)patch * octets / 32;
    const double outputs = 1 + view->has_addend, conflicts = view->width.stride % 2 == 0 ? 2 : 1;
    /* A warp's access to y covers an octet of each of 8 pixels, which is less than a sector. */
    const double octet_sectors = view->y.strides[WK_AXIS_CHANNEL] == 1 ? 1 : 2;
    *layout = (wk_direct_layout){
        .threads = 32 * warps,
        .registers = OTHER_REGISTERS + slots * octets + slots / 2 + OCTET_REGISTERS * (octets * parts - 1),
        .shared_bytes = patch * (pixel_bytes + 16),
        .tile_m = pixels,
        .tile_height = knob[ROWS],
        .tile_width = knob[COLUMNS],
        .block_tiles = 1,
        .instructions = cost.start + slots * octets * cost.filter_register + copies * cost.copy +
                        turns * (cost.pixels + octets * cost.octet * outputs +
                                 slots / 2.0 * (cost.step + octets * parts * cost.multiply)),
        .l1_cycles = copies * 4 + slots * octets * 16 +
                     turns * (slots * 2 * conflicts + octets * outputs * PIXELS_AT_ONCE),
        .l2_bytes = (double)patch * wk_sector_bytes(pixel_bytes) +
                    pixels * outputs * warps * octets * 32 * octet_sectors,
        .round_trips = 2 + view->has_addend * turns,
    };
    return true;
}

static void propose(const wk_direct_view *view, wk_proposals *proposals)
{
    const int64_t rows = view->height.outputs, columns = view->width.outputs;
    wk_propose(proposals, WK_TILE_N, (int64_t[]){32, 64, 128, 0}, wk_round_up(view->problem->conv.k, 16));
    wk_propose(proposals, ROWS, (int64_t[]){4, 8, 16, wk_divide_up(rows, 4), wk_divide_up(rows, 2), 0},
               wk_min(rows, 32));
    wk_propose(proposals, COLUMNS, (int64_t[]){8, 16, 32, 128, wk_divide_up(columns, 2), 0},
               wk_min(columns, 256));
}

static void define(const wk_direct_view *view, const int32_t *knob, wk_kernel_spec *spec)
{
    wk_add_defines(spec, (wk_define[]){
                             {"MMA_A_TYPE", (int)view->x.dtype},
                             {"MMA_B_TYPE", (int)view->w.dtype},
                             {"GROUP", group_of(view->problem)},
                             {"ROWS", knob[ROWS]},
                             {"COLUMNS", knob[COLUMNS]},
                             {0},
                         });
}

const wk_direct_family wk_conv_grouped = {
    .family = {.name = "conv_grouped",
               .tensor_cores = true,
               .knobs = knobs,
               .supports = supports,
               WK_DIRECT_FUNCTIONS},
    .long_axis = WK_AXIS_WIDTH,
    .phases_width = true,
    .propose = propose,
    .lay_out = lay_out,
    .define = define,
};
