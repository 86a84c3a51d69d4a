/* A device's kernels are a hash table that is read without a lock. An entry is added before its kernel is
 * compiled and stays until the device closes, so the entry's own lock decides who compiles it. */
#include "cuda/kernel.h"

#include "core/hash.h"
#include "cuda/compile.h"
#include "cuda/context.h"
#include "cuda/nvrtc.h"
#include "cuda/services.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct wk_cuda_kernel {
    wk_device *device;
    CUfunction function;
    CUmodule module;
    int registers;
    atomic_bool loaded; /* the fields above may be read once this is seen to be set */
    wk_kernel_image image;
    atomic_bool adopted; /* likewise for the image, which is a bundle's */
    atomic_bool used;    /* by more than the tuner */
    pthread_mutex_t loading;
    wk_cuda_kernel *next;
    wk_kernel_spec spec;
    char expression[]; /* the spec's, since the caller's does not last */
};

static _Thread_local bool is_trying;

/* The names of the constants are left out: for one kernel they hardly vary, and they are most of the bytes.
 */
static wk_cuda_kernel *_Atomic *bucket_of(wk_device *device, const wk_kernel_spec *spec)
{
    uint64_t hash = wk_hash(0, spec->name, strlen(spec->name));
    for (int i = 0; i < WK_MAX_DEFINES && spec->defines[i].name; i++)
        hash = wk_hash_word(hash, (uint32_t)spec->defines[i].value);
    return &wk_gpu_of(device)->kernels[hash % WK_KERNEL_BUCKETS];
}

static bool same_text(const char *a, const char *b)
{
    return a == b || (a && b && strcmp(a, b) == 0);
}

static bool has_spec(const wk_cuda_kernel *kernel, const wk_kernel_spec *b)
{
    const wk_kernel_spec *a = &kernel->spec;
    const int own = kernel->device->info.compute_capability;
    for (int i = 0; i < WK_MAX_DEFINES && (a->defines[i].name || b->defines[i].name); i++)
        if (a->defines[i].value != b->defines[i].value || !same_text(a->defines[i].name, b->defines[i].name))
            return false;
    return same_text(a->name, b->name) && same_text(a->expression, b->expression) &&
           wk_spec_target(a, own) == wk_spec_target(b, own);
}

static wk_cuda_kernel *find(wk_cuda_kernel *chain, const wk_kernel_spec *spec)
{
    while (chain && !has_spec(chain, spec))
        chain = chain->next;
    return chain;
}

static wk_cuda_kernel *new_entry(wk_device *device, const wk_kernel_spec *spec)
{
    const size_t expression_bytes = spec->expression ? strlen(spec->expression) + 1 : 0;
    wk_cuda_kernel *kernel = malloc(sizeof *kernel + expression_bytes);
    if (!kernel)
        return NULL;
    *kernel = (wk_cuda_kernel){.device = device, .spec = *spec};
    if (spec->expression)
        kernel->spec.expression = memcpy(kernel->expression, spec->expression, expression_bytes);
    pthread_mutex_init(&kernel->loading, NULL);
    return kernel;
}

static void free_entry(wk_cuda_kernel *kernel)
{
    pthread_mutex_destroy(&kernel->loading);
    free(kernel);
}

static wk_cuda_kernel *find_or_add(wk_device *device, const wk_kernel_spec *spec)
{
    wk_cuda_kernel *_Atomic *bucket = bucket_of(device, spec);
    wk_cuda_kernel *chain = *bucket, *found = find(chain, spec);
    wk_cuda_kernel *added = found ? NULL : new_entry(device, spec);
    if (!added)
        return found;

    added->next = chain;
    while (!atomic_compare_exchange_weak(bucket, &added->next, added)) {
        found = find(added->next, spec);
        if (found) {
            free_entry(added);
            return found;
        }
    }
    return added;
}

