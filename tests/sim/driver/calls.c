/* What every call goes through: the lock, the count, the failure on request, and the texts of errors. */
#include "driver/standin.h"

#include "controls.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t calls;
static wk_sim_judge *judge;
static _Thread_local CUresult latest_error;
static _Thread_local char latest_text[SIM_REPORT_BYTES];

CUresult sim_refuse(int error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(latest_text, sizeof latest_text, format, values);
    va_end(values);
    return latest_error = (CUresult)error;
}

CUresult sim_report(CUresult error)
{
    fprintf(stderr, "warpknit simulator: %s\n", latest_text);
    return error;
}

CUresult sim_no_host_memory(void)
{
    return sim_refuse(CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
}

static CUresult fail_if_asked(void)
{
    if (calls != sim_settings.failing_call)
        return CUDA_SUCCESS;
    return sim_refuse(ERROR_UNKNOWN, "the simulator was told to fail call %lld", (long long)calls);
}

CUresult sim_enter(const char *function, int needs)
{
    pthread_mutex_lock(&lock);
    calls++;
    TRY(sim_read_settings());
    if (judge && judge(function))
        sim_settings.failing_call = calls;
    if (!(needs & RELEASES))
        TRY(fail_if_asked());
    if (needs & INIT && !sim_settings.initialised)
        return sim_refuse(CUDA_ERROR_NOT_INITIALIZED, "%s is called before cuInit", function);
    if ((needs & CONTEXT) == CONTEXT && !sim_context())
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%s is called with no context current", function);
    if ((needs & CONTEXT) == CONTEXT && sim_context()->holds == 0)
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%s is called in a context that was released",
                          function);
    return CUDA_SUCCESS;
}

void sim_leave(const CUresult *entered)
{
    (void)entered;
    pthread_mutex_unlock(&lock);
}

CUresult sim_released(void)
{
    return fail_if_asked();
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    static const struct {
        int error;
        const char *name;
    } names[] = {
#define OWN(name) {name, "CUDA_" #name}
        {CUDA_SUCCESS, "CUDA_SUCCESS"},
        {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
        {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
        {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
        {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"},
        {SIM_BAD_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {SIM_DEADLOCK, "CUDA_ERROR_LAUNCH_TIMEOUT"},
        {SIM_ILLEGAL, "CUDA_ERROR_ILLEGAL_INSTRUCTION"},
        {SIM_MISALIGNED, "CUDA_ERROR_MISALIGNED_ADDRESS"},
        {SIM_RACE, "CUDA_ERROR_LAUNCH_FAILED"},
        {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED"},
        OWN(ERROR_INVALID_DEVICE),
        {CUDA_ERROR_INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE"},
        {CUDA_ERROR_NO_BINARY_FOR_GPU, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
        OWN(ERROR_INVALID_HANDLE),
        OWN(ERROR_ILLEGAL_STATE),
        {CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND"},
        OWN(ERROR_NOT_SUPPORTED),
        OWN(ERROR_STREAM_CAPTURE_UNSUPPORTED),
        OWN(ERROR_STREAM_CAPTURE_INVALIDATED),
        OWN(ERROR_STREAM_CAPTURE_IMPLICIT),
        OWN(ERROR_CAPTURED_EVENT),
        OWN(ERROR_STREAM_CAPTURE_WRONG_THREAD),
        OWN(ERROR_INVALID_CLUSTER_SIZE),
        OWN(ERROR_UNKNOWN),
#undef OWN
    };
    *name = NULL;
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++)
        if (names[i].error == (int)error)
            *name = names[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    if (error == CUDA_SUCCESS || error != latest_error)
        return cuGetErrorName(error, text);
    *text = latest_text;
    return CUDA_SUCCESS;
}

int64_t wk_sim_call_count(void)
{
    pthread_mutex_lock(&lock);
    const int64_t count = calls;
    pthread_mutex_unlock(&lock);
    return count;
}

void wk_sim_fail_call(int64_t nth)
{
    pthread_mutex_lock(&lock);
    sim_read_settings(); /* or else the first call would overwrite this */
    sim_settings.failing_call = nth > 0 ? calls + nth : 0;
    pthread_mutex_unlock(&lock);
}

void wk_sim_judge_calls(wk_sim_judge *added)
{
    judge = added;
}

void wk_sim_set_seed(uint64_t seed)
{
    pthread_mutex_lock(&lock);
    sim_read_settings();
    sim_settings.seed = seed;
    pthread_mutex_unlock(&lock);
}

int64_t wk_sim_live_allocations(void)
{
    int64_t count = 0;
    pthread_mutex_lock(&lock);
    for (const sim_allocation *allocation = sim_allocations(); allocation; allocation = allocation->next)
        count++;
    pthread_mutex_unlock(&lock);
    return count;
}

int64_t wk_sim_held_work(void)
{
    pthread_mutex_lock(&lock);
    const int64_t count = sim_held_count();
    pthread_mutex_unlock(&lock);
    return count;
}

int64_t wk_sim_live_handles(void)
{
    pthread_mutex_lock(&lock);
    int64_t count = sim_context_holds();
    for (const sim_handle *handle = sim_handles(); handle; handle = handle->next)
        count += handle->kind != FUNCTION;
    pthread_mutex_unlock(&lock);
    return count;
}
