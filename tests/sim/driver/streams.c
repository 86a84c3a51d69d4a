/* Streams, their capture, and events. */
#include "driver/standin.h"

#include <pthread.h>

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2, CAPTURE_STATUS_INVALIDATED = 2 };

struct CUstream_st {
    sim_handle handle;
    bool blocking;
    CUgraph capture; /* NULL unless it is being captured */
    CUstreamCaptureMode mode;
    pthread_t capturer;
    bool invalidated;
};

struct CUevent_st {
    sim_handle handle;
    bool recorded, captured;
    sim_point point;
};

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool is_default(CUstream stream)
{
    return (uintptr_t)stream <= PER_THREAD_STREAM;
}

/* The first stream under capture for which `conflicts` holds, or NULL. */
static CUstream find_capture(bool (*conflicts)(CUstream stream))
{
    for (sim_handle *handle = sim_handles(); handle; handle = handle->next)
        if (handle->kind == STREAM && ((CUstream)handle)->capture && conflicts((CUstream)handle))
            return (CUstream)handle;
    return NULL;
}

static bool joins_legacy_stream(CUstream stream)
{
    return stream->blocking && stream->handle.context == sim_context();
}

static bool binds_this_thread(CUstream stream)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || stream->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    return pthread_equal(stream->capturer, pthread_self()) ||
           (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && stream->mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static CUresult invalidate(CUstream stream, int error, const char *deed)
{
    stream->invalidated = true;
    return sim_refuse(error, "%s is not permitted while a stream is being captured", deed);
}

CUresult sim_check_no_capture(void)
{
    CUstream capturing = find_capture(binds_this_thread);
    return capturing
               ? invalidate(capturing, ERROR_STREAM_CAPTURE_UNSUPPORTED, "allocating, freeing or waiting")
               : CUDA_SUCCESS;
}

CUresult sim_check_stream(CUstream stream, CUgraph *graph)
{
    *graph = NULL;
    if (is_default(stream)) {
        CUstream joined = (uintptr_t)stream <= LEGACY_STREAM ? find_capture(joins_legacy_stream) : NULL;
        return joined ? invalidate(joined, ERROR_STREAM_CAPTURE_IMPLICIT, "using the legacy stream")
                      : CUDA_SUCCESS;
    }
    TRY(sim_check(stream, STREAM));
    if (stream->invalidated)
        return sim_refuse(ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has spoilt the capture");
    *graph = stream->capture;
    return CUDA_SUCCESS;
}

static CUresult finish(CUstream stream)
{
    const sim_point now = sim_now(stream);
    return sim_reach(&now);
}

CUresult sim_use_stream(CUstream stream, CUgraph *graph)
{
    TRY(sim_check_stream(stream, graph));
    return *graph ? CUDA_SUCCESS : finish(stream);
}

CUresult sim_enqueue(CUstream stream, sim_work *work, const void *data, size_t bytes)
{
    CUgraph graph;
    TRY(sim_check_stream(stream, &graph));
    if (graph)
        return sim_graph_add(graph, work, data, bytes, false);
    return is_default(stream) || stream->blocking ? work(data) : sim_hold(stream, work, data, bytes);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(CONTEXT);
    *stream = sim_create(STREAM, sizeof **stream);
    if (!*stream)
        return sim_no_host_memory();
    (*stream)->blocking = !(flags & CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check(stream, STREAM));
    if (stream->capture)
        sim_graph_destroy(stream->capture);
    finish(stream);
    sim_destroy(stream);
    return sim_released();
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(CONTEXT);
    CUgraph graph;
    TRY(sim_use_stream(stream, &graph));
    return graph ? invalidate(stream, ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting") : sim_check_no_capture();
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER(CONTEXT);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if ((uintptr_t)stream <= LEGACY_STREAM && find_capture(joins_legacy_stream))
        return sim_refuse(ERROR_STREAM_CAPTURE_IMPLICIT,
                          "a stream that joins the legacy one is being captured");
    if (is_default(stream))
        return CUDA_SUCCESS;
    TRY(sim_check(stream, STREAM));
    if (stream->invalidated)
        *status = (CUstreamCaptureStatus)CAPTURE_STATUS_INVALIDATED;
    else if (stream->capture)
        *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER(CONTEXT);
    if (is_default(stream))
        return sim_refuse(ERROR_STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot be captured");
    TRY(sim_check(stream, STREAM));
    if (stream->capture)
        return sim_refuse(ERROR_ILLEGAL_STATE, "the stream is being captured already");
    stream->capture = sim_graph_create();
    stream->mode = mode;
    stream->capturer = pthread_self();
    return stream->capture ? CUDA_SUCCESS : sim_no_host_memory();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER(CONTEXT | RELEASES);
    *graph = NULL;
    TRY(sim_check(stream, STREAM));
    if (!stream->capture)
        return sim_refuse(ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (stream->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(stream->capturer, pthread_self()))
        return sim_refuse(ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");

    CUgraph captured;
    const CUresult result = stream->invalidated ? sim_use_stream(stream, &captured) : sim_released();
    if (result)
        sim_graph_destroy(stream->capture);
    else
        *graph = stream->capture;
    stream->capture = NULL;
    stream->invalidated = false;
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    const bool restores = thread_mode != CU_STREAM_CAPTURE_MODE_GLOBAL;
    ENTER(restores ? INIT | RELEASES : INIT);
    const CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return sim_released();
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER(CONTEXT);
    if (flags != CU_EVENT_DEFAULT)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model event flags %u", flags);
    *event = sim_create(EVENT, sizeof **event);
    return *event ? CUDA_SUCCESS : sim_no_host_memory();
}

CUresult cuEventDestroy_v2(CUevent event)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check(event, EVENT));
    sim_destroy(event);
    return sim_released();
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(CONTEXT);
    CUgraph graph;
    TRY(sim_check(event, EVENT));
    TRY(sim_check_stream(stream, &graph));
    event->point = sim_now(stream);
    event->recorded = true;
    event->captured = graph != NULL;
    return CUDA_SUCCESS;
}

static CUresult check_event(CUevent event)
{
    TRY(sim_check(event, EVENT));
    return event->captured ? sim_refuse(ERROR_CAPTURED_EVENT, "the event was recorded in a capture")
                           : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(CONTEXT);
    TRY(check_event(event));
    TRY(sim_check_no_capture());
    return sim_reach(&event->point);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER(CONTEXT);
    if (flags != 0)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model wait flags %u", flags);
    TRY(check_event(event));
    return sim_enqueue(stream, sim_reach, &event->point, sizeof event->point);
}

/* The simulator is no source of timings: every interval is the same. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER(CONTEXT);
    TRY(check_event(start));
    TRY(check_event(end));
    if (!start->recorded || !end->recorded)
        return sim_refuse(ERROR_INVALID_HANDLE, "the event was never recorded");
    *milliseconds = 1.0F;
    return CUDA_SUCCESS;
}
