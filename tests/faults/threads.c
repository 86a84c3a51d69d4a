/* Eight threads at once, for ThreadSanitizer to watch. Every result must be the one that a single thread
 * gets. */
#include "controls.h"
#include "plan/plan.h"
#include "scenes.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 8, DEVICES = 2, KINDS = 4 };

static const char *const kinds[KINDS] = {"packed_conv", "reduce", "norm_gradient", "transposed_conv"};

static struct {
    const char *device_name;
    pthread_barrier_t barrier;
    wk_device *devices[DEVICES];
    job shared[DEVICES][KINDS];
    wk_module *module;
    outputs results[THREADS][KINDS];
} all;

static void meet(void)
{
    pthread_barrier_wait(&all.barrier);
}

/* They race to load the driver and NVRTC, and to write the kernel cache. */
static void use_own_device(int self)
{
    wk_device *device = NULL;
    wk_system_info system = WK_SYSTEM_INFO_INIT;
    MUST(wk_device_open(all.device_name, &device));
    MUST(wk_system_get_info(&system));
    if (self < DEVICES)
        all.devices[self] = device;
    else
        wk_device_close(device);
}

/* Four threads on each device want the same kernels, which nobody has compiled yet. */
static void plan_at_once(int self)
{
    for (int turn = 0; turn < KINDS; turn++) {
        const int kind = (turn + self % DEVICES * 2) % KINDS;
        job j = job_of(operation_named(kinds[kind]), all.devices[self % DEVICES]);
        job_prepare(&j);
        all.results[self][kind] = job_perform(&j, ONE_CALL);
        if (self < DEVICES)
            all.shared[self][kind] = j;
        else
            job_release(&j);
    }
}

static void share_plans(int self)
{
    for (int kind = 0; kind < KINDS; kind++) {
        job j = job_sharing(&all.shared[self / (THREADS / DEVICES)][kind]);
        const outputs got = job_perform(&j, RUN);
        require_same(&got, &all.results[0][kind], kinds[kind]);
        job_release_memory(&j);
    }
}

/* Two problems, so that threads meet over one record and over the file. */
static void tune_at_once(int self)
{
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    options.effort = WK_EFFORT_TUNE;
    options.tune_candidates = 2;
    const int kind = self / DEVICES % 2;
    job j = job_of(operation_named(kinds[kind]), all.devices[self % DEVICES]);
    j.request.options = &options;
    job_prepare(&j);
    const outputs got = job_perform(&j, ONE_CALL);
    if (kind == 0) /* its sums are exact */
        require_same(&got, &all.results[0][kind], kinds[kind]);
    job_release(&j);
}

static _Thread_local bool is_held_up;

wk_status __real_wk_plan_run(const wk_plan *plan, const wk_buffers *buffers, wk_stream stream);

/* Keeps a thread between finding its plan and running it, for as long as the others evict. */
wk_status __wrap_wk_plan_run(const wk_plan *plan, const wk_buffers *buffers, wk_stream stream)
{
    if (is_held_up) {
        meet();
        meet();
    }
    return __real_wk_plan_run(plan, buffers, stream);
}

/* Each factor makes another problem. */
static void multiply_by(int factor, float *cell)
{
    wk_device *device = all.devices[0];
    const wk_tensor one = {WK_F32, 1, {1}, {1}, 16};
    const wk_map_desc desc = {sizeof desc, WK_MAP_SQUARE, {&one}, &one, .alpha = (float)factor};
    const wk_map_args args = {sizeof args, {cell}, cell, NULL};
    float value = 1;
    MUST(wk_upload(device, cell, &value, sizeof value, NULL));
    MUST(wk_map(device, &desc, &args, NULL, NULL));
    MUST(wk_download(device, &value, cell, sizeof value, NULL));
    REQUIRE(value == desc.alpha, "a map gave %g for %d", value, factor);
}

/* The others bring more problems than a device keeps plans for, while the first is in the middle of a call.
 */
static void evict(int self)
{
    enum { PROBLEMS = 90 };
    float *cell = NULL;
    MUST(wk_allocate(all.devices[0], sizeof *cell, (void **)&cell));
    is_held_up = self == 0;
    if (is_held_up) {
        multiply_by(-1, cell);
    } else {
        meet();
        for (int turn = 0; turn < PROBLEMS; turn++) {
            multiply_by(self * PROBLEMS + turn, cell);
            multiply_by(turn, cell);
        }
        meet();
    }
    is_held_up = false;
    wk_free(all.devices[0], cell);
}

static void share_module(int self)
{
    const wk_module_desc desc = own_module();
    const wk_kernel *kernel = NULL;
    wk_kernel_info info = WK_KERNEL_INFO_INIT;
    if (self == 0)
        MUST(wk_module_load(all.devices[0], &desc, &all.module));
    meet();
    MUST(wk_module_get_kernel(all.module, self % 2 ? "store" : "add<2>", &kernel));
    MUST(wk_kernel_get_info(kernel, &info));
    REQUIRE(info.parameter_count == 1, "%s has %d parameters", info.name, info.parameter_count);
    use_launcher(all.devices[self % DEVICES]);
}

static void *work(void *argument)
{
    const int self = (int)(intptr_t)argument;
    meet();
    use_own_device(self);
    meet();
    plan_at_once(self);
    meet();
    for (int kind = 0; kind < KINDS; kind++)
        require_same(&all.results[self][kind], &all.results[0][kind], kinds[kind]);
    share_plans(self);
    tune_at_once(self);
    meet();
    evict(self);
    if (strcmp(all.device_name, "cpu") != 0)
        share_module(self);
    else
        use_all_threads(all.devices[self % DEVICES]);
    use_pipeline(all.devices, DEVICES, self < 2);
    return NULL;
}

void test_threads(const char *device_name)
{
    pthread_t threads[THREADS];
    setenv("WARPKNIT_THREADS", "6", 1);
    if (strcmp(device_name, "cpu") != 0)
        SIM_DRIVER(wk_sim_skip_replays)();
    all.device_name = device_name;
    pthread_barrier_init(&all.barrier, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, work, (void *)i) == 0, "the system refuses a thread");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    wk_module_destroy(all.module);
    for (int device = 0; device < DEVICES; device++) {
        for (int kind = 0; kind < KINDS; kind++)
            job_release(&all.shared[device][kind]);
        wk_device_close(all.devices[device]);
    }
}

/* The simulator has one lock over all its calls, which would put the threads in order and hide their races.
 */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libwarpknit_sim_driver.so\n";
}
