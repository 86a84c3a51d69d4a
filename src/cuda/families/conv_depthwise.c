/* The host's half of kernels/conv_depthwise.cu: which shapes of a thread's work are legal, and what they
 * cost. Tile M is the pixels that a block finishes in one step. */
#include "core/arithmetic.h"
#include "cuda/conv_geometry.h"
#include "cuda/families/direct_tier.h"
#include "cuda/families/fitted.h"

#include <math.h>

enum { COLUMNS = WK_DIRECT_FIRST_OWN_KNOB, VECTOR, AHEAD };

static const wk_knob knobs[] = {
    {.name = "overlap", .at_run_time = true},
    {.name = "rows", .at_run_time = true},
    {.name = "columns"},
    {.name = "vector"},
    {.name = "ahead"},
    {0},
};

enum { MOST_TAPS = 128, MOST_VECTOR = 4, MOST_COLUMNS = 8, MOST_SPAN = 32, MOST_AHEAD = 8, MOST_LANES = 32 };
enum { MOST_REGISTERS = 248, OTHER_REGISTERS = 36 };

/* The unrolled loop, in instructions: a longer one takes too long to compile. */
enum { LONGEST_LOOP = 1100 };

/* A branch around a row's additions pays if they are this many, and many steps have rows to skip. */
enum { SKIPPED_ADDITIONS = 24, SKIPPING_LIVE_ROWS = 4 };

FITTED struct {
    wk_direct_pace pace;
    double start, staged_tap, step, load, store, result, skip; /* instructions */
    double integer_addition;                                   /* in instructions */
    double filter_trips;                                       /* for a batch of its loads */
    double cover;                                              /* the steps whose additions fill a wait */
} wk_depthwise_model = {
    .pace.launch = 1.12,
    .pace.block = 0.33,
    .pace.round_trip = 0.412,
    .pace.stalled_warps = 0.573,
    .pace.l1_factor = 0.373,
    .pace.l2_rate = 5.83e+04,
    .pace.memory_rate = 5.38e+06,
    .pace.unhidden = 0.403,
    .pace.overlap = 0.13,
    .pace.drift = 0.0538,
    .pace.tail = 0.0357,
    .start = 164,
    .staged_tap = 22.2,
    .step = 7.69,
    .load = 3.48,
    .store = 7.98,
    .result = 0.889,
    .skip = 4.23,
    .integer_addition = 1.26,
    .filter_trips = 0.343,
    .cover = 0.805,
};
#define MODEL wk_depthwise_model

/* One step of a thread, in the kernel's terms. */
typedef struct {
    int x_vector, lines, span, live_rows, results, additions;
    bool skips_rows;
} step_shape;

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    const char *reason = wk_direct_supports_depthwise(problem, device);
    if (reason)
        return reason;
    if (problem->operand[WK_X].strides[WK_AXIS_CHANNEL] > 1)
        return "needs x to be channels-last";
    return wk_problem_terms(problem) > MOST_TAPS ? "needs at most 128 taps, to keep them in registers" : NULL;
}

/* A thread's channels all read one channel of x, or else adjacent ones. */
static int widest_vector(const wk_direct_view *view)
{
    const int64_t k = view->problem->conv.k;
    const int in_x = view->multiplier > 1 ? view->multiplier : wk_channels_per_access(&view->x, k);
    const int multiples =
        in_x | wk_channels_per_access(&view->y, k) | wk_channels_per_access(&view->addend, k) | MOST_VECTOR;
    return multiples & -multiples;
}

static step_shape step_of(const wk_direct_view *view, const int32_t *knob)
{
    const int64_t height = view->height.conv.filter, width = view->width.conv.filter;
    step_shape step = {
        .x_vector = view->multiplier > 1 ? 1 : knob[VECTOR],
        .lines = (int)(wk_min(view->height.stride, height) * view->depth.conv.filter),
        .span = (int)((knob[COLUMNS] - 1) * wk_min(view->width.stride, width) + width),
        .live_rows = (int)wk_divide_up(height, view->height.stride),
        .results = knob[COLUMNS] * knob[VECTOR],
        .additions = knob[COLUMNS] * knob[VECTOR] * view->taps,
    };
    step.skips_rows =
        step.live_rows >= SKIPPING_LIVE_ROWS && step.additions >= SKIPPED_ADDITIONS * step.live_rows;
    return step;
}

