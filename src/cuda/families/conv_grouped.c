/* The host's half of kernels/conv_grouped.cu. Tile M is the pixels of a tile, and tile N its channels. */
#include "core/arithmetic.h"
#include "cuda/families/direct_bricks.h"
#include "cuda/families/fitted.h"

#include <math.h>

enum { ROWS = WK_DIRECT_ROWS, COLUMNS, RUN, AHEAD };

static const wk_knob knobs[] = {
    {.name = "overlap", .at_run_time = true},
    {.name = "rows"},
    {.name = "columns"},
    {.name = "run"},
    {.name = "ahead"},
    {0},
};

enum { OCTET = 8, RUNS_AT_ONCE = 16, MOST_GROUP = 48, MOST_WARPS = 8, MOST_RUN = 8 };
enum { MOST_FILTER_REGISTERS = 54, OTHER_REGISTERS = 32, MOST_REGISTERS = 200 };

/* In the unrolled loop: with more it takes too long to compile. */
enum { MOST_MULTIPLIES = 160 };

FITTED struct {
    wk_direct_pace pace;
    double start, filter_load, turn, result, direct_result, multiply; /* instructions */
    double multiply_cycles;
} wk_grouped_model = {
    .pace.launch = 1.03,
    .pace.block = 0.0692,
    .pace.round_trip = 0.162,
    .pace.stalled_warps = 2.94,
    .pace.l1_factor = 0.756,
    .pace.l2_rate = 3.83e+05,
    .pace.memory_rate = 4.29e+06,
    .pace.unhidden = 0.859,
    .pace.overlap = 0.521,
    .pace.drift = 0.0101,
    .pace.tail = 0.441,
    .start = 76.4,
    .filter_load = 2.17,
    .turn = 22.1,
    .result = 2.83,
    .direct_result = 30,
    .multiply = 1.75,
    .multiply_cycles = 7.52,
};
#define MODEL wk_grouped_model

/* In the kernel's terms. */
typedef struct {
    int group, octets, slots, new_slots;
    bool w_pairs;
} warp_shape;

static int group_of(const wk_problem *problem)
{
    return (int)wk_min(problem->conv.c / problem->conv.groups, MOST_GROUP + 1);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const int group = group_of(problem);
    if (group < 2 || group > MOST_GROUP || (OCTET % group != 0 && group % OCTET != 0) ||
        problem->conv.k != problem->conv.c)
        return "needs groups of 2, 4, or a multiple of 8 channels up to 48, in x and in y";
    if (!wk_only_filter_has_group_skew(problem))
        return "needs the channels of each group to follow those of the one before, but in w";
    if (problem->conv.groups == 1 && group > 2 * OCTET)
        return "leaves a single group of over 16 channels to the dense families";
    if (wk_problem_terms(problem) / wk_min(group, OCTET) > MOST_FILTER_REGISTERS)
        return "needs at most 54 taps, with a tap counted for each 8 channels of a group";
    return wk_bricks_limit(problem);
}

static warp_shape warp_of(const wk_direct_view *view)
{
    const int group = group_of(view->problem), slots = view->taps / (int)wk_min(group, OCTET);
    const int octets = group % (2 * OCTET) == 0 && 2 * slots <= MOST_FILTER_REGISTERS ? 2 : 1;
    const int height = (int)view->height.conv.filter;
    return (warp_shape){group, octets, slots, slots / height * (int)wk_min(view->height.stride, height),
                        wk_vector_along(&view->w, WK_AXIS_CHANNEL, 2) == 2};
}

static wk_bricks bricks_of(const wk_direct_view *view, const int32_t *knob)
{
    wk_bricks bricks = {
        .channels = knob[WK_TILE_N], .rows = knob[ROWS], .columns = knob[COLUMNS], .ahead = knob[AHEAD]};
    const warp_shape warp = warp_of(view);
    bricks.shares_inputs = warp.group > OCTET * warp.octets;
    bricks.skew = wk_bricks_read_pairs(view) ? wk_bricks_skew(view) : 0;
    bricks.patch_columns =
        (int)wk_round_up(bricks.skew + (knob[COLUMNS] - 1) * view->width.stride + view->width.conv.filter, 2);
    wk_bricks_arrange(view, &bricks);
    return bricks;
}

