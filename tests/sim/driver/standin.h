/* What the files of the driver stand-in share. One lock covers every call. Work is done before the call that
 * enqueues it returns, unless its stream is being captured or is non-blocking: see held.c. */
#pragma once

#include "cuda/driver.h"
#include "engine/launch.h"
#include "nvrtc/user_kernel.h"

#define X(name, symbol, ...) WK_API CUresult symbol(__VA_ARGS__);
WK_DRIVER_FUNCTIONS(X)
WK_NEWER_DRIVER_FUNCTIONS(X)
#undef X

/* The CUresults that the library has no name for. */
enum {
    ERROR_INVALID_DEVICE = 101,
    ERROR_INVALID_HANDLE = 400,
    ERROR_ILLEGAL_STATE = 401,
    ERROR_NOT_SUPPORTED = 801,
    ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
    ERROR_STREAM_CAPTURE_INVALIDATED = 901,
    ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    ERROR_CAPTURED_EVENT = 907,
    ERROR_STREAM_CAPTURE_WRONG_THREAD = 908,
    ERROR_INVALID_CLUSTER_SIZE = 912,
    ERROR_UNKNOWN = 999,
};

#define TRY(call)                        \
    do {                                 \
        const CUresult failure = (call); \
        if (failure)                     \
            return failure;              \
    } while (0)

/* ---- calls.c ---- */

/* What a call needs. One that RELEASES something ends with `return sim_released()`. */
enum { NOTHING = 0, INIT = 1, CONTEXT = 2 | INIT, RELEASES = 4 };

/* Starts every driver function: locks until it returns, counts the call, and checks its needs. */
#define ENTER(needs)                                                                         \
    __attribute__((cleanup(sim_leave))) const CUresult entered = sim_enter(__func__, needs); \
    if (entered)                                                                             \
    return entered

CUresult sim_enter(const char *function, int needs);
void sim_leave(const CUresult *entered);
CUresult sim_released(void);

/* Returns `error`, and keeps the text for this thread's next cuGetErrorString. */
CUresult sim_refuse(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns `error` after a refusal that names a fault of a kernel, whose text goes to stderr as well. */
CUresult sim_report(CUresult error);

/* ---- settings.c ---- */

enum { SIM_MAX_DEVICES = 2 };

typedef struct {
    int capability; /* 90 for 9.0 */
    int block_shared_kib, processor_shared_kib, cache_mib;
} sim_chip;

typedef struct {
    bool initialised, skips_replays;
    int devices, processors;
    const sim_chip *chips[SIM_MAX_DEVICES];
    int64_t failing_call; /* counted from the first; 0 for none */
    u64 seed;
    char dump_folder[1024]; /* empty for none */
} sim_settings_state;

extern sim_settings_state sim_settings;

CUresult sim_read_settings(void);

/* ---- contexts.c ---- */

#define SIM_MEMORY_BYTES ((size_t)4 << 30)

/* Each device has its primary context and no other. */
struct CUctx_st {
    int holds;
    size_t used_bytes;
};

CUcontext sim_context(void); /* NULL if none is current */
const sim_chip *sim_current_chip(void);
int sim_resident_threads(const sim_chip *chip); /* of a multiprocessor */
int sim_context_holds(void);

/* ---- handles.c ---- */

typedef enum { MODULE, FUNCTION, STREAM, EVENT, GRAPH, GRAPH_EXEC } sim_kind;

/* The first member of everything that a caller holds by a handle. */
typedef struct sim_handle {
    struct sim_handle *next;
    sim_kind kind;
    CUcontext context;
} sim_handle;

/* Zeroed, and of the current context. NULL if the host has no room. */
void *sim_create(sim_kind kind, size_t bytes);
void sim_destroy(void *handle);
/* The handle is alive, is of this kind, and belongs to the current context. */
CUresult sim_check(const void *handle, sim_kind kind);
sim_handle *sim_handles(void);
CUresult sim_no_host_memory(void);

/* ---- streams.c ---- */

/* Does a piece of work, given the bytes that were enqueued with it. */
typedef CUresult sim_work(const void *data);

CUresult sim_enqueue(CUstream stream, sim_work *work, const void *data, size_t bytes);
/* Checks a stream that is to take work. `graph` is the one being captured from it, or NULL. */
CUresult sim_check_stream(CUstream stream, CUgraph *graph);
/* The same for work that is done at once, so first it does what the stream holds. */
CUresult sim_use_stream(CUstream stream, CUgraph *graph);
/* For a call that allocates or waits, which a capture may forbid. */
CUresult sim_check_no_capture(void);

/* ---- held.c ---- */

/* All the work that a stream had been given at some moment. The stream may be gone. */
typedef struct {
    CUstream stream;
    u64 ticket;
} sim_point;

sim_point sim_now(CUstream stream);
CUresult sim_hold(CUstream stream, sim_work *work, const void *data, size_t bytes);
/* Does the work up to a sim_point, and gives the first failure. */
sim_work sim_reach;
/* Does all the work of the current context. */
void sim_reach_all(void);
int64_t sim_held_count(void);

/* ---- graphs.c ---- */

CUgraph sim_graph_create(void);
void sim_graph_destroy(CUgraph graph);
/* The work is done at each replay or, with `at_end`, once when the graph and its instances are gone. */
CUresult sim_graph_add(CUgraph graph, sim_work *work, const void *data, size_t bytes, bool at_end);

/* ---- modules.c ---- */

/* What an image tells of a kernel. */
typedef struct {
    char name[512];
    const sim_kernel *kernel; /* NULL in what the real NVRTC made */
    bool is_users;            /* then `kernel` starts a sim_user_kernel */
    int registers, max_threads, static_shared_bytes, local_bytes, parameter_count;
    unsigned parameter_bytes[SIM_MAX_PARAMETERS];
} sim_traits;

struct CUfunc_st {
    sim_handle handle;
    CUmodule module;
    sim_traits traits;
    int max_shared_bytes;
};
