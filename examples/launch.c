/* Tunes a kernel of your own, and launches the winner:  launch examples/saxpy.cu */
#include <warpknit.h>

#include <stdio.h>
#include <stdlib.h>

enum { N = 1000 };

typedef struct {
    void *x, *y;
} vectors;

static void check(wk_status status)
{
    if (status != WK_OK) {
        fprintf(stderr, "%s\n", wk_last_error());
        exit(EXIT_FAILURE);
    }
}

static wk_status launch(void *context, const wk_trial *trial, wk_stream stream)
{
    const vectors *v = context;
    const int64_t each_block = trial->constants[0] * trial->threads.x,
                  blocks = (N + each_block - 1) / each_block;
    return WK_LAUNCH(trial->kernel, blocks, trial->threads, 0, stream, 2.0F, v->x, v->y, N);
}

int main(int argc, char **argv)
{
    float values[N];
    for (int i = 0; i < N; i++)
        values[i] = (float)i;
    wk_device *device;
    vectors v;
    check(wk_device_open("cuda", &device));
    check(wk_allocate(device, sizeof values, &v.x));
    check(wk_allocate(device, sizeof values, &v.y));
    check(wk_upload(device, v.x, values, sizeof values, NULL));

    wk_module_desc source = WK_MODULE_DESC_INIT;
    source.path = argc > 1 ? argv[1] : "examples/saxpy.cu";
    wk_tune_desc tuning = WK_TUNE_DESC_INIT;
    tuning.module = &source;
    tuning.name = "saxpy";
    tuning.constants = (const char *[]){"EACH=1,4", NULL};
    tuning.block_sizes = (wk_xyz[]){{64, 1, 1}, {256, 1, 1}};
    tuning.block_size_count = 2;
    tuning.launch = launch;
    tuning.context = &v;
    wk_module *module;
    wk_trial best = WK_TRIAL_INIT;
    check(wk_kernel_tune(device, &tuning, NULL, &module, &best));

    wk_kernel_info info = WK_KERNEL_INFO_INIT;
    check(wk_kernel_get_info(best.kernel, &info));
    printf("EACH=%d, %d threads, %d registers: %.1f us\n", (int)best.constants[0], (int)best.threads.x,
           info.registers, best.microseconds);

    check(wk_upload(device, v.y, values, sizeof values, NULL)); /* the trials have added to it */
    check(launch(&v, &best, NULL));
    check(wk_download(device, values, v.y, sizeof values, NULL));
    printf("y[%d] = %g\n", N - 1, values[N - 1]);

    wk_module_destroy(module);
    wk_free(device, v.x);
    wk_free(device, v.y);
    wk_device_close(device);
}
