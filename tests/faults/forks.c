/* One thread uses the library, and stops each time that it holds a lock in a new place. There another forks.
 * The child must get right results on the CPU, and on the GPU either those or an error that names the fork.
 */
#include "injection.h"
#include "scenes.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60, PAUSE_NANOSECONDS = 20000000, NANOSECONDS = 1000000000 };

static const char *device_name;
static sem_t paused, forked;
static atomic_bool is_done;
static job on_cpu;
static outputs expected;
static wk_device *_Atomic device;
static wk_module *_Atomic module;

/* It goes on after a while, since the fork may be waiting for this very lock. */
static void wait_for_fork(void)
{
    struct timespec end;
    while (sem_trywait(&forked) == 0)
        continue;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += PAUSE_NANOSECONDS;
    end.tv_sec += end.tv_nsec / NANOSECONDS;
    end.tv_nsec %= NANOSECONDS;
    sem_post(&paused);
    sem_timedwait(&forked, &end);
}

static wk_plan_options tuning(void)
{
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    options.effort = WK_EFFORT_TUNE;
    options.tune_candidates = 1;
    return options;
}

static void use_gpu(void)
{
    const wk_module_desc desc = own_module();
    const wk_kernel *kernel = NULL;
    wk_device *opened = NULL;
    wk_module *loaded = NULL;
    MUST(wk_device_open(device_name, &opened));
    device = opened;
    job j = job_of(operation_named("bias_gradient"), opened);
    job_prepare(&j);
    job_perform(&j, ONE_CALL);
    job_release(&j);
    MUST(wk_module_load(opened, &desc, &loaded));
    module = loaded;
    MUST(wk_module_get_kernel(loaded, "store", &kernel));
}

static void use_cpu(void)
{
    const wk_plan_options options = tuning();
    wk_device *another = NULL;
    job j = job_sharing(&on_cpu);
    j.request.options = &options;
    const outputs planned = job_perform(&j, RUN), tuned = job_perform(&j, ONE_CALL);
    require_same(&planned, &expected, "a plan");
    require_same(&tuned, &expected, "the one-call form");
    job_release_memory(&j);
    use_all_threads(on_cpu.request.device);
    MUST(wk_device_open("cpu", &another));
    use_pipeline(&another, 1, false);
    wk_device_close(another);
}

static void *be_interrupted(void *argument)
{
    pause_in_locks(wait_for_fork);
    if (strcmp(device_name, "cpu") == 0)
        use_cpu();
    else
        use_gpu();
    is_done = true;
    sem_post(&paused);
    return argument;
}

static void require_refusal(wk_status status)
{
    REQUIRE(status != WK_OK && strstr(wk_last_error(), "is forked after CUDA has started"),
            "a child got status %d from a GPU", (int)status);
}

/* Before the driver has started, the GPU is still the child's to use. */
static void try_gpu(void)
{
    const wk_module_desc desc = own_module();
    const wk_kernel *kernel = NULL;
    wk_device *opened = NULL;
    wk_module *loaded = NULL;
    void *memory = NULL;
    const wk_status status = wk_device_open(device ? "auto" : device_name, &opened);
    if (status == WK_OK && !device) {
        MUST(wk_allocate(opened, 1, &memory));
        return;
    }
    require_refusal(status);
    if (!device)
        return;
    job j = job_of(operation_named("bias_gradient"), device);
    j.request.data[2] = on_cpu.request.data[0]; /* never followed */
    j.request.data[FIRST_OUTPUT] = on_cpu.request.data[FIRST_OUTPUT];
    require_refusal(j.operation->perform(&j.request, ONE_CALL));
    require_refusal(wk_allocate(device, 1, &memory));
    require_refusal(wk_module_load(device, &desc, &loaded));
    if (module)
        require_refusal(wk_module_get_kernel(module, "store", &kernel));
    wk_module_destroy(module);
    wk_device_close(device);
}

static void fork_and_check(void)
{
    int status = 0;
    const pid_t child = fork();
    REQUIRE(child >= 0, "the system refuses a process");
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        if (strcmp(device_name, "cpu") == 0)
            use_cpu();
        else
            try_gpu();
        _exit(EXIT_SUCCESS);
    }
    sem_post(&forked);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0, "a child %s",
            WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hung" : "failed");
}

void test_forks(const char *name)
{
    wk_device *cpu = NULL;
    pthread_t thread;
    int forks = 0;
    device_name = name;
    setenv("WARPKNIT_THREADS", "3", 1);
    if (strcmp(name, "cpu") != 0)
        inject_into_simulator();
    MUST(wk_device_open("cpu", &cpu));
    on_cpu = job_of(operation_named("conv"), cpu);
    job_prepare(&on_cpu);
    expected = job_perform(&on_cpu, RUN);

    sem_init(&paused, 0, 0);
    sem_init(&forked, 0, 0);
    REQUIRE(pthread_create(&thread, NULL, be_interrupted, NULL) == 0, "the system refuses a thread");
    for (; !is_done; forks++) {
        sem_wait(&paused);
        fork_and_check();
    }
    pthread_join(thread, NULL);
    REQUIRE(forks > 3, "only %d forks", forks);
    printf("%d forks\n", forks);
    wk_module_destroy(module);
    wk_device_close(device);
    job_release(&on_cpu);
    wk_device_close(cpu);
}
