/* The host's half of kernels/conv_planar.cu: the shapes of its boxes, which tiles are legal, and what they
 * cost. Tile M is the pixels of a tile, and tile N its planes. */
#include "core/arithmetic.h"
#include "cuda/families/direct_tier.h"
#include "cuda/families/fitted.h"

#include <math.h>

enum { ROWS = WK_DIRECT_ROWS, RUNS, RUN };

static const wk_knob knobs[] = {
    {.name = "overlap", .at_run_time = true}, {.name = "rows"}, {.name = "runs"}, {.name = "run"}, {0},
};

enum { MOST_THREADS = 256, MOST_RUN = 32, MOST_WINDOW = 64, MOST_VECTOR = 4, MOST_PATCH_COLUMNS = 1 << 16 };
enum { OTHER_REGISTERS = 32, BOX_REGISTERS = 48 };

FITTED struct {
    wk_direct_pace pace;
    double start, filter_row, result, line_vector, box_vector, plane_vector, box_element; /* instructions */
} wk_planar_model = {
    .pace.launch = 1.59,
    .pace.block = 0.119,
    .pace.round_trip = 0.262,
    .pace.stalled_warps = 0.583,
    .pace.l1_factor = 0.784,
    .pace.l2_rate = 6.39e+04,
    .pace.memory_rate = 3.38e+06,
    .pace.unhidden = 0.0148,
    .pace.overlap = 0.0236,
    .pace.drift = 0.178,
    .pace.tail = 0.213,
    .start = 43.1,
    .filter_row = 4.79,
    .result = 1.95,
    .line_vector = 10,
    .box_vector = 17.5,
    .plane_vector = 12.8,
    .box_element = 0.951,
};
#define MODEL wk_planar_model

/* The part of the kernel's box_shape that the host decides. */
typedef struct {
    int planes, rows, columns, vector;
    bool planes_first;
    int pitch; /* of a row in shared memory, in words */
} box;

typedef struct {
    box patch, results;
    int skew;
} boxes;

/* An odd number of quads: see the kernel. */
static int pitch_for(int columns)
{
    return 4 * ((columns + 3) / 4 | 1);
}

static bool lies_planes_first(const wk_tensor *tensor, int planes)
{
    return planes > 1 && tensor->strides[WK_AXIS_CHANNEL] < tensor->strides[WK_AXIS_WIDTH];
}

static int vector_of(const wk_tensor *tensor, const box *shape)
{
    const int granule = MOST_VECTOR | (shape->planes_first ? shape->planes : 0); /* at which boxes start */
    return wk_vector_along(tensor, shape->planes_first ? WK_AXIS_CHANNEL : WK_AXIS_WIDTH, granule & -granule);
}

static int64_t patch_reach(const wk_direct_view *view, const int32_t *knob)
{
    const wk_conv_axis *width = &view->width.conv;
    return ((int64_t)knob[RUNS] * knob[RUN] - 1) * width->stride + (width->filter - 1) * width->dilation + 1;
}

static boxes boxes_of(const wk_direct_view *view, const int32_t *knob)
{
    const int planes = knob[WK_TILE_N];
    box patch = {.planes = planes,
                 .rows = (knob[ROWS] - 1) * view->height.stride + (int)view->height.conv.filter,
                 .planes_first = lies_planes_first(&view->x, planes)};
    patch.vector = patch.planes_first && view->multiplier > 1 ? 1 : vector_of(&view->x, &patch);
    const int granule = patch.planes_first ? 1 : patch.vector;
    const int skew = (int)(-view->width.conv.pad_before & (granule - 1));
    patch.columns = (int)wk_round_up(skew + patch_reach(view, knob), granule);
    patch.pitch = pitch_for(patch.columns);

    box results = {.planes = planes,
                   .rows = knob[ROWS],
                   .columns = knob[RUNS] * knob[RUN],
                   .planes_first = lies_planes_first(&view->y, planes) || view->y_bits < 8,
                   .pitch = pitch_for(knob[RUNS] * knob[RUN])};
    results.vector = (int)wk_min(vector_of(&view->y, &results), vector_of(&view->addend, &results));
    return (boxes){patch, results, skew};
}

