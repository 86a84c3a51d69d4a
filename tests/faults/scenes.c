#include "scenes.h"

#include <stdlib.h>
#include <sys/mman.h>

void use_all_threads(wk_device *cpu)
{
    enum { SIDE = 192, ELEMENTS = SIDE * SIDE };
    float *a = NULL;
    MUST(wk_allocate(cpu, sizeof *a * 2 * ELEMENTS, (void **)&a));
    float *y = a + ELEMENTS;
    const wk_tensor square = {WK_F32, 2, {SIDE, SIDE}, {SIDE, 1}, 16};
    const wk_gemm_desc desc = {sizeof desc, &square, &square, .y = &square};
    const wk_gemm_args args = {sizeof args, a, a, .y = y};
    for (int i = 0; i < ELEMENTS; i++)
        a[i] = y[i] = 1;
    MUST(wk_gemm(cpu, &desc, &args, NULL, NULL));
    for (int i = 0; i < ELEMENTS; i++)
        REQUIRE(y[i] == SIDE, "element %d of a product is %g", i, y[i]);
    wk_free(cpu, a);
}

/* ---- The pipeline ---------------------------------------------------------------------------------- */

/* Only the start of a sample is worked on, since the simulator is slow. */
static wk_status square_first(void *context, const wk_chunk *chunk)
{
    const wk_tensor first = {WK_F32, 1, {1}, {1}, 16};
    const wk_map_desc desc = {sizeof desc, WK_MAP_SQUARE, {&first}, &first, .alpha = 1};
    const wk_map_args args = {sizeof args, {chunk->data[0]}, chunk->data[0], NULL};
    (void)context;
    return wk_map(chunk->device, &desc, &args, NULL, chunk->stream);
}

enum { SAMPLES = 5, LARGE_SAMPLE = 66000 };

/* The work is in place, so a run that is made again needs its inputs again. */
static wk_status run_afresh(wk_pipeline *pipeline, float *batch, int64_t length)
{
    float whole = 0;
    for (int64_t sample = 0; sample < SAMPLES; sample++)
        batch[sample * length] = batch[sample * length + length - 1] = (float)sample;
    void *const host[] = {batch, &whole};
    const wk_pipeline_args args = {sizeof args, SAMPLES, host, .compute = square_first};
    return wk_pipeline_run(pipeline, &args);
}

void use_pipeline(wk_device *const *devices, int count, bool is_large)
{
    const int64_t length = is_large ? LARGE_SAMPLE : 2;
    const size_t bytes = (size_t)(SAMPLES * length) * sizeof(float);
    const wk_array arrays[] = {{WK_ARRAY_IN_PLACE, length * 4}, {WK_ARRAY_WHOLE, 4}};
    const wk_pipeline_desc desc = {sizeof desc, devices, count, arrays, 2, 1, 2};
    float *batch =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); /* malloc has faults */
    wk_pipeline *pipeline = NULL;
    MUST(wk_pipeline_create(&desc, &pipeline));
    MUST(run_afresh(pipeline, batch, length));
    wk_pipeline_destroy(pipeline);
    for (int64_t sample = 0; sample < SAMPLES; sample++)
        REQUIRE(batch[sample * length] == (float)(sample * sample) &&
                    batch[sample * length + length - 1] == (float)sample,
                "the pipeline got sample %d wrong", (int)sample);
    munmap(batch, bytes);
}

/* ---- The launcher ---------------------------------------------------------------------------------- */

wk_module_desc own_module(void)
{
    static const char *const defines[] = {"BASE=40", NULL}, *const instances[] = {"add<2>", NULL};
    return (wk_module_desc){sizeof(wk_module_desc), OWN_KERNELS, NULL, -1, defines, .instances = instances};
}

static void require_stored(wk_device *device, const wk_kernel *kernel, int *cell, int expected)
{
    int stored = 0;
    MUST(wk_upload(device, cell, &stored, sizeof stored, NULL));
    MUST(WK_LAUNCH(kernel, 1, 1, 0, NULL, cell));
    MUST(wk_download(device, &stored, cell, sizeof stored, NULL));
    REQUIRE(stored == expected, "the kernel stored %d", stored);
}

void use_launcher(wk_device *device)
{
    const wk_module_desc desc = own_module();
    wk_module *module = NULL;
    const wk_kernel *kernel = NULL;
    int *cell = NULL;
    int32_t blocks = 0;
    double share = 0;
    MUST(wk_allocate(device, sizeof *cell, (void **)&cell));
    MUST(wk_module_load(device, &desc, &module));
    MUST(wk_module_get_kernel(module, "store", &kernel));
    MUST(wk_kernel_get_occupancy(kernel, 32, 0, &blocks, &share));
    require_stored(device, kernel, cell, 41);
    MUST(wk_module_get_kernel(module, "add<2>", &kernel));
    require_stored(device, kernel, cell, 42);
    wk_module_destroy(module);
    wk_free(device, cell);
}

static wk_status launch_trial(void *context, const wk_trial *trial, wk_stream stream)
{
    return WK_LAUNCH(trial->kernel, 1, trial->threads, 0, stream, context);
}

void tune_own_kernel(wk_device *device)
{
    static const char *const constants[] = {"UNUSED=1", NULL};
    const wk_module_desc code = own_module();
    const wk_xyz threads = {1, 1, 1};
    int *cell = NULL;
    MUST(wk_allocate(device, sizeof *cell, (void **)&cell));
    const wk_tune_desc desc = {sizeof desc, &code, "store",      constants,
                               &threads,    1,     launch_trial, .context = cell};
    wk_module *module = NULL;
    wk_trial best = WK_TRIAL_INIT;
    MUST(wk_kernel_tune(device, &desc, NULL, &module, &best));
    require_stored(device, best.kernel, cell, 41);
    wk_module_destroy(module);
    wk_free(device, cell);
}
