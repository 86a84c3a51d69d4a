/* Finds a module's kernels by name, and asks the driver about them. */
#include "cuda/launcher/image.h"
#include "cuda/launcher/includes.h"
#include "cuda/launcher/module.h"
#include "cuda/launcher/names.h"

#include <limits.h>
#include <stdlib.h>

static wk_status out_of_memory(const wk_module *module)
{
    return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory for the kernels of %s", module->file);
}

/* ---- The list -------------------------------------------------------------------------------------- */

static wk_status add_kernel(wk_module *module, const char *symbol)
{
    for (const wk_kernel *known = module->kernels; known; known = known->next)
        if (strcmp(known->symbol, symbol) == 0)
            return WK_OK;
    const size_t bytes = strlen(symbol) + 1;
    wk_kernel *kernel = calloc(1, sizeof *kernel + bytes), **place = &module->kernels;
    const char *name = kernel ? wk_name_of_symbol(symbol) : NULL;
    if (!name) {
        free(kernel);
        return out_of_memory(module);
    }
    while (*place && strcmp((*place)->info.name, name) < 0)
        place = &(*place)->next;
    kernel->next = *place;
    kernel->device = module->device;
    kernel->info = (wk_kernel_info){sizeof kernel->info, name, memcpy(kernel->symbol, symbol, bytes),
                                    .parameter_count = -1};
    *place = kernel;
    return WK_OK;
}

static wk_status add_functions(wk_module *module, CUfunction *functions, unsigned count)
{
    WK_TRY(WK_CU(cuModuleEnumerateFunctions, functions, count, module->handle));
    for (unsigned i = 0; i < count; i++) {
        const char *symbol = NULL;
        WK_TRY(WK_CU(cuFuncGetName, &symbol, functions[i]));
        WK_TRY(add_kernel(module, symbol));
    }
    return WK_OK;
}

wk_status wk_module_list_kernels(wk_module *module)
{
    unsigned count = 0;
    WK_EACH_STRING (string, &module->instances) {
        string += strlen(string) + 1;
        WK_TRY(add_kernel(module, string));
    }
    if (wk_driver.has_newer_functions)
        WK_TRY(WK_CU(cuModuleGetFunctionCount, &count, module->handle));
    if (count == 0)
        return WK_OK;
    CUfunction *functions = calloc(count, sizeof(CUfunction));
    const wk_status status = functions ? add_functions(module, functions, count) : out_of_memory(module);
    free((void *)functions);
    return status;
}

/* An older driver can only be asked whether a symbol is there. */
static wk_status add_if_symbol(wk_module *module, const char *name)
{
    CUfunction function = NULL;
    const CUresult result = wk_driver.cuModuleGetFunction(&function, module->handle, name);
    if (result == CUDA_ERROR_NOT_FOUND)
        return WK_OK;
    WK_TRY(wk_driver_check("cuModuleGetFunction", result));
    return add_kernel(module, name);
}

/* ---- Choosing -------------------------------------------------------------------------------------- */

static const char *resolve_instance(const wk_module *module, const char *name)
{
    WK_EACH_STRING (string, &module->instances) {
        const bool is_named = strcmp(string, name) == 0;
        string += strlen(string) + 1;
        if (is_named)
            return string;
    }
    return name;
}

static int closeness(const wk_kernel *kernel, const char *name)
{
    if (!wk_driver.has_newer_functions) /* then the list is partial, and may lack a closer name */
        return name && strcmp(kernel->symbol, name) == 0;
    return !name || strcmp(kernel->symbol, name) == 0 ? INT_MAX : wk_name_closeness(kernel->info.name, name);
}

static wk_status refuse_name(const wk_module *module, const char *name, int best)
{
    wk_text list = {0};
    int unlisted = 0;
    for (const wk_kernel *kernel = module->kernels; kernel; kernel = kernel->next) {
        if (closeness(kernel, name) < best)
            continue;
        if (list.length + strlen(kernel->info.name) < WK_MESSAGE_BYTES / 2 || list.length == 0)
            wk_text_print(&list, "%s%s", list.length ? "; " : "", kernel->info.name);
        else
            unlisted++;
    }
    if (unlisted > 0)
        wk_text_print(&list, "; and %d more", unlisted);

    const char *names = list.out_of_memory ? "(no host memory for the list)"
                        : list.length      ? list.bytes
                                           : "none";
    if (best > 0)
        wk_set_error("the name \"%.200s\" fits several kernels of %s; give one of: %s", name ? name : "",
                     module->file, names);
    else if (!wk_driver.has_newer_functions)
        wk_set_error(
            "%s has no kernel with the symbol \"%.200s\", and a driver before CUDA 12.4 cannot list them; "
            "give a symbol as `cuobjdump -symbols` shows it, or name the kernel among the source's instances",
            module->file, name ? name : "");
    else
        wk_set_error("%s has no kernel \"%.200s\"%s; it has: %s", module->file, name ? name : "",
                     module->was_source ? " (a template's must be named among the instances)" : "", names);
    wk_text_free(&list);
    return WK_ERR_INVALID;
}

