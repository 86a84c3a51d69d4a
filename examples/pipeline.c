/* Streams images that never exist all at once through a convolution, on every GPU or else on the CPU. The
 * host makes the next chunks and sums the earlier ones while the devices work.      pipeline [IMAGES] */
#include <warpknit.h>

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEVICES = 16, SIDE = 8, CHANNELS = 16, ELEMENTS = SIDE * SIDE * CHANNELS };
enum { X, Y, W, ARRAYS };

static void check(wk_status status)
{
    if (status != WK_OK) {
        fprintf(stderr, "%s\n", wk_last_error());
        exit(EXIT_FAILURE);
    }
}

/* This is where a program would read or decode its images. */
static wk_status make_images(void *context, const wk_chunk *chunk)
{
    (void)context;
    float(*images)[ELEMENTS] = chunk->host[X];
    for (int64_t n = 0; n < chunk->samples; n++)
        for (int i = 0; i < ELEMENTS; i++)
            images[n][i] = (float)((chunk->first + n) % 10);
    return WK_OK;
}

/* The one-call form keeps a plan for each device and each length of chunk. */
static wk_status convolve(void *context, const wk_chunk *chunk)
{
    (void)context;
    const wk_tensor images =
        wk_tensor_channels_last(WK_F32, 4, (int64_t[]){chunk->samples, CHANNELS, SIDE, SIDE});
    const wk_tensor filter = wk_tensor_channels_last(WK_F32, 4, (int64_t[]){CHANNELS, CHANNELS, 1, 1});
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    desc.x = desc.y = &images;
    desc.w = &filter;
    wk_conv_args args = WK_CONV_ARGS_INIT;
    args.x = chunk->data[X];
    args.w = chunk->data[W];
    args.y = chunk->data[Y];
    return wk_conv(chunk->device, &desc, &args, NULL, chunk->stream);
}

static wk_status add_up(void *context, const wk_chunk *chunk)
{
    const float *results = chunk->host[Y];
    int64_t sum = 0;
    for (int64_t i = 0; i < chunk->samples * ELEMENTS; i++)
        sum += (int64_t)results[i];
    atomic_fetch_add((_Atomic int64_t *)context, sum); /* each device has its own thread for this */
    return WK_OK;
}

static int open_devices(wk_device **devices)
{
    wk_system_info system = WK_SYSTEM_INFO_INIT;
    check(wk_system_get_info(&system));
    int count = 0;
    do {
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", count);
        check(wk_device_open(system.gpus ? name : "cpu", &devices[count++]));
    } while (count < system.gpus && count < MAX_DEVICES);
    return count;
}

int main(int argc, char **argv)
{
    const int64_t images = argc > 1 ? strtoll(argv[1], NULL, 10) : 100000;
    float weights[CHANNELS * CHANNELS];
    for (int i = 0; i < CHANNELS * CHANNELS; i++)
        weights[i] = 1;

    wk_device *devices[MAX_DEVICES];
    const wk_array arrays[ARRAYS] = {[X] = {WK_ARRAY_INPUT, ELEMENTS * sizeof(float)},
                                     [Y] = {WK_ARRAY_OUTPUT, ELEMENTS * sizeof(float)},
                                     [W] = {WK_ARRAY_WHOLE, sizeof weights}};
    wk_pipeline_desc desc = WK_PIPELINE_DESC_INIT;
    desc.devices = devices;
    desc.device_count = open_devices(devices);
    desc.arrays = arrays;
    desc.array_count = ARRAYS;
    wk_pipeline *pipeline;
    check(wk_pipeline_suggest_chunk(&desc, images, &desc.chunk_samples));
    check(wk_pipeline_create(&desc, &pipeline));

    /* X and Y have no memory of ours: the callbacks work in the pipeline's pinned chunks. */
    _Atomic int64_t total = 0;
    void *const host[ARRAYS] = {[W] = weights};
    wk_pipeline_args args = WK_PIPELINE_ARGS_INIT;
    args.samples = images;
    args.host = host;
    args.before = make_images;
    args.compute = convolve;
    args.after = add_up;
    args.context = (void *)&total;
    check(wk_pipeline_run(pipeline, &args));
    printf("sum %" PRId64 "\n", total);

    for (int i = 0; i < desc.device_count; i++) {
        wk_pipeline_report report = WK_PIPELINE_REPORT_INIT;
        check(wk_pipeline_get_report(pipeline, i, &report));
        printf("device %d: %" PRId64
               " images in %.1f ms; before %.1f, upload %.1f, compute %.1f, download %.1f, "
               "after %.1f\n",
               i, report.samples, report.elapsed_ms, report.before_ms, report.upload_ms, report.compute_ms,
               report.download_ms, report.after_ms);
    }
    wk_pipeline_destroy(pipeline);
    for (int i = 0; i < desc.device_count; i++)
        wk_device_close(devices[i]);
}
