#include "cuda/repacking.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"
#include "cuda/families/fitted.h"
#include "cuda/runs.h"

#include <math.h>

/* In microseconds, and for one multiprocessor in one microsecond. */
FITTED struct {
    double start, byte_rate, read_rate;
} wk_repack_model = {
    .start = 1.34,
    .byte_rate = 2.74e+04,
    .read_rate = 4.3e+03,
};

enum { MOST_TURNS = 4, PLENTY_OF_BLOCKS = 2048 };

/* How the work falls to the threads. */
typedef struct {
    wk_tensor from, to; /* the job's, with whole images as lines where that allows wider reads */
    bool along_images;  /* the batch has become the width of those two, and the other axes have moved up */
    int run, read, pixels, lane_runs, turns;
    int64_t runs, run_blocks, pixel_count, blocks;
} partition;

static bool has_window(const wk_repack_job *job)
{
    return job->window[0].length > 0;
}

int64_t wk_repack_channels_per_read(const wk_repack_job *job)
{
    wk_tensor from = job->from;
    if (!has_window(job))
        return wk_channels_per_access(&from, from.shape[WK_AXIS_CHANNEL]);
    int64_t multiples = job->window[0].length;
    for (int axis = 1; axis < WINDOW_AXES; axis++)
        multiples |= job->window[axis].stride;
    from.strides[WK_AXIS_CHANNEL] = job->window[0].stride;
    return wk_channels_per_access(&from, multiples);
}

static void make_images_the_width(wk_tensor *tensor)
{
    static const int order[] = {WK_AXIS_BATCH, WK_AXIS_DEPTH, WK_AXIS_HEIGHT, WK_AXIS_WIDTH};
    const wk_tensor before = *tensor;
    for (int index = 0; index < WK_COUNT(order); index++) {
        const int source = order[(index + 1) % WK_COUNT(order)];
        wk_tensor_set_axis(tensor, order[index], before.shape[source], before.strides[source]);
    }
}

static partition partition_of(const wk_repack_job *job)
{
    const int bits = wk_dtype_bits(job->from.dtype);
    const int64_t channels = wk_round_up(job->to.shape[WK_AXIS_CHANNEL], job->to.dtype == WK_S4 ? 2 : 1);
    partition parts = {.from = job->from, .to = job->to, .pixels = 1, .lane_runs = 1};
    parts.run =
        job->from.dtype != job->to.dtype ? WIDENED_RUN : (int)wk_min(channels & -channels, 128 / bits);
    parts.read = (int)wk_min(wk_max(wk_repack_channels_per_read(job), 8 / bits), parts.run);
    if (job->shift == 0 && job->from.shape[WK_AXIS_WIDTH] == job->to.shape[WK_AXIS_WIDTH] &&
        !has_window(job)) {
        parts.along_images = parts.read == 1 && job->from.strides[WK_AXIS_BATCH] == 1;
        if (parts.along_images) {
            make_images_the_width(&parts.from);
            make_images_the_width(&parts.to);
        } else if (wk_join_pixels(&parts.from))
            (void)wk_join_pixels(&parts.to);
        if (parts.read == 1)
            parts.pixels =
                (int)wk_min(wk_run_along(&parts.from, WK_AXIS_WIDTH, parts.from.shape[WK_AXIS_WIDTH]), 8);
    }
    /* Where pixels lie nearer than channels, enough lanes go along them to read a sector. */
    const int64_t channel_stride =
        has_window(job) ? job->window[0].stride : job->from.strides[WK_AXIS_CHANNEL];
    const int64_t most_lanes = channel_stride > 1 ? wk_max(wk_min(parts.pixels * bits / 8, 8), 2) : 8;
    parts.runs = channels / parts.run;
    while (parts.lane_runs < wk_min(parts.runs, most_lanes))
        parts.lane_runs *= 2;
    parts.run_blocks = wk_divide_up(parts.runs, parts.lane_runs);
    parts.pixel_count = wk_tensor_elements(&job->to) / job->to.shape[WK_AXIS_CHANNEL];
    /* Narrow reads need several turns to keep enough bytes in flight, once there are blocks to spare. */
    const int64_t pixel_blocks =
        wk_divide_up(parts.pixel_count / parts.pixels, REPACK_THREADS / parts.lane_runs);
    const bool is_narrow = parts.pixels == 1 && parts.run / parts.read <= 8;
    parts.turns =
        is_narrow && pixel_blocks >= MOST_TURNS && pixel_blocks * parts.run_blocks >= PLENTY_OF_BLOCKS
            ? MOST_TURNS
            : 1;
    parts.blocks = wk_divide_up(pixel_blocks, parts.turns) * parts.run_blocks;
    return parts;
}

/* A repacking knows no groups. So groups with a skew become its images, and their filters its planes; the
 * filter's own planes must then continue its rows. */