static void count_work(const wk_direct_view *view, const int32_t *knob, const warp_shape *warp,
                       wk_direct_layout *layout)
{
    const double turns = ceil((double)layout->tile_m / knob[RUN] / RUNS_AT_ONCE);
    const double filter_loads = warp->slots * warp->octets * (2 - warp->w_pairs);
    const double loads = turns * ((knob[RUN] - 1) * warp->new_slots + warp->slots);
    const double results = turns * knob[RUN] * warp->octets * 2, outputs = 1 + view->has_addend;
    const bool is_staged = view->y_bits == 16;
    const double multiplies = turns * knob[RUN] * ceil(warp->slots / 2.0) * warp->octets;
    layout->instructions += MODEL.start + filter_loads * MODEL.filter_load + turns * MODEL.turn + loads +
                            multiplies * MODEL.multiply +
                            results * outputs * (is_staged ? MODEL.result : MODEL.direct_result);
    layout->tensor_cycles = multiplies * MODEL.multiply_cycles;
    layout->l1_cycles += filter_loads * OCTET + loads * 2 * (view->width.stride % 2 == 0 ? 2 : 1) +
                         results * outputs * (is_staged ? 1 : OCTET);
    /* An access straight to y covers an octet of each of 8 pixels, which takes a sector. */
    layout->l2_bytes +=
        2.0 * knob[WK_TILE_N] * view->taps + !is_staged * results * outputs * layout->threads * 8;
    layout->round_trips += !is_staged * view->has_addend * turns;
}

static int registers(const wk_direct_view *view, const int32_t *knob, const warp_shape *warp, int for_bricks)
{
    const int filter = warp->slots * warp->octets, run = knob[RUN];
    /* The longer the run, the further ahead the compiler loads its inputs. */
    const int inputs =
        (run > 1) * (warp->slots - warp->new_slots) * (int)wk_min(run, 6) / 2 + run * warp->new_slots / 2;
    const int multiplying =
        4 * warp->octets * run + inputs + (warp->group < OCTET) * OCTET + (view->y_bits != 16) * 3 * OCTET;
    const int loading = for_bricks + !warp->w_pairs * filter;
    return OTHER_REGISTERS + filter + 2 * warp->octets * view->epilogue_registers +
           (int)wk_max(loading, multiplying - 2);
}

static bool lay_out(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout)
{
    const warp_shape warp = warp_of(view);
    const int warps = knob[WK_TILE_N] / (OCTET * warp.octets);
    if (knob[WK_TILE_N] % wk_max(warp.group, OCTET) != 0 || warps < 1 || warps > MOST_WARPS ||
        knob[COLUMNS] < 2 || knob[COLUMNS] % 2 != 0 || knob[COLUMNS] > WK_DIRECT_MOST_ROWS || knob[RUN] < 1 ||
        knob[RUN] > MOST_RUN || knob[ROWS] % knob[RUN] != 0 ||
        knob[RUN] * (warp.slots + 1) / 2 * warp.octets > MOST_MULTIPLIES)
        return false;
    const wk_bricks bricks = bricks_of(view, knob);
    if (!wk_bricks_lay_out(view, &bricks, 32 * warps, layout))
        return false;
    layout->registers = registers(view, knob, &warp, layout->registers);
    count_work(view, knob, &warp, layout);
    return layout->registers <= MOST_REGISTERS;
}

static void propose(const wk_direct_view *view, wk_proposals *proposals)
{
    const int64_t rows = view->height.outputs, pairs = wk_divide_up(view->width.outputs, 2);
    const int64_t unit = wk_round_up(group_of(view->problem), OCTET);
    wk_propose(
        proposals, WK_TILE_N,
        (int64_t[]){wk_round_up(16, unit), wk_round_up(32, unit), 64 / unit * unit, 128 / unit * unit, 0},
        wk_round_up(view->problem->conv.k, OCTET));
    wk_propose(proposals, ROWS,
               (int64_t[]){2, 4, 8, 16, wk_divide_up(rows, 4), wk_divide_up(rows, 2), rows, 0},
               wk_min(rows, 32));
    wk_propose(proposals, COLUMNS, (int64_t[]){8, 16, 32, 64, 128, 256, 2 * wk_divide_up(pairs, 2), 0},
               2 * pairs);
    wk_propose(proposals, RUN, (int64_t[]){1, 2, 4, 5, 7, 8, 0}, rows);
    wk_bricks_propose_ahead(view, false, AHEAD, proposals);
}

static void define(const wk_direct_view *view, const int32_t *knob, wk_kernel_spec *spec)
{
    const warp_shape warp = warp_of(view);
    const wk_bricks bricks = bricks_of(view, knob);
    wk_bricks_define(view, &bricks, spec);
    wk_add_defines(spec, (wk_define[]){{"GROUP", warp.group},
                                       {"OCTETS", warp.octets},
                                       {"W_PAIRS", warp.w_pairs},
                                       {"W_SKEW", view->problem->group_skew[WK_W] != 0},
                                       {"RUN", knob[RUN]},
                                       {0}});
}

const wk_direct_family wk_conv_grouped = {
    .family = {.name = "conv_grouped",
               .tensor_cores = true,
               .takes_group_skews = true,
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
