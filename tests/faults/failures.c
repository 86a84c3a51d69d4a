/* Plays each scene again and again, with faults, until none of its calls is left to fail. Every step must
 * succeed or name the fault, the results must be right, and nothing may be left over. Leaks of the host's
 * memory are LeakSanitizer's to find. */
#include "controls.h"
#include "cuda/driver.h"
#include "injection.h"
#include "scenes.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

CUresult cuCtxGetCurrent(CUcontext *context);

typedef struct scene {
    const char *name, *device_name;
    void (*play)(struct scene *self, wk_device *device);
    bool has_expected;
    outputs expected;
} scene;

static void check_outputs(scene *self, const outputs got)
{
    if (!self->has_expected)
        self->expected = got;
    self->has_expected = true;
    require_same(&got, &self->expected, self->name);
}

/* ---- Scenes ---------------------------------------------------------------------------------------- */

static void ignore_choice(void *context, const char *choice, double microseconds)
{
    (void)context, (void)choice, (void)microseconds;
}

static void play_operation(scene *self, wk_device *device)
{
    job j = job_of(operation_named(self->name), device);
    job_prepare(&j);
    MUST(wk_plan_list_choices(j.request.plan, ignore_choice, NULL));
    check_outputs(self, job_perform(&j, RUN));
    check_outputs(self, job_perform(&j, ONE_CALL));
    job_release(&j);
}

static void empty_the_cache(void)
{
    static int caches;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.cache-%d-%d", getenv("WARPKNIT_TUNING_FILE"), (int)getpid(), caches++);
    setenv("WARPKNIT_CACHE", path, 1);
}

static void play_compiling(scene *self, wk_device *device)
{
    empty_the_cache();
    job j = job_of(operation_named("bias_gradient"), device);
    job_prepare(&j);
    check_outputs(self, job_perform(&j, RUN));
    job_release(&j);
}

static void play_compiling_own(scene *self, wk_device *device)
{
    (void)self;
    empty_the_cache();
    use_launcher(device);
}

static void tune(scene *self, job j, const char *pin)
{
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    options.effort = WK_EFFORT_TUNE;
    options.tune_candidates = 2;
    options.pin = pin;
    j.request.options = &options;
    job_prepare(&j);
    check_outputs(self, job_perform(&j, RUN));
    job_release(&j);
}

/* Under a pin nothing is recorded, so each play tunes. */
static void play_tuning(scene *self, wk_device *device)
{
    tune(self, job_of(operation_named("packed_conv"), device), "split_k=1");
}

/* Each play has a problem that has no record yet, with the same result. Its ways of dividing are timed too.
 */
static void play_recording(scene *self, wk_device *device)
{
    static int64_t plays;
    job j = job_of(operation_named("transposed_conv"), device);
    j.request.sizes.width = 1;
    j.request.sizes.stride = 2 + plays++;
    tune(self, j, NULL);
}

static void play_bundle(scene *self, wk_device *device)
{
    char path[PATH_MAX];
    wk_device *another = NULL;
    snprintf(path, sizeof path, "%s.bundle", getenv("WARPKNIT_TUNING_FILE"));
    job first = job_of(operation_named("bias_gradient"), device);
    MUST(first.operation->perform(&first.request, PLAN));
    wk_plan_destroy(first.request.plan);
    MUST(wk_bundle_export(device, path));

    MUST(wk_device_open(self->device_name, &another));
    MUST(wk_bundle_load(another, path));
    job j = job_of(first.operation, another);
    job_prepare(&j);
    check_outputs(self, job_perform(&j, RUN));
    job_release(&j);
    wk_device_close(another);
}

static void play_services(scene *self, wk_device *device)
{
    wk_system_info system = WK_SYSTEM_INFO_INIT;
    wk_timer *timer = NULL;
    void *pinned = NULL;
    double milliseconds = -1;
    MUST(wk_system_get_info(&system));
    MUST(wk_allocate_pinned(device, 1, &pinned));
    MUST(wk_timer_create(device, &timer));
    MUST(wk_timer_start(timer, NULL));
    MUST(wk_timer_stop(timer, NULL, &milliseconds));
    MUST(wk_synchronize(device, NULL));
    REQUIRE(milliseconds >= 0, "%s: no time was measured", self->name);
    wk_timer_destroy(timer);
    wk_free_pinned(device, pinned);
}

