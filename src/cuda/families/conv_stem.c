/* Forward convolution over a few channels: what kernels/conv_stem.cu can take, its arguments and its launch.
 */
#include "conv_stem.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/stem_search.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

#include <stdio.h>
#include <stdlib.h>

static const wk_knob knobs[] = {
    {.name = "warp_m"},
    {.name = "blocks"},
    {.name = "rows", .at_run_time = true},
    {.name = "columns", .at_run_time = true},
    {.name = "overlap", .at_run_time = true},
    {0},
};

enum { MOST_PIXEL_BITS = 256, MOST_TERMS = 8192, MOST_SIDE = 1 << 28, MOST_STRIDE = 1 << 16 };

typedef struct {
    conv_stem_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} conv_state;

/* From the first element of a sample, or of a filter, to its last. */
static int64_t span_after_first_axis(const wk_tensor *tensor)
{
    int64_t span = 0;
    for (int axis = WK_AXIS_CHANNEL; axis < tensor->rank; axis++)
        span += (tensor->shape[axis] - 1) * tensor->strides[axis];
    return span;
}

static bool axis_fits(const wk_conv_axis *axis)
{
    return axis->in + axis->pad_before + axis->pad_after <= MOST_SIDE && axis->stride <= MOST_STRIDE &&
           axis->dilation <= MOST_STRIDE;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X], w = wk_filter_as_given(problem);
    if (conv->groups > 1 || conv->c > MOST_PIXEL_BITS / wk_dtype_bits(x->dtype) ||
        wk_problem_terms(problem) > MOST_TERMS)
        return "needs one group, at most 32 bytes of channels in x, and at most 8192 terms in a sum";
    if (x->dtype == WK_S4 || wk_dtype_is_fp8(x->dtype) || wk_problem_has_zero_points(problem) ||
        (x->dtype == WK_F32 && problem->math != WK_MATH_TF32))
        return "needs f16, bf16, tf32, or s8 or u8 without zero points";
    if (problem->compute_capability < (x->dtype == WK_F32 || x->dtype == WK_BF16 ? 80 : 75))
        return "needs compute capability 7.5, and 8.0 for bf16 and tf32";
    if (!axis_fits(&conv->depth) || !axis_fits(&conv->height) || !axis_fits(&conv->width) ||
        conv->k > MOST_SIDE || wk_max(span_after_first_axis(x), span_after_first_axis(&w)) > INT32_MAX)
        return "needs a sample and a filter to span under 2^31 elements, axes of at most 2^28, and strides "
               "and "
               "dilations of at most 2^16";
    return NULL;
}

static wk_kernel_spec spec_of(const wk_problem *problem, const int32_t *knob, const wk_stem_layout *layout)
{
    wk_kernel_spec spec = wk_spec_with_epilogue("conv_stem", problem, layout->channel_run > 1);
    wk_add_defines(&spec, (wk_define[]){
                              {"MMA_A_TYPE", (int)problem->operand[WK_X].dtype},
                              {"MMA_B_TYPE", (int)problem->operand[WK_W].dtype},
                              {"TILE_M", knob[WK_TILE_M]},
                              {"TILE_N", knob[WK_TILE_N]},
                              {"WARP_M", knob[WK_STEM_WARP_M]},
                              {"BLOCKS", knob[WK_STEM_BLOCKS]},
                              {"CELL_CHANNELS", layout->cells.channels},
                              {"USED_CHANNELS", (int)wk_min(problem->conv.c, layout->cells.channels)},
                              {"HAS_PLANES", layout->cells.planes > 1},
                              {"CHANNEL_RUN", layout->channel_run},
                              {"PIXEL_RUN", layout->pixel_run},
                              {0},
                          });
    return spec;
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    wk_stem_layout layout;
    (void)wk_stem_lay_out(problem, &device->info, config->knob, &layout); /* legal: the search made it */
    specs[0] = spec_of(problem, config->knob, &layout);
    return 1;
}

static stem_axis axis_args(const wk_problem *problem, const wk_tensor *w, int index, const wk_conv_axis *axis,
                           int64_t tiles)
{
    return (stem_axis){
        .tiles = wk_divisor(tiles),
        .in = (int)axis->in,
        .out = (int)axis->out,
        .stride = (int)axis->stride,
        .dilation = (int)axis->dilation,
        .pad = (int)axis->pad_before,
        .x_stride = (int)problem->operand[WK_X].strides[index],
        .w_stride = (int)w->strides[index],
    };
}

