/* Modules and their functions. */
#include "driver/images.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { SHARED_BYTES_WITHOUT_OPT_IN = 48 * 1024 };

struct CUmod_st {
    sim_handle handle;
    void *library;     /* NULL for what the real NVRTC made */
    sim_image image[]; /* a copy of the whole file */
};

static size_t unaligned_image_bytes(const void *image)
{
    if (sim_is_real_ptx(image))
        return strlen(image) + 1;
    sim_image header;
    memcpy(&header, image, sizeof header);
    return sim_image_bytes(&header);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(CONTEXT);
    if (!sim_is_image(image) && !sim_is_real_ptx(image))
        return sim_refuse(ERROR_INVALID_IMAGE, "the image is not an ELF file, nor PTX");
    const size_t bytes = unaligned_image_bytes(image);
    CUmodule loaded = sim_create(MODULE, sizeof *loaded + bytes);
    if (!loaded)
        return sim_no_host_memory();
    memcpy(loaded->image, image, bytes);

    CUresult result = CUDA_SUCCESS;
    if (sim_settings.dump_folder[0])
        result = sim_image_dump(loaded->image, sim_settings.dump_folder);
    if (!result && sim_is_image(image) && !sim_is_cubin(loaded->image))
        result = sim_image_open(loaded->image, &loaded->library);
    if (result)
        sim_destroy(loaded);
    else
        *module = loaded;
    return result;
}

/* The module's function with this name, or any one if `name` is NULL, that a caller has asked for. */
static CUfunction find_function(CUmodule module, const char *name)
{
    for (sim_handle *handle = sim_handles(); handle; handle = handle->next) {
        CUfunction function = (CUfunction)handle;
        if (handle->kind == FUNCTION && function->module == module &&
            (!name || strcmp(function->name, name) == 0))
            return function;
    }
    return NULL;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check(module, MODULE));
    while (find_function(module, NULL))
        sim_destroy(find_function(module, NULL));
    if (module->library)
        dlclose(module->library);
    sim_destroy(module);
    return sim_released();
}

/* -1 if there is no such kernel. PTX has no registers until a real driver translates it. */
static int count_registers(CUmodule module, const sim_kernel *kernel, const char *name)
{
    if (sim_is_real_ptx(module->image))
        return strstr((const char *)module->image, name) ? 0 : -1;
    return kernel ? sim_registers(kernel) : sim_cubin_registers(module->image, name);
}

static CUresult check_target(CUmodule module, const sim_kernel *kernel, const char *name)
{
    const int device = sim_current_chip()->capability;
    if (kernel->is_ptx ? kernel->target > device : kernel->target != device)
        return sim_refuse(ERROR_NO_BINARY_FOR_GPU, "%s is built for sm_%d, and the device is sm_%d", name,
                          kernel->target, device);
    const char *twin = sim_twin_beyond_target(module->image, kernel);
    if (twin)
        return sim_report(sim_refuse(ERROR_INVALID_IMAGE, "%s calls %s, which %s_%d does not have", name,
                                     twin, kernel->is_ptx ? "compute" : "sm", kernel->target));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER(CONTEXT);
    TRY(sim_check(module, MODULE));
    *function = find_function(module, name);
    if (*function)
        return CUDA_SUCCESS;

    const sim_kernel *kernel = module->library ? dlsym(module->library, name) : NULL;
    const int registers = count_registers(module, kernel, name);
    if (registers < 0)
        return sim_refuse(ERROR_NOT_FOUND, "the module has no kernel %s", name);
    if (kernel)
        TRY(check_target(module, kernel, name));

    CUfunction found = sim_create(FUNCTION, sizeof *found);
    if (!found)
        return sim_no_host_memory();
    found->module = module;
    snprintf(found->name, sizeof found->name, "%s", name);
    found->kernel = kernel;
    found->registers = registers;
    found->max_shared_bytes = SHARED_BYTES_WITHOUT_OPT_IN;
    *function = found;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        *value = 0; /* kernels have dynamic shared memory only */
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        *value = function->registers;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        *value = function->max_shared_bytes;
        return CUDA_SUCCESS;
    }
    return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model function attribute %d", attribute);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator cannot set function attribute %d", attribute);
    const sim_chip *chip = sim_current_chip();
    if (value < 0 || value > chip->block_shared_kib << 10)
        return sim_report(sim_refuse(CUDA_ERROR_INVALID_VALUE,
                                     "%s: too much shared memory: %d bytes, and sm_%d gives a block %d",
                                     function->name, value, chip->capability, chip->block_shared_kib << 10));
    function->max_shared_bytes = value;
    return CUDA_SUCCESS;
}