bool wk_filter_repacking(const wk_problem *problem, const wk_tensor *to, wk_repack_job *job)
{
    *job = (wk_repack_job){.from = wk_filter_as_given(problem), .to = *to};
    if (problem->group_skew[WK_W] == 0)
        return true;
    wk_tensor *from = &job->from;
    const int64_t planes = from->shape[WK_AXIS_DEPTH], rows = from->shape[WK_AXIS_HEIGHT];
    const int64_t row_stride = from->strides[rows > 1 ? WK_AXIS_HEIGHT : WK_AXIS_DEPTH];
    if (planes > 1 && from->strides[WK_AXIS_DEPTH] != rows * row_stride)
        return false;
    wk_tensor_set_axis(from, WK_AXIS_HEIGHT, planes * rows, row_stride);
    wk_tensor_set_axis(from, WK_AXIS_DEPTH, problem->conv.k / problem->conv.groups, from->strides[0]);
    wk_tensor_set_axis(from, 0, problem->conv.groups, wk_group_stride(problem, WK_W));
    job->to = wk_channels_last_like(from, to->dtype, to->shape[WK_AXIS_CHANNEL]);
    return true;
}

bool wk_repack_fits(const wk_repack_job *job)
{
    const partition parts = partition_of(job);
    return wk_max(wk_max(parts.runs * parts.run, parts.pixel_count), parts.blocks) <
           INT32_MAX - 8 * REPACK_THREADS;
}

double wk_repack_microseconds(const wk_device_info *device, const wk_repack_job *job)
{
    const partition parts = partition_of(job);
    const double elements = (double)wk_tensor_elements(&job->from);
    const double bytes = elements * wk_dtype_bits(job->from.dtype) / 8 + (double)wk_tensor_bytes(&job->to);
    const double reads = elements / (parts.read * parts.pixels);
    return wk_repack_model.start +
           hypot(bytes / wk_repack_model.byte_rate, reads / wk_repack_model.read_rate) / device->processors;
}

wk_kernel_spec wk_repack_spec(const wk_repack_job *job)
{
    const partition parts = partition_of(job);
    const int bits = wk_dtype_bits(job->from.dtype);
    /* Only the size of an element matters, so types of one size share a kernel. */
    const wk_dtype moved = bits == 4 ? WK_S4 : bits == 8 ? WK_S8 : bits == 16 ? WK_F16 : WK_F32;
    return (wk_kernel_spec){.name = "repack",
                            .defines = {
                                {"FROM_TYPE", (int)moved},
                                {"RUN", parts.run},
                                {"READ", parts.read},
                                {"PIXELS", parts.pixels},
                                {"LANE_RUNS", parts.lane_runs},
                                {"TURNS", parts.turns},
                                {"HAS_WINDOW", has_window(job)},
                                {"ALONG_IMAGES", parts.along_images},
                                {"WIDEN", job->from.dtype != job->to.dtype},
                            }};
}

wk_status wk_repack_prepare(wk_device *device, const wk_repack_job *job, bool overlap, wk_repack *repack)
{
    if (!wk_repack_fits(job))
        return wk_fail(WK_ERR_UNSUPPORTED,
                       "the tensor is too large to repack: it has 2^31 or more pixels or channels");
    const partition parts = partition_of(job);
    *repack = (wk_repack){
        .args =
            {
                .strides = wk_strides_of(&parts.from),
                .channels = (int)parts.from.shape[WK_AXIS_CHANNEL],
                .width = (int)parts.from.shape[WK_AXIS_WIDTH],
                .shift = job->shift,
                .runs = (int)parts.runs,
                .pixels = (int)parts.pixel_count,
                .lines = (int)(parts.pixel_count / parts.to.shape[WK_AXIS_WIDTH]),
                .run_blocks = wk_divisor(parts.run_blocks),
                .line = wk_divisor(parts.to.shape[WK_AXIS_WIDTH]),
                .plane = wk_divisor(parts.to.shape[WK_AXIS_HEIGHT]),
                .volume = wk_divisor(parts.to.shape[WK_AXIS_DEPTH]),
            },
        .launch = {.blocks = parts.blocks, .threads = REPACK_THREADS, .overlap = overlap},
    };
    for (int axis = 0; has_window(job) && axis < WINDOW_AXES; axis++) {
        repack->args.window[axis].length = wk_divisor(job->window[axis].length);
        repack->args.window[axis].stride = job->window[axis].stride;
    }
    const wk_kernel_spec spec = wk_repack_spec(job);
    return wk_cuda_kernel_get(device, &spec, &repack->kernel);
}

wk_status wk_repack_run(const wk_repack *repack, const void *from, void *to, wk_stream stream)
{
    repack_args args = repack->args;
    args.from = from;
    args.to = to;
    return wk_cuda_launch(repack->kernel, &repack->launch, &args, stream);
}
