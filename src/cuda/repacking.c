#include "cuda/repacking.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/conv_geometry.h"
#include "cuda/divisor.h"
#include "cuda/epilogue.h"

wk_tensor wk_padded_layout(const wk_tensor *tensor, wk_dtype dtype, int64_t multiple)
{
    wk_tensor padded = *tensor;
    padded.shape[WK_AXIS_CHANNEL] = wk_round_up(padded.shape[WK_AXIS_CHANNEL], multiple);
    padded = wk_tensor_channels_last(dtype, padded.rank, padded.shape);
    for (int axis = 0; axis < padded.rank; axis++)
        padded.strides[axis] *= padded.shape[axis] > 1; /* as in every tensor of a problem */
    return padded;
}

static bool goes_pixels_first(const wk_repack_job *job)
{
    return job->from.strides[WK_AXIS_CHANNEL] > 1;
}

static int64_t target_channels(const wk_repack_job *job)
{
    return wk_round_up(job->to.shape[WK_AXIS_CHANNEL], job->to.dtype == WK_S4 ? 2 : 1);
}

/* Neighbouring threads fill a sector together, unless they go along pixels: then each fills its own. */
static int64_t run_channels(const wk_repack_job *job)
{
    if (job->from.dtype != job->to.dtype)
        return WIDENED_RUN;
    const int64_t channels = target_channels(job);
    return wk_min(channels & -channels, (goes_pixels_first(job) ? 256 : 128) / wk_dtype_bits(job->to.dtype));
}

static int64_t pixel_count(const wk_repack_job *job)
{
    return wk_tensor_elements(&job->to) / job->to.shape[WK_AXIS_CHANNEL];
}

bool wk_repack_fits(const wk_repack_job *job)
{
    return target_channels(job) < INT32_MAX &&
           pixel_count(job) * (target_channels(job) / run_channels(job)) < INT32_MAX - REPACK_THREADS;
}

wk_kernel_spec wk_repack_spec(const wk_repack_job *job)
{
    const wk_tensor *from = &job->from;
    const int bits = wk_dtype_bits(from->dtype);
    const int64_t read = wk_max(wk_channels_per_access(from, from->shape[WK_AXIS_CHANNEL]), 8 / bits);
    /* Only the size of an element matters, so types of one size share a kernel. */
    const wk_dtype moved = bits == 4 ? WK_S4 : bits == 8 ? WK_S8 : bits == 16 ? WK_F16 : WK_F32;
    return (wk_kernel_spec){.name = "repack",
                            .defines = {
                                {"FROM_TYPE", (int)moved},
                                {"RUN", (int)run_channels(job)},
                                {"READ", (int)wk_min(read, run_channels(job))},
                                {"WIDEN", from->dtype != job->to.dtype},
                                {"PIXELS_FIRST", goes_pixels_first(job)},
                            }};
}

wk_status wk_repack_prepare(wk_device *device, const wk_repack_job *job, bool overlap, wk_repack *repack)
{
    if (!wk_repack_fits(job))
        return wk_fail(WK_ERR_UNSUPPORTED,
                       "the tensor is too large to repack: it has 2^31 or more runs of channels");
    const int64_t runs = target_channels(job) / run_channels(job), *shape = job->to.shape;
    *repack = (wk_repack){
        .args =
            {
                .strides = wk_strides_of(&job->from),
                .channels = (int)job->from.shape[WK_AXIS_CHANNEL],
                .width = (int)job->from.shape[WK_AXIS_WIDTH],
                .shift = job->shift,
                .runs = wk_divisor(runs),
                .pixels = wk_divisor(pixel_count(job)),
                .line = wk_divisor(shape[WK_AXIS_WIDTH]),
                .plane = wk_divisor(shape[WK_AXIS_HEIGHT]),
                .volume = wk_divisor(shape[WK_AXIS_DEPTH]),
            },
        .launch = {.blocks = (unsigned)wk_divide_up(runs * pixel_count(job), REPACK_THREADS),
                   .threads = REPACK_THREADS,
                   .overlap = overlap},
    };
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
