/* What the library costs on the host, which Python would drown: planning with an empty cache, planning for a
 * new image size, and a run and a launch beside bare launches. Prints a name and a number a line, for
 * `python3 -m bench`.
 */
#include <warpknit.h>

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum {
    NEW_SIZES = 64,
    ROUNDS = 101,
    LAUNCHES = 100 /* a round: too few to fill the driver's queue, where the host would wait for the GPU */
};

static void require(bool condition, const char *what, const char *why)
{
    if (!condition) {
        fprintf(stderr, "%s: %s\n", what, why);
        exit(1);
    }
}

static void check(wk_status status)
{
    if (status != WK_OK)
        require(false, "warpknit", wk_last_error());
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* Leaves the values sorted. */
static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

/* ---- Planning -------------------------------------------------------------------------------------- */

/* As many channels out as in, and padded so that y is shaped like x. */
typedef struct {
    wk_dtype dtype;
    int64_t batch, height, width, channels, filter;
} layer;

typedef struct {
    wk_plan *plan;
    wk_plan_info info;
    int64_t image_bytes, filter_bytes;
    double seconds;
} timed_plan;

static timed_plan plan_layer(wk_device *device, layer shape, wk_effort effort)
{
    const wk_tensor image = wk_tensor_channels_last(
        shape.dtype, 4, (int64_t[]){shape.batch, shape.channels, shape.height, shape.width});
    const wk_tensor filter = wk_tensor_channels_last(
        shape.dtype, 4, (int64_t[]){shape.channels, shape.channels, shape.filter, shape.filter});
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    desc.x = desc.y = &image;
    desc.w = &filter;
    desc.pad_before[0] = desc.pad_before[1] = desc.pad_after[0] = desc.pad_after[1] = shape.filter / 2;
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    options.effort = effort;

    timed_plan timed = {NULL, WK_PLAN_INFO_INIT, wk_tensor_bytes(&image), wk_tensor_bytes(&filter), 0};
    const double start = seconds_now();
    check(wk_conv_plan(device, &desc, &options, &timed.plan));
    timed.seconds = seconds_now() - start;
    check(wk_plan_get_info(timed.plan, &timed.info));
    return timed;
}

static double seconds_to_plan(wk_device *device, layer shape)
{
    const timed_plan timed = plan_layer(device, shape, WK_EFFORT_MODEL);
    wk_plan_destroy(timed.plan);
    return timed.seconds;
}

/* Heights and widths scattered from 7 to 262, none like the first, at batches from 1 to 32. */
static void measure_reuse(wk_device *device, layer shape)
{
    double milliseconds[NEW_SIZES];
    int compiled = 0;
    for (int i = 0; i < NEW_SIZES; i++) {
        shape.batch = 1 << i % 6;
        shape.height = 7 + i * 37 % 256;
        shape.width = 7 + i * 91 % 256;
        const timed_plan timed = plan_layer(device, shape, WK_EFFORT_REUSE);
        milliseconds[i] = 1e3 * timed.seconds;
        compiled += strcmp(timed.info.origin, "reuse") != 0;
        wk_plan_destroy(timed.plan);
    }
    printf("reuse_median_ms %.4f\n", median(milliseconds, NEW_SIZES));
    printf("reuse_worst_ms %.4f\n", milliseconds[NEW_SIZES - 1]);
    printf("reuse_sizes %d\nreuse_compiled %d\n", NEW_SIZES, compiled);
}

static void measure_planning(wk_device *device)
{
    const layer first = {WK_F16, 32, 28, 28, 128, 3};
    double slowest = seconds_to_plan(device, first);
    printf("first_plan_s %.3f\n", slowest);
    measure_reuse(device, first);

    const layer others[] = {
        {WK_BF16, 32, 14, 14, 1024, 1}, {WK_S8, 32, 56, 56, 64, 3}, {WK_S4, 32, 14, 14, 256, 3}};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        slowest = fmax(slowest, seconds_to_plan(device, others[i]));
    printf("slowest_cold_plan_s %.3f\n", slowest);
}

/* ---- Launching ------------------------------------------------------------------------------------- */

static const char empty_kernels[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty()\n{\nret;\n}\n"
    ".visible .entry like_saxpy(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 n)\n{\nret;\n}\n";

/* The driver, reached without the library. Its handles are pointers, and its results 0 for success. */
typedef struct {
    void *context, *stream, *kernel, *like_saxpy;
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*launch)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *stream, void **parameters, void **extra);
} bare_driver;

static void *symbol(void *library, const char *name)
{
    void *function = dlsym(library, name);
    require(function, name, "the driver lacks it");
    return function;
}

static void succeed(int result, const char *what)
{
    if (result != 0) {
        fprintf(stderr, "%s: the driver gave error %d\n", what, result);
        exit(1);
    }
}

static bare_driver open_bare_driver(void)
{
    const char *path = getenv("WARPKNIT_DRIVER");
    void *library = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW), *module = NULL;
    require(library, "the driver", "it cannot be opened");
    int (*retain)(void **, int) = symbol(library, "cuDevicePrimaryCtxRetain");
    int (*create_stream)(void **, unsigned) = symbol(library, "cuStreamCreate");
    int (*load)(void **, const void *) = symbol(library, "cuModuleLoadData");
    int (*get_function)(void **, void *, const char *) = symbol(library, "cuModuleGetFunction");

    bare_driver bare = {.push = symbol(library, "cuCtxPushCurrent_v2"),
                        .pop = symbol(library, "cuCtxPopCurrent_v2"),
                        .launch = symbol(library, "cuLaunchKernel")};
    succeed(retain(&bare.context, 0), "retaining the context");
    succeed(bare.push(bare.context), "pushing the context");
    succeed(create_stream(&bare.stream, 1), "creating a non-blocking stream");
    succeed(load(&module, empty_kernels), "loading the empty kernels");
    succeed(get_function(&bare.kernel, module, "empty"), "finding the empty kernel");
    succeed(get_function(&bare.like_saxpy, module, "like_saxpy"), "finding the kernel with parameters");
    return bare;
}

