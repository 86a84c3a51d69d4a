#include "cuda/families/direct_bricks.h"

#include "core/arithmetic.h"
#include "cuda/families/fitted.h"
#include "parts/brick_access.h"

#include <math.h>

enum {
    OCTET = 8,
    OCTET_BYTES = 16,
    BRICK_BYTES = 32,
    BRICK_REGISTERS = 9,
    MOST_AHEAD = 12,
    ALL_BANKS_BYTES = 128
};

FITTED struct {
    double box, find, access, turn; /* instructions, for a box and for each brick */
    double octet_line;  /* the cost of a line that is read or written by octets, against one by pairs */
    double piece_bytes; /* what each piece of adjacent bytes costs L2 besides its own */
} wk_bricks_model = {
    .box = 36.2,
    .find = 3.84,
    .access = 2.64,
    .turn = 23.3,
    .octet_line = 1.4,
    .piece_bytes = 23.2,
};
#define MODEL wk_bricks_model

const char *wk_bricks_limit(const wk_problem *problem)
{
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    if (problem->compute_capability < 80 || (dtype != WK_F16 && dtype != WK_BF16))
        return "needs f16 or bf16 inputs, and compute capability 8.0";
    return wk_direct_limit(problem);
}

int wk_bricks_access(const wk_tensor *tensor, int64_t step)
{
    if (wk_vector_along(tensor, WK_AXIS_CHANNEL, OCTET) == OCTET)
        return BY_OCTETS;
    return step == 1 && wk_vector_along(tensor, WK_AXIS_WIDTH, 2) == 2 ? BY_PAIRS : BY_ELEMENTS;
}

int wk_bricks_skew(const wk_direct_view *view)
{
    return view->width.conv.dilation == 1 && view->width.conv.pad_before % 2 != 0;
}

bool wk_bricks_read_pairs(const wk_direct_view *view)
{
    return wk_bricks_access(&view->x, view->width.conv.dilation) == BY_PAIRS;
}

void wk_bricks_propose_ahead(const wk_direct_view *view, bool in_planes, int knob, wk_proposals *proposals)
{
    const bool only_copies = !in_planes && wk_bricks_access(&view->x, 1) == BY_OCTETS;
    wk_propose(proposals, knob, (int64_t[]){4, only_copies ? 0 : 8, 0}, MOST_AHEAD);
}

/* As the kernel's row_offset. */
static int64_t bytes_of_rows(const wk_direct_view *view, const wk_bricks *bricks, int rows)
{
    return rows * bricks->column_pitch * bricks->patch_columns +
           (bricks->in_planes ? rows / (2 * view->height.stride) * OCTET_BYTES : 0);
}

void wk_bricks_arrange(const wk_direct_view *view, wk_bricks *bricks)
{
    const int octets = bricks->channels / OCTET;
    bricks->patch_rows = (bricks->rows - 1) * view->height.stride + (int)view->height.conv.filter;
    /* Pixels are an odd number of octets apart, so that eight fall into different banks. */
    bricks->column_pitch = bricks->in_planes ? 2 : OCTET_BYTES * (octets | 1);
    bricks->bytes = view->depth.conv.filter * bytes_of_rows(view, bricks, bricks->patch_rows);
    bricks->results_start = 0;
    if (view->y_bits == 16 && (view->has_addend || bricks->shares_inputs)) {
        bricks->results_start = bricks->bytes;
        bricks->bytes += bytes_of_rows(view, bricks, bricks->rows);
    }
    bricks->plane_pitch = 0;
    bricks->octet_pitch = OCTET_BYTES;
    if (bricks->in_planes) {
        bricks->plane_pitch = bricks->bytes;
        /* The gap spreads the octets of a pixel over the banks. */
        bricks->octet_pitch = OCTET * bricks->plane_pitch + ALL_BANKS_BYTES / octets % ALL_BANKS_BYTES;
        bricks->bytes = octets * bricks->octet_pitch;
    }
}

bool wk_bricks_strides_fit(const wk_tensor *tensor, int64_t depth_step, int64_t row_step, int64_t column_step)
{
    const int64_t *strides = tensor->strides, most = INT32_MAX / 2;
    return strides[WK_AXIS_CHANNEL] <= most && strides[WK_AXIS_DEPTH] <= most / depth_step &&
           strides[WK_AXIS_HEIGHT] <= most / row_step && strides[WK_AXIS_WIDTH] <= most / column_step;
}