static wk_status load_image(const void *image, CUmodule *module)
{
    const CUresult result = wk_driver.cuModuleLoadData(module, image);
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return wk_fail(WK_ERR_MISSING,
                       "kernels for an older architecture go through PTX, and that of %s is too new for "
                       "this driver; update the driver, or set WARPKNIT_NVRTC to NVRTC %d.%d or earlier",
                       wk_nvrtc.path ? wk_nvrtc.path : "the bundle", wk_driver.version / 1000,
                       wk_driver.version % 1000 / 10);
    return wk_driver_check("cuModuleLoadData", result);
}

static wk_status load_module(wk_cuda_kernel *kernel, const void *image)
{
    char entry_point[128];
    (void)snprintf(entry_point, sizeof entry_point, "wk_%s", kernel->spec.name);
    if (!kernel->module) /* an earlier attempt may have come this far */
        WK_TRY(load_image(image, &kernel->module));
    WK_TRY(WK_CU(cuModuleGetFunction, &kernel->function, kernel->module, entry_point));

    int static_bytes = 0;
    WK_TRY(WK_CU(cuFuncGetAttribute, &kernel->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel->function));
    WK_TRY(WK_CU(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel->function));
    return WK_CU(cuFuncSetAttribute, kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 (int)kernel->device->info.shared_bytes_per_block - static_bytes);
}

/* A bundle's image is copied, since the driver needs it aligned. */
static wk_status fetch_image(const wk_cuda_kernel *kernel, wk_text *image)
{
    const char *name = kernel->spec.name;
    if (kernel->adopted) {
        wk_text_add(image, kernel->image.bytes, kernel->image.length);
        return image->out_of_memory
                   ? wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for the kernel wk_%s", name)
                   : WK_OK;
    }
    if (kernel->device->bundles && wk_nvrtc_load() != WK_OK)
        return wk_fail(WK_ERR_MISSING, "no bundle has this form of wk_%s; so it needs NVRTC, but %s", name,
                       wk_last_error());
    return wk_cuda_compile(&kernel->spec, kernel->device->info.compute_capability, image);
}

static wk_status load(wk_cuda_kernel *kernel)
{
    wk_text image = {0};
    wk_gpu_scope scope;
    wk_status status = fetch_image(kernel, &image);
    if (status == WK_OK)
        status = wk_gpu_enter_relaxed(kernel->device, &scope);
    if (status == WK_OK)
        status = wk_gpu_leave(&scope, load_module(kernel, image.bytes));
    wk_text_free(&image);
    kernel->loaded = status == WK_OK;
    return status;
}

/* Fails in a forked child, where the lock may belong to a thread that is not there. */
static wk_status lock_entry(wk_cuda_kernel *entry)
{
    WK_TRY(wk_driver_load());
    pthread_mutex_lock(&entry->loading);
    return WK_OK;
}

static wk_status find_and_load(wk_device *device, const wk_kernel_spec *spec, wk_cuda_kernel **kernel)
{
    wk_cuda_kernel *entry = find_or_add(device, spec);
    if (!entry)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for the kernel wk_%s", spec->name);
    if (!entry->loaded) {
        WK_TRY(lock_entry(entry));
        const wk_status status = entry->loaded ? WK_OK : load(entry);
        pthread_mutex_unlock(&entry->loading);
        WK_TRY(status);
    }
    *kernel = entry;
    return WK_OK;
}

wk_status wk_cuda_kernel_get(wk_device *device, const wk_kernel_spec *spec, const wk_cuda_kernel **kernel)
{
    wk_cuda_kernel *entry = NULL;
    WK_TRY(find_and_load(device, spec, &entry));
    if (!entry->used && !is_trying)
        entry->used = true;
    *kernel = entry;
    return WK_OK;
}

wk_status wk_cuda_load_kernel(wk_device *device, const wk_kernel_spec *spec)
{
    wk_cuda_kernel *kernel = NULL;
    return find_and_load(device, spec, &kernel);
}