/* The kernel has offsets within a box in an int. */
static bool box_is_near(const box *shape, const wk_tensor *tensor, int64_t row_step)
{
    const int64_t *strides = tensor->strides;
    return (double)strides[WK_AXIS_CHANNEL] * (shape->planes - 1) +
               (double)strides[WK_AXIS_HEIGHT] * (double)(row_step * (shape->rows - 1)) +
               (double)strides[WK_AXIS_WIDTH] * shape->columns <
           INT32_MAX;
}

/* Adds the work of moving a box `times` times. */
static void count_box(const box *shape, const wk_tensor *tensor, double times, wk_direct_layout *layout)
{
    const double bytes = wk_dtype_bits(tensor->dtype) / 8.0;
    const double elements = times * shape->planes * shape->rows * shape->columns;
    const double passes = times * ceil(elements / times / shape->vector / layout->threads);
    /* The elements that lie side by side in global memory. */
    const int64_t inner_stride = tensor->strides[shape->planes_first ? WK_AXIS_CHANNEL : WK_AXIS_WIDTH];
    const double inner = shape->planes_first ? shape->planes : shape->columns,
                 adjacent = inner_stride > 1 ? 1 : inner;
    layout->instructions +=
        passes * ((shape->planes * shape->rows == 1 ? MODEL.line_vector : MODEL.box_vector) +
                  (shape->planes > 1) * MODEL.plane_vector +
                  shape->vector * (MODEL.box_element + shape->planes_first));
    /* Planes lie a multiple of four words apart, so the threads of a pixel share few banks. */
    const double conflicts = shape->planes_first ? fmax(shape->planes / 8.0, 1) : 1;
    layout->l1_cycles += passes * shape->vector * (conflicts + 32 / fmin(adjacent, 128 / bytes));
    layout->l2_bytes += elements / adjacent * wk_sector_bytes(adjacent * bytes);
}

/* Eight neighbouring threads read a quad each at once. Their rows never meet in a bank, but their runs may.
 */
static double bank_conflicts(const wk_direct_view *view, const int32_t *knob)
{
    const int quads = knob[RUN] / 4 * view->width.stride | 8;
    return knob[ROWS] % 8 == 0
               ? 1
               : fmax((double)(quads & -quads) / knob[ROWS], 1) + (knob[ROWS] > 1) * 4.0 / (knob[ROWS] + 4);
}

static void count_work(const wk_direct_view *view, const int32_t *knob, const boxes *shapes,
                       wk_direct_layout *layout)
{
    const wk_conv_axis *width = &view->width.conv;
    const double slices = (double)view->depth.conv.filter, taps = (double)width->filter;
    const double filter_rows = slices * (double)view->height.conv.filter,
                 window = (knob[RUN] - 1) * view->width.stride + 1;
    const double x_quads =
        ceil((shapes->skew + window + (taps - 1) * fmin((double)width->dilation, window + 3)) / 4);
    const box filters = {knob[WK_TILE_N], (int)view->height.conv.filter, (int)width->filter, 1, false, 0};
    layout->instructions =
        MODEL.start + knob[RUN] * MODEL.result +
        filter_rows * (MODEL.filter_row + x_quads + taps / 4 + taps * knob[RUN] * (view->is_integer ? 2 : 1));
    layout->l1_cycles = (filter_rows * x_quads * 4 + knob[RUN]) * bank_conflicts(view, knob) +
                        filter_rows * ceil(taps / 4) * 2;
    count_box(&filters, &view->w, slices, layout);
    count_box(&shapes->patch, &view->x, slices, layout);
    count_box(&shapes->results, &view->y, 1 + view->has_addend, layout);
    const box *patch = &shapes->patch;
    layout->round_trips = 0.5 + view->has_addend +
                          slices * ceil((double)patch->planes * patch->rows * patch->columns / patch->vector /
                                        layout->threads / WK_BOX_PASSES);
}

static int64_t shared_bytes(const wk_direct_view *view, const boxes *shapes)
{
    const int64_t filter = view->height.conv.filter * wk_round_up(view->width.conv.filter, 4);
    const int64_t patch = wk_round_up(shapes->patch.rows, view->height.stride) * shapes->patch.pitch;
    return INT64_C(4) * shapes->patch.planes *
           (filter + wk_max(patch, (int64_t)shapes->results.rows * shapes->results.pitch));
}

