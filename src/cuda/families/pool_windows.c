#include "cuda/families/pool_windows.h"

#include "pool.h"

#include "core/operations.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/families/streaming.h"
#include "cuda/kernel.h"
#include "cuda/nest.h"
#include "cuda/runs.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = WK_TILE_M, COLUMNS = WK_TILE_N, ACCESS = WK_TILE_K };
enum {
    MOST_ROWS = 4,
    MOST_COLUMNS = 16,
    MOST_TAPS = 16,
    MOST_LOADS = 48,
    MOST_WORDS = 88,
    OTHER_REGISTERS = 28
};

typedef struct {
    const wk_family *family; /* first, for pool_gpu.c */
    pool_args args;          /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} pool_state;

/* What follows from a tile, by the names of the kernel's constants. */
typedef struct {
    int rows, columns, access, channels, pixels;
    bool is_across;
    int taps_down, taps_along, stride_down, stride_along, phase;
    int lines, span, loads; /* the last two are of a line */
    int words;              /* the registers of the loads and the results */
    double pieces;
    nest_args tiles;
} layout;

static bool is_across(const wk_problem *problem)
{
    const int64_t *strides = problem->operand[WK_X].strides;
    return strides[WK_AXIS_CHANNEL] > 0 &&
           (strides[WK_AXIS_CHANNEL] < strides[WK_AXIS_WIDTH] || strides[WK_AXIS_WIDTH] == 0);
}

/* The widest aligned access along the axis that a thread's runs follow. */
static int access_of(const wk_problem *problem, wk_operand operand)
{
    const wk_tensor *tensor = &problem->operand[operand];
    const int axis = is_across(problem) ? WK_AXIS_CHANNEL : WK_AXIS_WIDTH;
    return wk_problem_has(problem, operand) && tensor->strides[axis] == 1
               ? (int)wk_run_along(tensor, axis, tensor->shape[axis])
               : 1;
}

static nest_args tiles_of(const wk_problem *problem, const layout *tile)
{
    const int64_t extents[WK_CONV_RANK] = {1, tile->channels, 1, tile->rows, tile->columns};
    const int width_loop = POOL_LOOP_OF_WIDTH(tile->is_across);
    const int loops[WK_CONV_RANK] = {POOL_LOOPS - 1, POOL_LOOP_OF_CHANNELS(tile->is_across), width_loop + 2,
                                     width_loop + 1, width_loop};
    wk_nest nest = {.count = POOL_LOOPS};
    for (int axis = 0; axis < WK_CONV_RANK; axis++) {
        nest.loop[loops[axis]].length = wk_divide_up(problem->operand[WK_Y].shape[axis], extents[axis]);
        for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
            nest.loop[loops[axis]].stride[operand] = problem->operand[operand].strides[axis] * extents[axis];
    }
    return wk_nest_args(&nest, 1);
}

/* Several outputs along an axis share their loads, which must all be used. */
static bool may_share(const wk_conv_axis *axis, int taps, int outputs)
{
    return outputs == 1 || (axis->dilation == 1 && axis->stride <= taps);
}

static bool lay_out_width(const wk_conv_axis *width, layout *tile)
{
    tile->taps_along = width->filter <= MOST_TAPS ? (int)width->filter : 1;
    tile->stride_along = tile->columns > 1 ? (int)width->stride : 0;
    tile->phase = (int)(-width->pad_before & (tile->pixels - 1));
    if (!may_share(width, tile->taps_along, tile->columns))
        return false;
    tile->span = (tile->columns - 1) * tile->stride_along + tile->taps_along;
    tile->loads = (int)wk_divide_up(tile->phase + tile->span, tile->pixels);
    return tile->pixels == 1 || (width->dilation == 1 && tile->taps_along == width->filter &&
                                 tile->columns * width->stride % tile->pixels == 0);
}

/* A piece is as high as the window if that fits. */
static bool lay_out_height(const wk_problem *problem, layout *tile)
{
    const wk_conv_axis *height = &problem->conv.height;
    const int64_t bits = (int64_t)tile->channels * wk_dtype_bits(problem->operand[WK_X].dtype);
    const int line_words =
        (int)wk_max(wk_divide_up((tile->span + (tile->pixels > 1 ? 2 : 0)) * bits, 32), tile->loads);
    const int result_words =
        tile->rows * tile->columns * tile->channels * (wk_problem_has(problem, WK_SECOND_OUTPUT) ? 2 : 1);
    const int64_t most_lines = wk_min(MOST_LOADS / tile->loads, (MOST_WORDS - result_words) / line_words);
    tile->taps_down = height->filter <= most_lines ? (int)height->filter : 1;
    tile->stride_down = tile->rows > 1 ? (int)height->stride : 0;
    if (!may_share(height, tile->taps_down, tile->rows))
        return false;
    tile->lines = (tile->rows - 1) * tile->stride_down + tile->taps_down;
    tile->words = tile->lines * line_words + result_words;
    return tile->lines <= most_lines;
}