bool wk_cuda_kernel_is_loaded(wk_device *device, const wk_kernel_spec *spec)
{
    const wk_cuda_kernel *kernel = find(*bucket_of(device, spec), spec);
    return kernel && (kernel->loaded || kernel->adopted);
}

void wk_cuda_set_trying(bool trying)
{
    is_trying = trying;
}

/* Images are not kept, so they come from the disk cache again. */
static wk_status visit_kernel(const wk_cuda_kernel *kernel, wk_kernel_visitor *visit, void *context)
{
    if (kernel->adopted) {
        visit(context, &kernel->spec, &kernel->image);
        return WK_OK;
    }
    wk_text image = {0};
    const wk_status status = fetch_image(kernel, &image);
    if (status == WK_OK)
        visit(context, &kernel->spec, &(wk_kernel_image){image.bytes, image.length, wk_nvrtc.version});
    wk_text_free(&image);
    return status;
}

wk_status wk_cuda_visit_kernels(wk_device *device, wk_kernel_visitor *visit, void *context)
{
    for (int i = 0; i < WK_KERNEL_BUCKETS; i++)
        for (const wk_cuda_kernel *kernel = wk_gpu_of(device)->kernels[i]; kernel; kernel = kernel->next)
            if (kernel->used || kernel->adopted)
                WK_TRY(visit_kernel(kernel, visit, context));
    return WK_OK;
}

wk_status wk_cuda_adopt_kernel(wk_device *device, const wk_kernel_spec *spec, const wk_kernel_image *image)
{
    if (image->compiler / 1000 > wk_driver.version / 1000)
        return wk_fail(WK_ERR_UNSUPPORTED, "its kernels are from NVRTC %d, and the driver is for CUDA %d",
                       image->compiler / 1000, wk_driver.version / 1000);
    wk_cuda_kernel *entry = find_or_add(device, spec);
    if (!entry)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for the kernel wk_%s", spec->name);
    WK_TRY(lock_entry(entry));
    if (!entry->adopted)
        entry->image = *image;
    entry->adopted = true;
    pthread_mutex_unlock(&entry->loading);
    return WK_OK;
}

void wk_cuda_unload_kernels(wk_device *device)
{
    for (int i = 0; i < WK_KERNEL_BUCKETS; i++)
        for (wk_cuda_kernel *kernel = wk_gpu_of(device)->kernels[i], *next; kernel; kernel = next) {
            next = kernel->next;
            if (kernel->module)
                WK_GPU_RELEASE(device, cuModuleUnload, kernel->module);
            free_entry(kernel);
        }
}

int wk_cuda_kernel_registers(const wk_cuda_kernel *kernel)
{
    return kernel->registers;
}

wk_status wk_cuda_launch(const wk_cuda_kernel *kernel, const wk_launch_shape *shape, const void *args,
                         wk_stream stream)
{
    if (shape->blocks > INT32_MAX)
        return wk_fail(WK_ERR_UNSUPPORTED, "wk_%s would need %" PRId64 " blocks, and a GPU takes 2^31 - 1",
                       kernel->spec.name, shape->blocks);
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {
        (unsigned)shape->blocks, 1, 1, shape->threads, 1, 1, shape->shared_bytes, stream, attributes, 0};
    if (shape->cluster_blocks > 1)
        attributes[config.numAttrs++] = (CUlaunchAttribute){
            .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {shape->cluster_blocks, 1, 1}};
    if (shape->overlap)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};

    void *parameters[] = {(void *)args};
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(kernel->device, &scope));
    const wk_status status =
        wk_gpu_leave(&scope, WK_CU(cuLaunchKernelEx, &config, kernel->function, parameters, NULL));
    if (status != WK_OK)
        wk_set_error("launching wk_%s with %u blocks of %u threads and %u bytes of shared memory: %s",
                     kernel->spec.name, config.gridDimX, shape->threads, shape->shared_bytes,
                     wk_last_error());
    return status;
}