static int registers(const wk_direct_view *view, const int32_t *knob, const step_shape *step)
{
    const int loads = step->lines * step->span;
    const int64_t slot =
        loads * wk_divide_up(step->x_vector * (int64_t)view->x_bits, 32) +
        view->has_addend * (int64_t)knob[COLUMNS] * wk_divide_up(knob[VECTOR] * (int64_t)view->y_bits, 32);
    return OTHER_REGISTERS + knob[VECTOR] * (view->taps + view->epilogue_registers) +
           step->live_rows * step->results + loads * step->x_vector + knob[AHEAD] * (int)slot;
}

/* But for the additions. */
static double step_instructions(const wk_direct_view *view, const int32_t *knob, const step_shape *step)
{
    return MODEL.step + step->lines * step->span * (MODEL.load + step->x_vector * (view->x_bits < 32)) +
           (1 + view->has_addend) * (knob[COLUMNS] * MODEL.store + step->results * MODEL.result);
}

/* The cache lines that one access of a warp touches, and what a block's channels of one pixel take of L2. */
static double lines_touched(const wk_tensor *tensor, int lanes, double lane_bytes)
{
    return tensor->strides[WK_AXIS_CHANNEL] > 1 ? 32 : ceil(32.0 / lanes) * ceil(lanes * lane_bytes / 128);
}

static double pixel_bytes(const wk_tensor *tensor, double channels)
{
    const double bytes = wk_dtype_bits(tensor->dtype) / 8.0;
    if (tensor->strides[WK_AXIS_CHANNEL] > 1)
        return channels * wk_sector_bytes(bytes);
    return fmin(wk_sector_bytes(channels * bytes), (double)tensor->shape[WK_AXIS_CHANNEL] * bytes);
}

static void count_work(const wk_direct_view *view, const int32_t *knob, const step_shape *step,
                       wk_direct_layout *layout)
{
    const int lanes = knob[WK_TILE_N] / knob[VECTOR];
    const double rows = knob[WK_DIRECT_ROWS], steps = rows + step->live_rows - 1,
                 outputs = 1 + view->has_addend;
    const double staged_taps = (double)knob[WK_TILE_N] * view->taps / layout->threads;
    /* Neighbouring tiles find half of the columns that they share in L1. */
    const double x_pixels =
        steps * step->lines * (step->span + fmin(knob[COLUMNS] * view->width.stride, step->span)) / 2;
    layout->instructions = MODEL.start + staged_taps * MODEL.staged_tap + view->taps +
                           steps * step_instructions(view, knob, step) +
                           (step->skips_rows ? rows : steps) * step->additions *
                               (view->is_integer ? MODEL.integer_addition : 1) +
                           step->skips_rows * steps * step->live_rows * MODEL.skip;
    layout->l1_cycles =
        steps * step->lines * step->span *
            lines_touched(&view->x, lanes, step->x_vector * view->x_bits / 8.0) +
        rows * knob[COLUMNS] * outputs * lines_touched(&view->y, lanes, knob[VECTOR] * view->y_bits / 8.0);
    layout->l2_bytes = layout->block_tiles *
                       (x_pixels * pixel_bytes(&view->x, ceil((double)knob[WK_TILE_N] / view->multiplier)) +
                        rows * knob[COLUMNS] * outputs * pixel_bytes(&view->y, knob[WK_TILE_N]));
    /* The compiler tracks all the loads of a round together, so a round waits for the last one's last step.
     */
    layout->round_trips = 1 +
                          (double)view->depth.conv.filter * MODEL.filter_trips *
                              ceil(staged_taps / (double)view->depth.conv.filter / WK_BOX_PASSES) +
                          steps / knob[AHEAD];
    layout->instructions_under_trip = step->additions * MODEL.cover;
}