static wk_status choose(wk_module *module, const char *name, wk_kernel **chosen)
{
    int best = 0, rivals = 0;
    if (name)
        name = resolve_instance(module, name);
    if (name && !wk_driver.has_newer_functions)
        WK_TRY(add_if_symbol(module, name));
    for (wk_kernel *kernel = module->kernels; kernel; kernel = kernel->next) {
        const int own = closeness(kernel, name);
        if (own > best) {
            best = own;
            rivals = 0;
            *chosen = kernel;
        } else {
            rivals += own == best;
        }
    }
    return best > 0 && rivals == 0 ? WK_OK : refuse_name(module, name, best);
}

/* ---- Describing ------------------------------------------------------------------------------------ */

/* The driver has no count of them: it refuses the first index that is too high. */
static wk_status read_parameters(const wk_module *module, CUfunction function, wk_kernel_info *info)
{
    size_t offset = 0, sizes[WK_MAX_PARAMETERS + 1], count = 0;
    for (;; count++) {
        if (count > WK_MAX_PARAMETERS)
            return wk_fail(WK_ERR_UNSUPPORTED, "%s has more than %d parameters", info->name,
                           WK_MAX_PARAMETERS);
        const CUresult result = wk_driver.cuFuncGetParamInfo(function, count, &offset, &sizes[count]);
        if (result == CUDA_ERROR_INVALID_VALUE)
            break;
        WK_TRY(wk_driver_check("cuFuncGetParamInfo", result));
    }
    size_t *kept = calloc(count + 1, sizeof *kept);
    if (!kept)
        return out_of_memory(module);
    info->parameter_bytes = memcpy(kept, sizes, count * sizeof *kept);
    info->parameter_count = (int32_t)count;
    return WK_OK;
}

static wk_status describe(const wk_module *module, wk_kernel *kernel)
{
    wk_kernel_info *info = &kernel->info;
    CUfunction function = NULL;
    int static_bytes = 0, local_bytes = 0;
    WK_TRY(WK_CU(cuModuleGetFunction, &function, module->handle, kernel->symbol));
    WK_TRY(WK_CU(cuFuncGetAttribute, &info->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
    WK_TRY(WK_CU(cuFuncGetAttribute, &info->max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    WK_TRY(WK_CU(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    WK_TRY(WK_CU(cuFuncGetAttribute, &local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function));
    info->static_shared_bytes = static_bytes;
    info->local_bytes = local_bytes;
    info->max_dynamic_shared_bytes = module->device->info.shared_bytes_per_block - static_bytes;
    info->required_threads = wk_image_required_threads(&module->image, kernel->symbol);
    WK_TRY(WK_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 (int)info->max_dynamic_shared_bytes));
    if (wk_driver.has_newer_functions)
        WK_TRY(read_parameters(module, function, info));
    kernel->function = function;
    return WK_OK;
}

wk_status wk_module_get_kernel(wk_module *module, const char *name, const wk_kernel **kernel)
{
    wk_gpu_scope scope;
    wk_kernel *chosen = NULL;
    WK_TRY(wk_check_given("module", module));
    WK_TRY(wk_check_given("kernel", kernel));
    WK_TRY(wk_gpu_enter_relaxed(module->device, &scope));
    pthread_mutex_lock(&module->lock);
    wk_status status = choose(module, name, &chosen);
    if (status == WK_OK && !chosen->function)
        status = describe(module, chosen);
    pthread_mutex_unlock(&module->lock);
    WK_TRY(wk_gpu_leave(&scope, status));
    *kernel = chosen;
    return WK_OK;
}

wk_status wk_kernel_get_info(const wk_kernel *kernel, wk_kernel_info *info)
{
    WK_TRY(wk_check_given("kernel", kernel));
    return wk_write_struct("info", info, &kernel->info);
}