static int registers(const wk_direct_view *view, const int32_t *knob, int64_t threads)
{
    const int64_t width = view->width.conv.filter;
    const int64_t held_taps =
        wk_min(knob[WK_TILE_N] * view->height.conv.filter * width / threads, WK_BOX_PASSES);
    /* Only with several depth taps do the sums live while a patch is loaded. */
    const int held_sums = view->depth.conv.filter > 1 ? knob[RUN] + BOX_REGISTERS / 2 : 0;
    const int window = knob[RUN] * view->width.stride;
    const int64_t early_loads = wk_min(width, MOST_RUN) / 2; /* which the compiler moves up */
    return OTHER_REGISTERS +
           (int)wk_max(BOX_REGISTERS + 2 * held_taps + held_sums, knob[RUN] + window + early_loads);
}

static bool lay_out(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout)
{
    const int64_t runs = (int64_t)knob[WK_TILE_N] * knob[ROWS] * knob[RUNS];
    const int window = knob[RUN] * view->width.stride;
    if (runs < 1 || runs > MOST_THREADS || knob[RUN] < 4 || knob[RUN] > MOST_RUN || knob[RUN] % 4 != 0 ||
        window > MOST_WINDOW || patch_reach(view, knob) > MOST_PATCH_COLUMNS)
        return false;
    const boxes shapes = boxes_of(view, knob);
    if (shapes.results.vector * view->y_bits < 8 ||
        !box_is_near(&shapes.patch, &view->x, view->height.conv.dilation) ||
        !box_is_near(&shapes.results, &view->y, view->height.spacing) ||
        !box_is_near(&shapes.results, &view->addend, view->height.spacing))
        return false;
    *layout = (wk_direct_layout){
        .threads = (int)wk_round_up(runs, 32),
        .registers = registers(view, knob, wk_round_up(runs, 32)),
        .shared_bytes = shared_bytes(view, &shapes),
        .tile_m = knob[ROWS] * shapes.results.columns,
        .tile_height = knob[ROWS],
        .tile_width = shapes.results.columns,
        .block_tiles = 1,
    };
    count_work(view, knob, &shapes, layout);
    return true;
}

static void propose(const wk_direct_view *view, wk_proposals *proposals)
{
    const int64_t rows = view->height.outputs, quads = wk_divide_up(view->width.outputs, 4);
    wk_propose(proposals, WK_TILE_N, (int64_t[]){1, 2, 4, 8, 16, 32, 0}, view->problem->conv.k);
    wk_propose(proposals, ROWS,
               (int64_t[]){1, 8, 16, 32, 64, wk_divide_up(rows, 4), wk_divide_up(rows, 2), rows, 0},
               wk_min(rows, 128));
    wk_propose(proposals, RUNS, (int64_t[]){1, 2, 3, 4, 5, 8, 16, 32, 64, 128, 0}, quads);
    wk_propose(proposals, RUN, (int64_t[]){4, 8, 12, 16, 20, 28, 0}, 4 * quads);
}

static void define(const wk_direct_view *view, const int32_t *knob, wk_kernel_spec *spec)
{
    const boxes shapes = boxes_of(view, knob);
    wk_add_defines(spec, (wk_define[]){
                             {"ROWS", knob[ROWS]},
                             {"RUNS", knob[RUNS]},
                             {"RUN", knob[RUN]},
                             {"DILATION_W", (int)view->width.conv.dilation},
                             {"HAS_MULTIPLIER", view->multiplier > 1},
                             {"X_VECTOR", shapes.patch.vector},
                             {"X_PLANES_FIRST", shapes.patch.planes_first},
                             {"Y_VECTOR", shapes.results.vector},
                             {"Y_PLANES_FIRST", shapes.results.planes_first},
                             {"SKEW", shapes.skew},
                             {"PATCH_COLUMNS", shapes.patch.columns},
                             {"PATCH_PITCH", shapes.patch.pitch},
                             {"TILE_PITCH", shapes.results.pitch},
                             {0},
                         });
}

const wk_direct_family wk_conv_planar = {
    .family = {.name = "conv_planar",
               .knobs = knobs,
               .supports = wk_direct_supports_depthwise,
               WK_DIRECT_FUNCTIONS},
    .pace = &MODEL.pace,
    .long_axis = WK_AXIS_WIDTH,
    .phases_width = false,
    .propose = propose,
    .lay_out = lay_out,
    .define = define,
};
