/* Timers, and the graph replay that the tuner measures with. */
#include "cuda/context.h"
#include "cuda/services.h"

#include <stdlib.h>

/* A timer for n intervals is n + 1 events and a NULL. */
static wk_status create_events(int intervals, CUevent **created)
{
    CUevent *events = *created = calloc((size_t)intervals + 2, sizeof(CUevent));
    if (!events)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for a timer");
    for (int i = 0; i <= intervals; i++)
        WK_TRY(WK_CU(cuEventCreate, &events[i], CU_EVENT_DEFAULT));
    return WK_OK;
}

/* Waits for the last event, and gives each interval's milliseconds times `scale`. */
static wk_status read_intervals(const CUevent *events, int intervals, double scale, double *times)
{
    WK_TRY(WK_CU(cuEventSynchronize, events[intervals]));
    for (int i = 0; i < intervals; i++) {
        float milliseconds = 0;
        WK_TRY(WK_CU(cuEventElapsedTime, &milliseconds, events[i], events[i + 1]));
        times[i] = milliseconds * scale;
    }
    return WK_OK;
}

wk_status wk_cuda_timer_create(wk_device *device, void **timer)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    CUevent *events = NULL;
    const wk_status status = wk_gpu_leave(&scope, create_events(1, &events));
    if (status == WK_OK)
        *timer = events;
    else
        wk_cuda_timer_destroy(device, events);
    return status;
}

static wk_status record(wk_device *device, CUevent event, wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuEventRecord, event, stream));
}

wk_status wk_cuda_timer_start(wk_device *device, void *timer, wk_stream stream)
{
    return record(device, ((CUevent *)timer)[0], stream);
}

wk_status wk_cuda_timer_end(wk_device *device, void *timer, wk_stream stream)
{
    return record(device, ((CUevent *)timer)[1], stream);
}

wk_status wk_cuda_timer_await(wk_device *device, void *timer, wk_stream stream)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuStreamWaitEvent, stream, ((CUevent *)timer)[1], 0));
}

wk_status wk_cuda_timer_read(wk_device *device, void *timer, double *milliseconds)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    return wk_gpu_leave(&scope, read_intervals(timer, 1, 1, milliseconds));
}

void wk_cuda_timer_destroy(wk_device *device, void *timer)
{
    for (const CUevent *event = timer; event && *event; event++)
        WK_GPU_RELEASE(device, cuEventDestroy, *event);
    free(timer);
}

static wk_status capture(wk_stream stream, wk_timed_call *call, void *context, int calls, CUgraphExec *replay)
{
    WK_TRY(WK_CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    wk_status status = WK_OK;
    for (int i = 0; i < calls && status == WK_OK; i++)
        status = call(context, i, stream);

    /* Also after a failed call, or the stream would stay unusable. */
    CUgraph graph = NULL;
    const CUresult ended = wk_driver.cuStreamEndCapture(stream, &graph);
    if (status == WK_OK)
        status = wk_driver_check("cuStreamEndCapture", ended);
    if (status == WK_OK)
        status = WK_CU(cuGraphInstantiate, replay, graph, 0);
    if (graph)
        (void)wk_driver.cuGraphDestroy(graph);
    return status;
}

/* The first replay is the warm-up. While it runs the host queues the rest, so that no round has to wait for
 * its launch, and the host itself waits only once. */
static wk_status queue_replays(CUgraphExec replay, wk_stream stream, const CUevent *events)
{
    for (; *events; events++) {
        WK_TRY(WK_CU(cuGraphLaunch, replay, stream));
        WK_TRY(WK_CU(cuEventRecord, *events, stream));
    }
    return WK_OK;
}

wk_status wk_cuda_time_calls(wk_device *device, wk_stream stream, wk_timed_call *call, void *context,
                             int calls, int rounds, double *microseconds)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter_relaxed(device, &scope));
    CUevent *events = NULL;
    CUgraphExec replay = NULL;
    wk_status status = create_events(rounds, &events);
    if (status == WK_OK)
        status = capture(stream, call, context, calls, &replay);
    if (status == WK_OK)
        status = queue_replays(replay, stream, events);
    if (status == WK_OK)
        status = read_intervals(events, rounds, 1e3 / calls, microseconds);

    if (replay)
        (void)wk_driver.cuGraphExecDestroy(replay);
    wk_cuda_timer_destroy(device, events);
    return wk_gpu_leave(&scope, status);
}