/* False if the tile is not legal. */
static bool lay_out(const wk_problem *problem, const int32_t *knob, layout *tile)
{
    const wk_conv_geometry *conv = &problem->conv;
    *tile = (layout){knob[ROWS], knob[COLUMNS], knob[ACCESS], .is_across = is_across(problem)};
    tile->channels = tile->is_across ? tile->access : 1;
    tile->pixels = tile->is_across ? 1 : tile->access;
    if (tile->rows < 1 || tile->rows > MOST_ROWS ||
        tile->columns != wk_power_of_two_over(tile->columns, MOST_COLUMNS) ||
        tile->access != wk_power_of_two_over(tile->access, access_of(problem, WK_X)) ||
        !lay_out_width(&conv->width, tile) || !lay_out_height(problem, tile))
        return false;
    tile->pieces = (double)conv->depth.filter * (double)conv->height.filter / tile->taps_down *
                   (double)conv->width.filter / tile->taps_along;
    tile->tiles = tiles_of(problem, tile);
    return wk_divide_up(tile->tiles.steps, POOL_THREADS) <= INT32_MAX;
}

static bool is_long(const wk_problem *problem, const layout *tile)
{
    double pixels = 1, farthest = 0;
    for (int axis = WK_AXIS_DEPTH; axis < WK_CONV_RANK; axis++) {
        const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
        const int index = axis - WK_AXIS_DEPTH;
        pixels *= (double)along->in;
        farthest = fmax(farthest, (double)(along->in + along->pad_before + along->pad_after +
                                           problem->pool.counted_after[index]) +
                                      (double)(MOST_COLUMNS * along->stride + along->dilation));
    }
    return pixels > INT32_MAX || farthest > 1 << 29 || wk_nest_is_long(&tile->tiles);
}

static int resident_blocks(const wk_problem *problem, const layout *tile)
{
    const int registers =
        tile->words + OTHER_REGISTERS * (1 + is_long(problem, tile)) + (tile->pieces > 1 ? 12 : 0);
    return (int)wk_max(wk_min(65536 / POOL_THREADS / registers, 4), 2 - is_long(problem, tile));
}

/* Lines that tiles share down the image mostly come from L2 again, and each of a warp's loads costs as many
 * instructions as it touches sectors. */
static double microseconds_of(const wk_problem *problem, const wk_device *device, const layout *tile)
{
    const wk_conv_geometry *conv = &problem->conv;
    const bool locates = wk_problem_has(problem, WK_SECOND_OUTPUT),
               averages = problem->pool.kind == WK_POOL_AVERAGE;
    const double element_bytes = wk_dtype_bits(problem->operand[WK_X].dtype) / 8.0;
    const double lane_bytes =
        element_bytes * (tile->is_across ? tile->channels : (double)(tile->columns * conv->width.stride));
    const double rereads = fmax(1 + (double)(conv->height.filter - conv->height.stride) /
                                        (double)(tile->rows * conv->height.stride),
                                1);
    const double run = tile->columns * tile->channels, combining = locates ? 4 : 1;
    const double piece = tile->lines * (tile->loads * (7 + fmin(lane_bytes, 128) / 2) +
                                        tile->span * tile->channels + run * tile->taps_along * combining) +
                         tile->rows * run * tile->taps_down * combining;
    const double stores =
        run / (double)wk_min(access_of(problem, WK_Y), tile->is_across ? tile->channels : tile->columns);
    const wk_streaming work = {
        .bytes = wk_tensor_element_bytes(&problem->operand[WK_X]) * (1 + (rereads - 1) / 4) +
                 wk_tensor_element_bytes(&problem->operand[WK_Y]) +
                 wk_tensor_element_bytes(&problem->operand[WK_POOL_INDICES]),
        .blocks = (double)wk_divide_up(tile->tiles.steps, POOL_THREADS),
        .resident_blocks = resident_blocks(problem, tile),
        .threads = POOL_THREADS,
        .instructions =
            100 + tile->pieces * (20 + piece) +
            (averages || locates ? 10 * (tile->rows + tile->columns) : 0) +
            tile->rows *
                (run + stores * (6 + fmin(element_bytes * (tile->is_across ? tile->channels : tile->columns),
                                          128))),
        .trips = tile->pieces,
    };
    return wk_streaming_microseconds(device, &work);
}

