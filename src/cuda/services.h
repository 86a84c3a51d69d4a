/* The functions of the CUDA wk_backend that live outside device.c. core/device.h says what they do. */
#pragma once

#include "core/device.h"

/* kernel.c */
wk_status wk_cuda_load_kernel(wk_device *device, const wk_kernel_spec *spec);
bool wk_cuda_kernel_is_loaded(wk_device *device, const wk_kernel_spec *spec);
void wk_cuda_set_trying(bool trying);
wk_status wk_cuda_visit_kernels(wk_device *device, wk_kernel_visitor *visit, void *context);
wk_status wk_cuda_adopt_kernel(wk_device *device, const wk_kernel_spec *spec, const wk_kernel_image *image);
void wk_cuda_unload_kernels(wk_device *device);

/* memory.c */
wk_status wk_cuda_allocate(wk_device *device, int64_t bytes, void **memory);
void wk_cuda_release(wk_device *device, void *memory);
wk_status wk_cuda_allocate_in_stream(wk_device *device, int64_t bytes, wk_stream stream, void **memory);
void wk_cuda_release_in_stream(wk_device *device, void *memory, wk_stream stream);
wk_status wk_cuda_allocate_pinned(wk_device *device, int64_t bytes, void **memory);
void wk_cuda_release_pinned(wk_device *device, void *memory);
wk_status wk_cuda_classify(wk_device *device, const void *memory, int64_t bytes, wk_host_memory *kind);
wk_copier wk_cuda_upload, wk_cuda_download, wk_cuda_start_upload, wk_cuda_start_download, wk_cuda_copy;

/* timing.c */
wk_status wk_cuda_timer_create(wk_device *device, void **timer);
wk_status wk_cuda_timer_start(wk_device *device, void *timer, wk_stream stream);
wk_status wk_cuda_timer_end(wk_device *device, void *timer, wk_stream stream);
wk_status wk_cuda_timer_await(wk_device *device, void *timer, wk_stream stream);
wk_status wk_cuda_timer_read(wk_device *device, void *timer, double *milliseconds);
void wk_cuda_timer_destroy(wk_device *device, void *timer);
wk_status wk_cuda_time_calls(wk_device *device, wk_stream stream, wk_timed_call *call, void *context,
                             int calls, int rounds, double *microseconds);