/* Adds the work of moving a box, and gives the bricks that a thread takes. */
static double count_box(const wk_bricks *bricks, const wk_tensor *tensor, int64_t step, double rows,
                        int columns, wk_direct_layout *layout)
{
    const int access = wk_bricks_access(tensor, step);
    const int accesses = access == BY_OCTETS ? 2 : access == BY_PAIRS ? OCTET : 2 * OCTET;
    const double count = rows * columns * bricks->channels * 2 / BRICK_BYTES, share = count / layout->threads;
    const bool turns = bricks->in_planes == (access == BY_OCTETS);
    const double line_share = columns * bricks->channels * 2.0 / BRICK_BYTES / layout->threads;
    const double passes = ceil(rows / fmax(floor(1 / line_share), 1)) * ceil(line_share);
    layout->instructions += MODEL.box + passes * (MODEL.find + accesses * MODEL.access + turns * MODEL.turn);

    /* The bytes that lie side by side in global memory, and the lines that an access of a warp touches. */
    const bool by_channels = tensor->strides[WK_AXIS_CHANNEL] == 1;
    const double gap = (double)(step * tensor->strides[WK_AXIS_WIDTH]);
    const double inside = fmin(columns, (double)tensor->shape[WK_AXIS_WIDTH]);
    const double adjacent = by_channels ? 2.0 * bricks->channels : gap == 1 ? 2 * inside : 2;
    const double lines =
        access == BY_OCTETS ? MODEL.octet_line * 512 / fmin(adjacent, 128) : fmin(1 + gap + 32 / inside, 32);
    const int shared_cycles = bricks->in_planes || access == BY_OCTETS ? OCTET : 2 * OCTET;
    layout->l1_cycles += share * (accesses * lines + shared_cycles);
    layout->l2_bytes +=
        count * BRICK_BYTES * inside / columns / adjacent * (fmax(adjacent, 32) + MODEL.piece_bytes);
    return passes;
}

static void count_load(const wk_bricks *bricks, const wk_tensor *tensor, int64_t step, double rows,
                       int columns, wk_direct_layout *layout)
{
    const double passes = count_box(bricks, tensor, step, rows, columns, layout);
    const int access = wk_bricks_access(tensor, step), halves = access == BY_ELEMENTS ? 2 : 1;
    if (access == BY_OCTETS && !bricks->in_planes) {
        layout->round_trips = fmax(layout->round_trips, 1);
        return;
    }
    const double batches = ceil(passes / ceil((double)bricks->ahead / halves));
    layout->round_trips += batches;
    layout->registers = (int)fmax(layout->registers, ceil(passes / batches) * halves * BRICK_REGISTERS);
}

bool wk_bricks_lay_out(const wk_direct_view *view, const wk_bricks *bricks, int threads,
                       wk_direct_layout *layout)
{
    if (bricks->ahead < 1 || bricks->ahead > MOST_AHEAD)
        return false;
    const int64_t across = view->width.spacing, down = view->height.spacing;
    *layout = (wk_direct_layout){
        .threads = threads,
        .shared_bytes = bricks->bytes,
        .tile_m = bricks->rows * bricks->columns,
        .tile_height = bricks->rows,
        .tile_width = bricks->columns,
        .block_tiles = 1,
    };
    count_load(bricks, &view->x, view->width.conv.dilation,
               (double)view->depth.conv.filter * bricks->patch_rows, bricks->patch_columns, layout);
    if (view->y_bits == 16 && view->has_addend)
        count_load(bricks, &view->addend, across, bricks->rows, bricks->columns, layout);
    if (view->y_bits == 16)
        (void)count_box(bricks, &view->y, across, bricks->rows, bricks->columns, layout);
    return wk_bricks_strides_fit(&view->x, view->depth.conv.dilation, view->height.conv.dilation,
                                 view->width.conv.dilation) &&
           wk_bricks_strides_fit(&view->y, 1, down, across) &&
           wk_bricks_strides_fit(&view->addend, 1, down, across);
}

void wk_bricks_define(const wk_direct_view *view, const wk_bricks *bricks, wk_kernel_spec *spec)
{
    wk_add_defines(spec, (wk_define[]){
                             {"ROWS", bricks->rows},
                             {"COLUMNS", bricks->columns},
                             {"PATCH_COLUMNS", bricks->patch_columns},
                             {"SKEW", bricks->skew},
                             {"WHOLE_OCTETS", view->problem->conv.k % OCTET == 0},
                             {"AHEAD", bricks->ahead},
                             {"X_ACCESS", wk_bricks_access(&view->x, view->width.conv.dilation)},
                             {"Y_ACCESS", wk_bricks_access(&view->y, view->width.spacing)},
                             {"ADDEND_ACCESS", wk_bricks_access(&view->addend, view->width.spacing)},
                             {"PLANE_PITCH", (int)bricks->plane_pitch},
                             {"OCTET_PITCH", (int)bricks->octet_pitch},
                             {"RESULTS_START", (int)bricks->results_start},
                             {"COLUMN_PITCH", (int)bricks->column_pitch},
                             {0},
                         });
}