static void propose(const wk_problem *problem, const wk_device *device, int rows, int columns, int access,
                    const wk_config *pins, wk_config_list *list)
{
    wk_config config = {.knob = {rows, columns, access, 1, WK_POOL_BY_WINDOWS}};
    layout tile;
    if (!lay_out(problem, config.knob, &tile))
        return;
    config.microseconds = microseconds_of(problem, device, &tile);
    wk_config_list_add(list, &config, pins);
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    if (pins->knob[ROWS] != WK_UNPINNED) {
        propose(problem, device, pins->knob[ROWS], pins->knob[COLUMNS], pins->knob[ACCESS], pins, list);
        return;
    }
    for (int access = access_of(problem, WK_X); access >= 1; access /= 2)
        for (int rows = 1; rows <= wk_power_of_two_over(problem->conv.height.out, MOST_ROWS); rows *= 2)
            for (int columns = 1; columns <= wk_power_of_two_over(problem->conv.width.out, MOST_COLUMNS);
                 columns *= 2)
                propose(problem, device, rows, columns, access, pins, list);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    layout tile;
    (void)lay_out(problem, config->knob, &tile);
    const wk_conv_geometry *conv = &problem->conv;
    const int run = tile.is_across ? tile.channels : tile.columns;
    specs[0] =
        (wk_kernel_spec){.name = "pool",
                         .defines = {{"AVERAGES", problem->pool.kind == WK_POOL_AVERAGE},
                                     {"IN_TYPE", (int)problem->operand[WK_X].dtype},
                                     {"OUT_TYPE", (int)problem->operand[WK_Y].dtype},
                                     {"INDEX_TYPE", (int)problem->operand[WK_POOL_INDICES].dtype},
                                     {"ACROSS", tile.is_across},
                                     {"ACCESS", tile.access},
                                     {"OUT_ACCESS", (int)wk_min(access_of(problem, WK_Y), run)},
                                     {"INDEX_ACCESS", (int)wk_min(access_of(problem, WK_SECOND_OUTPUT), run)},
                                     {"ROWS", tile.rows},
                                     {"COLUMNS", tile.columns},
                                     {"STRIDE_DOWN", tile.stride_down},
                                     {"STRIDE_ALONG", tile.stride_along},
                                     {"TAPS_DOWN", tile.taps_down},
                                     {"TAPS_ALONG", tile.taps_along},
                                     {"IN_PIECES", tile.pieces > 1},
                                     {"PHASE", tile.phase},
                                     {"DILATED", conv->depth.dilation > 1 || conv->height.dilation > 1 ||
                                                     conv->width.dilation > 1},
                                     {"IS_LONG", is_long(problem, &tile)},
                                     {"BLOCKS", resident_blocks(problem, &tile)}},
                         .compute_capability = problem->compute_capability};
    return 1;
}

static pool_axis axis_args(const wk_problem *problem, int axis)
{
    const wk_conv_axis *along = WK_CONV_AXIS(&problem->conv, axis);
    return (pool_axis){along->in,
                       along->out,
                       along->filter,
                       along->stride,
                       along->dilation,
                       along->pad_before,
                       -problem->pool.counted_before[axis - WK_AXIS_DEPTH],
                       along->in + problem->pool.counted_after[axis - WK_AXIS_DEPTH],
                       problem->operand[WK_X].strides[axis],
                       wk_divisor(along->dilation)};
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    layout tile;
    (void)lay_out(problem, config->knob, &tile);
    pool_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    const int64_t *y = problem->operand[WK_Y].strides, *indices = problem->operand[WK_POOL_INDICES].strides;
    const int run_axis = tile.is_across ? WK_AXIS_CHANNEL : WK_AXIS_WIDTH;
    *state = (pool_state){.family = &wk_pool_windows,
                          .args = {.tiles = tile.tiles,
                                   .depth = axis_args(problem, WK_AXIS_DEPTH),
                                   .height = axis_args(problem, WK_AXIS_HEIGHT),
                                   .width = axis_args(problem, WK_AXIS_WIDTH),
                                   .run_strides = {y[run_axis], indices[run_axis]},
                                   .column_strides = {y[WK_AXIS_WIDTH], indices[WK_AXIS_WIDTH]},
                                   .row_strides = {y[WK_AXIS_HEIGHT], indices[WK_AXIS_HEIGHT]}},
                          .launch = {.blocks = wk_divide_up(tile.tiles.steps, POOL_THREADS),
                                     .threads = POOL_THREADS,
                                     .overlap = problem->compute_capability >= 90}};
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const pool_state *state = prepared;
    pool_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.y = buffers->operand[WK_Y];
    args.indices = buffers->operand[WK_POOL_INDICES];
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}

const wk_family wk_pool_windows = {
    .candidates = candidates, .specialise = specialise, .prepare = prepare, .run = run};