static conv_stem_args arguments_of(const wk_problem *problem, const int32_t *knob,
                                   const wk_stem_layout *layout)
{
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    const wk_stem_cells *cells = &layout->cells;
    wk_tensor w = wk_filter_as_given(problem);
    const int64_t first_tap = wk_follow_window(problem, &w);
    return (conv_stem_args){
        .image_stride = x->strides[WK_AXIS_BATCH],
        .filter_stride = w.strides[0],
        .channels = (int)conv->c,
        .x_channel_stride = (int)x->strides[WK_AXIS_CHANNEL],
        .w_channel_stride = (int)w.strides[WK_AXIS_CHANNEL],
        .first_tap = (int)first_tap,
        .element_bytes = wk_dtype_bits(x->dtype) / 8,
        .filters = (int)conv->k,
        .filter_tiles = wk_divisor(layout->filter_tiles),
        .depth = axis_args(problem, &w, WK_AXIS_DEPTH, &conv->depth, conv->depth.out),
        .height = axis_args(problem, &w, WK_AXIS_HEIGHT, &conv->height, layout->tiles_down),
        .width = axis_args(problem, &w, WK_AXIS_WIDTH, &conv->width, layout->tiles_across),
        .tiles = (int)layout->tiles,
        .tile_rows = knob[WK_STEM_ROWS],
        .tile_columns = wk_divisor(knob[WK_STEM_COLUMNS]),
        .patch_width = wk_divisor(layout->patch_width),
        .patch_height = wk_divisor(layout->patch_height),
        .filter_depth = wk_divisor(conv->depth.filter),
        .patch_lines = (int)(cells->planes * layout->patch_height),
        .lines_at_once = layout->lines_at_once,
        .column_step = cells->column_step,
        .pixel_cells = (int)(conv->width.stride / cells->column_step),
        .row_cells = knob[WK_STEM_ROWS] > 1 ? (int)(conv->height.stride * layout->patch_width) : 0,
        .slot_cells = (int)(cells->taps * conv->width.dilation / cells->column_step),
        .row_slots = wk_divisor(cells->row_slots),
        .filter_height = wk_divisor(conv->height.filter),
        .filter_width = (int)conv->width.filter,
        .slots = cells->slots,
        .steps = cells->steps,
        .filter_offset = (unsigned)layout->filter_offset,
        .patch_offset = (unsigned)layout->patch_offset,
        .epilogue = wk_epilogue_args(problem),
    };
}

static void name_instruction(const wk_problem *problem, wk_prepared *prepared)
{
    const wk_dtype x = problem->operand[WK_X].dtype, w = problem->operand[WK_W].dtype;
    const bool is_turing = problem->compute_capability < 80;
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "mma.m%dn8k%d.%s%s%s",
                   is_turing && wk_dtype_is_integer(x) ? 8 : 16, (is_turing ? 128 : 256) / wk_dtype_bits(x),
                   x == WK_F32 ? "tf32" : wk_dtype_name(x), x != w ? "." : "",
                   x != w ? wk_dtype_name(w) : "");
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    wk_stem_layout layout;
    (void)wk_stem_lay_out(problem, &device->info, config->knob, &layout);
    conv_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (conv_state){
        .args = arguments_of(problem, config->knob, &layout),
        .launch = {.blocks = layout.grid,
                   .threads = (unsigned)layout.threads,
                   .shared_bytes = (unsigned)layout.shared_bytes,
                   .overlap = config->knob[WK_STEM_OVERLAP] != 0},
    };
    name_instruction(problem, prepared);
    const wk_kernel_spec spec = spec_of(problem, config->knob, &layout);
    return wk_cuda_kernel_get(device, &spec, &state->kernel);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const conv_state *state = prepared;
    conv_stem_args args = state->args;
    args.x = buffers->operand[WK_X];
    args.w = buffers->operand[WK_W];
    wk_epilogue_point(&args.epilogue, buffers);
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}

const wk_family wk_conv_stem = {
    .name = "conv_stem",
    .op = WK_OP_CONV_FORWARD,
    .device_kind = WK_CUDA,
    .tensor_cores = true,
    .knobs = knobs,
    .supports = supports,
    .candidates = wk_stem_search,
    .specialise = specialise,
    .prepare = prepare,
    .run = run,
};