static void play_large(scene *self, wk_device *device)
{
    (void)self;
    use_all_threads(device);
}

static void play_pipeline(scene *self, wk_device *device)
{
    (void)self;
    use_pipeline((wk_device *[]){device, device}, 2, true);
}

static void play_launcher(scene *self, wk_device *device)
{
    (void)self;
    use_launcher(device);
    tune_own_kernel(device);
}

/* ---- Sweeping -------------------------------------------------------------------------------------- */

static int open_files(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    REQUIRE(folder, "there is no /proc");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void require_nothing_on_gpu(const scene *self)
{
    CUcontext current = NULL;
    const int64_t allocations = SIM_DRIVER(wk_sim_live_allocations)(),
                  handles = SIM_DRIVER(wk_sim_live_handles)();
    REQUIRE(allocations == 0 && handles == 0 && SIM_DRIVER(wk_sim_held_work)() == 0,
            "%s left %d allocations and %d handles, or work; the latest fault was in %s", self->name,
            (int)allocations, (int)handles, latest_fault());
    REQUIRE(SIM_DRIVER(cuCtxGetCurrent)(&current) == CUDA_SUCCESS && !current, "%s left a context current",
            self->name);
}

static void play(scene *self)
{
    wk_device *device = NULL;
    MUST(wk_device_open(self->device_name, &device));
    self->play(self, device);
    wk_device_close(device);
}

static bool is_gpu(const char *device_name)
{
    return strcmp(device_name, "cpu") != 0;
}

static void sweep(scene self, int repeats)
{
    const long first = injected_faults();
    int plays = 0;
    play(&self);
    const int files = open_files();
    begin_sweep(repeats);
    for (long before = -1; injected_faults() > before; plays++) {
        before = injected_faults();
        play(&self);
    }
    end_sweep();
    if (is_gpu(self.device_name))
        require_nothing_on_gpu(&self);
    REQUIRE(open_files() == files, "%s left a file open", self.name);
    REQUIRE(injected_faults() > first, "%s had no faults", self.name);
    printf("%s: %ld faults in %d plays\n", self.name, injected_faults() - first, plays);
}

/* The driver starts only once, so this cannot be a scene. */
static void start_driver(const char *device_name)
{
    wk_device *device = NULL;
    setenv("WARPKNIT_SIM_ARCH", "90,75",
           1); /* the second has a small cache, so the tuner has fewer sets to fill */
    inject_into_simulator();
    SIM_DRIVER(wk_sim_skip_replays)();
    begin_sweep(INT_MAX);
    MUST(wk_device_open(device_name, &device));
    end_sweep();
    wk_device_close(device);
}

static void sweep_all(const char *device_name, int repeats)
{
    setenv("WARPKNIT_THREADS", "6", 1);
    if (is_gpu(device_name))
        start_driver(device_name);
    for (const operation *op = operations; op->name; op++)
        sweep((scene){op->name, device_name, .play = play_operation}, repeats);
    sweep((scene){"services", device_name, .play = play_services}, repeats);
    sweep((scene){"bundle", device_name, .play = play_bundle}, repeats);
    sweep((scene){"pipeline", device_name, .play = play_pipeline}, repeats);
    if (is_gpu(device_name)) {
        sweep((scene){"launcher", device_name, .play = play_launcher}, repeats);
        sweep((scene){"tuning", "cuda:1", .play = play_tuning}, repeats == INT_MAX ? repeats : 1);
        SIM_DRIVER(wk_sim_judge_calls)(NULL); /* its calls have had their turn, and each play compiles */
        sweep((scene){"compiling", device_name, .play = play_compiling}, 1);
        sweep((scene){"compiling a user's source", device_name, .play = play_compiling_own}, 1);
    } else {
        sweep((scene){"tuning", device_name, .play = play_tuning}, repeats);
        sweep((scene){"recording", device_name, .play = play_recording}, 1);
        sweep((scene){"large", device_name, .play = play_large}, repeats);
    }
}

/* The second turn of a loop is the first that has something to undo. */
void test_failures(const char *device_name)
{
    sweep_all(device_name, 2);
}

void test_every_failure(const char *device_name)
{
    sweep_all(device_name, INT_MAX);
}