/* The kernel has the bytes from one column to the next in an int. */
static bool columns_are_near(const wk_tensor *tensor, int64_t spacing)
{
    return tensor->strides[WK_AXIS_WIDTH] <= INT32_MAX / 4 / spacing;
}

static bool is_legal(const wk_direct_view *view, const int32_t *knob)
{
    return knob[VECTOR] * view->y_bits >= 8 && widest_vector(view) % knob[VECTOR] == 0 &&
           knob[WK_TILE_N] % knob[VECTOR] == 0 && knob[WK_TILE_N] / knob[VECTOR] <= MOST_LANES &&
           knob[COLUMNS] >= 1 && knob[COLUMNS] <= MOST_COLUMNS && knob[AHEAD] >= 1 &&
           knob[AHEAD] <= MOST_AHEAD && columns_are_near(&view->x, view->width.conv.dilation) &&
           columns_are_near(&view->y, view->width.spacing) &&
           columns_are_near(&view->addend, view->width.spacing);
}

static bool lay_out(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout)
{
    if (!is_legal(view, knob))
        return false;
    const step_shape step = step_of(view, knob);
    const int lanes = knob[WK_TILE_N] / knob[VECTOR], threads = lanes % 3 == 0 ? 96 : 128;
    *layout = (wk_direct_layout){
        .threads = threads,
        .registers = registers(view, knob, &step),
        .shared_bytes = INT64_C(4) * view->taps * (knob[WK_TILE_N] + knob[VECTOR]),
        .tile_m = threads / lanes * knob[COLUMNS],
        .tile_height = knob[WK_DIRECT_ROWS],
        .tile_width = knob[COLUMNS],
        .block_tiles = threads / lanes,
    };
    if (threads % lanes != 0 || step.span > MOST_SPAN || view->depth.conv.filter > MOST_SPAN ||
        layout->registers > MOST_REGISTERS ||
        knob[AHEAD] * (step.additions + step_instructions(view, knob, &step)) > LONGEST_LOOP)
        return false;
    count_work(view, knob, &step, layout);
    return true;
}

static void propose(const wk_direct_view *view, wk_proposals *proposals)
{
    const int64_t k = view->problem->conv.k, rows = view->height.outputs;
    wk_propose(proposals, WK_TILE_N,
               k < 16 ? (int64_t[]){1, 2, 3, 4, 6, 8, 12, 16, 0}
                      : (int64_t[]){16, 24, 32, 48, 64, 96, 128, 0},
               INT32_MAX);
    wk_propose(proposals, WK_DIRECT_ROWS,
               (int64_t[]){2, 4, 8, 16, 32, 64, wk_divide_up(rows, 8), wk_divide_up(rows, 4),
                           wk_divide_up(rows, 3), wk_divide_up(rows, 2), rows, 0},
               wk_min(rows, 128));
    wk_propose(proposals, COLUMNS, (int64_t[]){1, 2, 4, 7, 8, 0}, view->width.outputs);
    wk_propose(proposals, VECTOR, (int64_t[]){1, 2, 4, 0}, widest_vector(view));
    wk_propose(proposals, AHEAD, (int64_t[]){1, 2, 3, 4, 8, 0}, view->width.outputs > 1 ? 4 : MOST_AHEAD);
}

static void define(const wk_direct_view *view, const int32_t *knob, wk_kernel_spec *spec)
{
    const step_shape step = step_of(view, knob);
    wk_add_defines(spec, (wk_define[]){
                             {"COLUMNS", knob[COLUMNS]},
                             {"VECTOR", knob[VECTOR]},
                             {"X_VECTOR", step.x_vector},
                             {"AHEAD", knob[AHEAD]},
                             {"SKIPS_ROWS", step.skips_rows},
                             {0},
                         });
}

const wk_direct_family wk_conv_depthwise = {
    .family = {.name = "conv_depthwise", .knobs = knobs, .supports = supports, WK_DIRECT_FUNCTIONS},
    .pace = &MODEL.pace,
    .long_axis = WK_AXIS_HEIGHT,
    .phases_width = true,
    .propose = propose,
    .lay_out = lay_out,
    .define = define,
};
