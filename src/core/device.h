/* A device, and the services that its back end gives to the layers above. */
#pragma once

#include "core/kernel_spec.h"
#include "core/problem.h"

#include "warpknit.h"

typedef enum { WK_CPU = 1, WK_CUDA } wk_device_kind;

/* Puts call number `index` of a timed series into `stream`. */
typedef wk_status wk_timed_call(void *context, int index, wk_stream stream);

typedef wk_status wk_allocator(wk_device *device, int64_t bytes, void **memory);
typedef wk_status wk_copier(wk_device *device, void *to, const void *from, int64_t bytes, wk_stream stream);

/* What a device makes of memory that is said to be the host's. */
typedef enum { WK_HOST_PAGEABLE, WK_HOST_PINNED, WK_NOT_HOST } wk_host_memory;

typedef struct {
    const char *bytes;
    size_t length;
    int compiler; /* its version, such as 13000 */
} wk_kernel_image;

typedef void wk_kernel_visitor(void *context, const wk_kernel_spec *spec, const wk_kernel_image *image);

/* Every function may be called from any thread, with any context current. The public wrappers have checked
 * the arguments, and never pass zero bytes. */
typedef struct {
    wk_device_kind kind;
    void (*close)(wk_device *device);

    /* Makes the device current in a thread of the library's own, for the rest of its life. */
    wk_status (*adopt_thread)(wk_device *device);

    wk_allocator *allocate;
    void (*release)(wk_device *device, void *memory);
    wk_status (*allocate_in_stream)(wk_device *device, int64_t bytes, wk_stream stream, void **memory);
    void (*release_in_stream)(wk_device *device, void *memory, wk_stream stream);
    wk_allocator *allocate_pinned;
    void (*release_pinned)(wk_device *device, void *memory);
    wk_status (*classify)(wk_device *device, const void *memory, int64_t bytes, wk_host_memory *kind);
    wk_copier *upload, *download;
    wk_copier *start_upload, *start_download; /* these do not wait, if the host's memory is pinned */
    wk_copier *copy;                          /* within the device, in stream order */

    /* A stream that never waits for the legacy stream, for work of the library's own. */
    wk_status (*stream_create)(wk_device *device, wk_stream *stream);
    void (*stream_destroy)(wk_device *device, wk_stream stream);
    wk_status (*synchronize)(wk_device *device, wk_stream stream);
    bool (*is_capturing)(wk_device *device, wk_stream stream);

    wk_status (*timer_create)(wk_device *device, void **timer);
    wk_status (*timer_start)(wk_device *device, void *timer, wk_stream stream);
    wk_status (*timer_end)(wk_device *device, void *timer, wk_stream stream);
    /* With these two, a stream or the host waits for the timer's latest end. */
    wk_status (*timer_await)(wk_device *device, void *timer, wk_stream stream);
    wk_status (*timer_read)(wk_device *device, void *timer, double *milliseconds);
    void (*timer_destroy)(wk_device *device, void *timer);

    /* Runs calls 0 to calls - 1 back to back, `rounds` times after a warm-up, and gives each round's time
     * for one call. A GPU replays them from a graph, so that the host's cost stays out of the figure. */
    wk_status (*time_calls)(wk_device *device, wk_stream stream, wk_timed_call *call, void *context,
                            int calls, int rounds, double *microseconds);

    /* A packed filter serves every family of the device. On a GPU it starts with wk_plain_filter(). */
    int64_t (*packed_filter_bytes)(const wk_device *device, const wk_problem *problem);
    wk_status (*pack_filter)(wk_device *device, const wk_problem *problem, const void *filter, void *packed,
                             wk_stream stream);

    /* The rest is NULL where nothing is compiled at run time. Different kernels load in parallel. */
    wk_status (*load_kernel)(wk_device *device, const wk_kernel_spec *spec);
    bool (*kernel_is_loaded)(wk_device *device, const wk_kernel_spec *spec); /* or adopted */
    wk_status (*check_compiler)(void);
    /* This thread's kernels are only being tried, or are so no longer. */
    void (*set_trying)(bool trying);
    /* Visits the kernels that were adopted, or used other than in trying. */
    wk_status (*visit_kernels)(wk_device *device, wk_kernel_visitor *visit, void *context);
    /* What the spec and the image point to lasts as long as the device. WK_ERR_UNSUPPORTED if the image
     * cannot run here. */
    wk_status (*adopt_kernel)(wk_device *device, const wk_kernel_spec *spec, const wk_kernel_image *image);
    const char *kernel_digest; /* of their source */
} wk_backend;

/* The first member of a back end's own device struct, which the back end allocates zeroed. */
struct wk_device {
    const wk_backend *backend;
    wk_device_info info;
    /* These belong to src/plan. */
    struct wk_plan_cache *plans;
    struct wk_remembered *_Atomic remembered;
    struct wk_held_record *_Atomic records;
    struct wk_bundle *_Atomic bundles;
};
