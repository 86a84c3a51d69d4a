/* Loads a user's code. */
#include "cuda/launcher/module.h"

#include "core/files.h"
#include "cuda/launcher/image.h"
#include "cuda/launcher/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static wk_status out_of_memory(void)
{
    return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for a module");
}

static wk_status read_file(const char *path, wk_text *code)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const bool was_read = file >= 0 && wk_read_file(file, code);
    const int reason = errno;
    if (file >= 0)
        close(file);
    return was_read ? WK_OK
                    : wk_fail(reason == ENOMEM ? WK_ERR_OUT_OF_MEMORY : WK_ERR_INVALID,
                              "%s cannot be read: %s", path, strerror(reason));
}

static wk_status read_code(const wk_module_desc *desc, wk_text *code)
{
    if (!desc->code)
        return read_file(desc->path, code);
    if (desc->code_bytes < -1)
        return wk_fail(WK_ERR_INVALID, "desc->code_bytes is %" PRId64 "; it must be a size, or -1 for text",
                       desc->code_bytes);
    wk_text_add(code, desc->code, desc->code_bytes < 0 ? strlen(desc->code) : (size_t)desc->code_bytes);
    return code->out_of_memory ? out_of_memory() : WK_OK;
}

/* Their symbols follow the image, so the last comes off first. */
static wk_status take_instances(wk_module *module, const char *const *names)
{
    wk_text *image = &module->image;
    for (int i = wk_count_strings(names) - 1; i >= 0; i--) {
        const char *zero = memrchr(image->bytes, '\0', image->length);
        wk_text_print(&module->instances, "%s%c%s%c", names[i], '\0', zero + 1, '\0');
        image->length = (size_t)(zero - image->bytes);
    }
    return module->instances.out_of_memory ? out_of_memory() : WK_OK;
}

static wk_status make_image(wk_module *module, const wk_module_desc *desc)
{
    WK_TRY(read_code(desc, &module->image));
    WK_TRY(wk_image_check(desc->path, &module->image, &module->was_source));
    if (!module->was_source && wk_count_strings(desc->defines) > 0)
        return wk_fail(WK_ERR_INVALID, "%s is compiled already, so it takes no defines", desc->path);
    if (!module->was_source)
        return WK_OK;

    wk_text source = module->image;
    module->image = (wk_text){0};
    const wk_status status =
        wk_compile_source(desc, source.bytes, module->device->info.compute_capability, &module->image);
    wk_text_free(&source);
    return status == WK_OK ? take_instances(module, desc->instances) : status;
}

static wk_status explain_refusal(const wk_module *module, CUresult result, const char *log)
{
    const wk_device_info *gpu = &module->device->info;
    const char *before_log = *log ? ":\n" : "";
    switch (result) {
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
        return wk_fail(WK_ERR_UNSUPPORTED, "%s holds no code that %s can run; build it for sm_%d%s%s",
                       module->file, gpu->name, gpu->compute_capability, before_log, log);
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return wk_fail(
            WK_ERR_MISSING,
            "the PTX of %s is too new for a driver for CUDA %d.%d; update that, or build a cubin for sm_%d",
            module->file, wk_driver.version / 1000, wk_driver.version % 1000 / 10, gpu->compute_capability);
    case CUDA_ERROR_INVALID_PTX:
        return wk_fail(WK_ERR_COMPILE, "the driver did not compile the PTX of %s%s%s", module->file,
                       before_log, log);
    default: {
        const wk_status status = wk_driver_check("cuModuleLoadDataEx", result);
        return wk_fail(result == CUDA_ERROR_INVALID_IMAGE ? WK_ERR_INVALID : status, "loading %s: %s%s%s",
                       module->file, wk_last_error(), before_log, log);
    }
    }
}

static wk_status load_image(wk_module *module)
{
    char log[WK_MESSAGE_BYTES] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)};
    CUmodule handle = NULL;
    const CUresult result = wk_driver.cuModuleLoadDataEx(&handle, module->image.bytes, 2, options, values);
    if (result != CUDA_SUCCESS)
        return explain_refusal(module, result, log);
    module->handle = handle;
    return wk_module_list_kernels(module);
}

static wk_status load(wk_module *module, const wk_module_desc *desc)
{
    wk_gpu_scope scope;
    module->file = strdup(desc->path);
    if (!module->file)
        return out_of_memory();
    WK_TRY(make_image(module, desc));
    WK_TRY(wk_gpu_enter_relaxed(module->device, &scope));
    return wk_gpu_leave(&scope, load_image(module));
}

wk_status wk_module_load(wk_device *device, const wk_module_desc *desc, wk_module **module)
{
    wk_module_desc known = WK_MODULE_DESC_INIT;
    WK_TRY(wk_check_given("device", device));
    WK_TRY(wk_check_given("module", module));
    WK_TRY(wk_read_struct("desc", desc, &known));
    if (!known.path && !known.code)
        return wk_fail(WK_ERR_INVALID, "desc->path and desc->code are both NULL; one must give the code");
    if (!known.path)
        known.path = "code.cu";
    if (!device->info.is_gpu)
        return wk_fail(WK_ERR_UNSUPPORTED, "%s needs a GPU, and the device is %s", known.path,
                       device->info.name);
    WK_TRY(wk_driver_load()); /* a forked child must not enter NVRTC, whose locks it may have inherited */

    wk_module *made = calloc(1, sizeof *made);
    if (!made)
        return out_of_memory();
    made->device = device;
    pthread_mutex_init(&made->lock, NULL);
    const wk_status status = load(made, &known);
    if (status == WK_OK)
        *module = made;
    else
        wk_module_destroy(made);
    return status;
}

void wk_module_destroy(wk_module *module)
{
    if (!module)
        return;
    if (module->handle)
        WK_GPU_RELEASE(module->device, cuModuleUnload, module->handle);
    for (wk_kernel *kernel = module->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        free((void *)kernel->info.name);
        free((void *)kernel->info.parameter_bytes);
        free(kernel);
    }
    pthread_mutex_destroy(&module->lock);
    wk_text_free(&module->instances);
    wk_text_free(&module->image);
    free(module->file);
    free(module);
}