/* Inputs are never filled: their values have no bearing on the host's time. */
typedef struct {
    wk_plan *plan;
    wk_conv_args args;
    void *workspace;
} conv_call;

/* Microseconds for each of a round of runs or, without `conv`, of bare launches. */
static double time_round(wk_device *device, const bare_driver *bare, const conv_call *conv)
{
    const double start = seconds_now();
    for (int i = 0; i < LAUNCHES; i++)
        if (conv)
            check(wk_conv_run(conv->plan, &conv->args, conv->workspace, bare->stream));
        else
            succeed(bare->launch(bare->kernel, 1, 1, 1, 32, 1, 1, 0, bare->stream, NULL, NULL), "launching");
    const double microseconds = (seconds_now() - start) * 1e6 / LAUNCHES;
    check(wk_synchronize(device, bare->stream));
    return microseconds;
}

/* The same for launches with four arguments: through the launcher or, without `kernel`, bare. */
static double time_launches(wk_device *device, const bare_driver *bare, const wk_kernel *kernel)
{
    float a = 2;
    void *x = NULL, *y = NULL;
    const double start = seconds_now();
    for (int n = 0; n < LAUNCHES; n++)
        if (kernel)
            check(WK_LAUNCH(kernel, 1, 32, 0, bare->stream, a, x, y, n));
        else
            succeed(bare->launch(bare->like_saxpy, 1, 1, 1, 32, 1, 1, 0, bare->stream,
                                 (void *[]){&a, &x, &y, &n}, NULL),
                    "launching");
    const double microseconds = (seconds_now() - start) * 1e6 / LAUNCHES;
    check(wk_synchronize(device, bare->stream));
    return microseconds;
}

static void measure_launcher(wk_device *device, bare_driver *bare)
{
    wk_module_desc desc = WK_MODULE_DESC_INIT;
    wk_module *module = NULL;
    const wk_kernel *kernel = NULL;
    desc.code = empty_kernels;
    check(wk_module_load(device, &desc, &module));
    check(wk_module_get_kernel(module, "like_saxpy", &kernel));

    double direct[ROUNDS], ours[ROUNDS], without_context[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        direct[i] = time_launches(device, bare, NULL);
        ours[i] = time_launches(device, bare, kernel);
        succeed(bare->pop(&bare->context), "popping the context");
        without_context[i] = time_launches(device, bare, kernel);
        succeed(bare->push(bare->context), "pushing the context");
    }
    printf("launcher_us %.3f\nlauncher_without_context_us %.3f\n", median(ours, ROUNDS),
           median(without_context, ROUNDS));
    printf("launcher_above_bare_us %.3f\n", median(ours, ROUNDS) - median(direct, ROUNDS));
    wk_module_destroy(module);
}

static void measure_running(wk_device *device)
{
    const timed_plan timed = plan_layer(device, (layer){WK_F16, 8, 28, 28, 128, 3}, WK_EFFORT_MODEL);
    conv_call conv = {timed.plan, WK_CONV_ARGS_INIT, NULL};
    void *x = NULL, *w = NULL;
    check(wk_allocate(device, timed.image_bytes, &x));
    check(wk_allocate(device, timed.filter_bytes, &w));
    check(wk_allocate(device, timed.image_bytes, &conv.args.y));
    check(wk_allocate(device, timed.info.workspace_bytes, &conv.workspace));
    conv.args.x = x;
    conv.args.w = w;

    /* A program that uses no other CUDA library has no current context, and each run then has to push ours.
     */
    bare_driver bare = open_bare_driver();
    double launch[ROUNDS], run[ROUNDS], run_without_context[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        launch[i] = time_round(device, &bare, NULL);
        run[i] = time_round(device, &bare, &conv);
        succeed(bare.pop(&bare.context), "popping the context");
        run_without_context[i] = time_round(device, &bare, &conv);
        succeed(bare.push(bare.context), "pushing the context");
    }
    printf("bare_launch_us %.3f\nrun_us %.3f\n", median(launch, ROUNDS), median(run, ROUNDS));
    printf("run_without_context_us %.3f\n", median(run_without_context, ROUNDS));
    printf("run_above_bare_us %.3f\n", median(run, ROUNDS) - median(launch, ROUNDS));
    measure_launcher(device, &bare);

    wk_free(device, conv.workspace);
    wk_free(device, conv.args.y);
    wk_free(device, w);
    wk_free(device, x);
    wk_plan_destroy(timed.plan);
}

int main(int argc, char **argv)
{
    require(argc == 2 && argv[1][0] != '-', "usage",
            "warpknit_host_bench NEW_FOLDER, which becomes the empty cache");
    require(mkdir(argv[1], 0700) == 0, argv[1],
            "it must be a folder that does not exist yet and can be made");
    setenv("WARPKNIT_CACHE", argv[1], 1);
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    setvbuf(stdout, NULL, _IOLBF, 0);

    /* Creating the context and loading NVRTC come before any clock starts. */
    wk_device *device = NULL;
    wk_system_info system = WK_SYSTEM_INFO_INIT;
    check(wk_device_open("cuda:0", &device));
    check(wk_system_get_info(&system));

    measure_planning(device);
    measure_running(device);
    wk_device_close(device);
    return 0;
}
