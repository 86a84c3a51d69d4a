/* Modules and their functions. */
#include "core/arithmetic.h"
#include "driver/images.h"

#include <dlfcn.h>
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

static CUresult load(CUmodule *module, const void *image)
{
    if (!sim_is_image(image) && !sim_is_real_ptx(image))
        return sim_refuse(CUDA_ERROR_INVALID_IMAGE, "the image is not an ELF file, nor PTX");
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

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER(CONTEXT);
    return load(module, image);
}

/* Users' code comes this way. Nothing is translated, so the log that the options ask for stays empty. */
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, // NOLINT
                            void **values)
{
    ENTER(CONTEXT);
    if (count > 0 && (!options || !values))
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "there are %u options but no arrays of them", count);
    image = sim_image_for_chip(image, sim_current_chip()->capability);
    return image ? load(module, image)
                 : sim_refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the code is for other chips");
}

/* The module's function with this name, or any one if `name` is NULL, that a caller has asked for. */
static CUfunction find_function(CUmodule module, const char *name)
{
    for (sim_handle *handle = sim_handles(); handle; handle = handle->next) {
        CUfunction function = (CUfunction)handle;
        if (handle->kind == FUNCTION && function->module == module &&
            (!name || strcmp(function->traits.name, name) == 0))
            return function;
    }
    return NULL;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER(CONTEXT | RELEASES);
    TRY(sim_check(module, MODULE));
    sim_reach_all();
    while (find_function(module, NULL))
        sim_destroy(find_function(module, NULL));
    if (module->library)
        dlclose(module->library);
    sim_destroy(module);
    return sim_released();
}

static bool describe(CUmodule module, int index, sim_traits *traits)
{
    return module->library ? sim_describe_simulated(module->image, module->library, index, traits)
                           : sim_describe_real(module->image, index, traits);
}

static CUresult check_target(CUmodule module, const sim_kernel *kernel, const char *name)
{
    const int device = sim_current_chip()->capability;
    if (kernel->is_ptx ? kernel->target > device : kernel->target != device)
        return sim_refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "%s is built for sm_%d, and the device is sm_%d",
                          name, kernel->target, device);
    const char *twin = sim_twin_beyond_target(module->image, kernel);
    if (twin)
        return sim_report(sim_refuse(CUDA_ERROR_INVALID_IMAGE, "%s calls %s, which %s_%d does not have", name,
                                     twin, kernel->is_ptx ? "compute" : "sm", kernel->target));
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *function, CUmodule module, const sim_traits *traits)
{
    *function = find_function(module, traits->name);
    if (*function)
        return CUDA_SUCCESS;
    if (traits->kernel)
        TRY(check_target(module, traits->kernel, traits->name));

    CUfunction found = sim_create(FUNCTION, sizeof *found);
    if (!found)
        return sim_no_host_memory();
    found->module = module;
    found->traits = *traits;
    found->max_shared_bytes = SHARED_BYTES_WITHOUT_OPT_IN - traits->static_shared_bytes;
    *function = found;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER(CONTEXT);
    TRY(sim_check(module, MODULE));
    sim_traits traits;
    for (int i = 0; describe(module, i, &traits); i++)
        if (strcmp(traits.name, name) == 0)
            return get_function(function, module, &traits);
    return sim_refuse(CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name);
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule module)
{
    ENTER(CONTEXT);
    TRY(sim_check(module, MODULE));
    sim_traits traits;
    for (*count = 0; describe(module, (int)*count, &traits);)
        ++*count;
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned count, CUmodule module)
{
    ENTER(CONTEXT);
    TRY(sim_check(module, MODULE));
    sim_traits traits;
    for (int i = 0; i < (int)count && describe(module, i, &traits); i++)
        TRY(get_function(&functions[i], module, &traits));
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    *name = function->traits.name;
    return CUDA_SUCCESS;
}

/* The offsets are not modelled. */
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    if (index >= (size_t)function->traits.parameter_count || index >= SIM_MAX_PARAMETERS)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s has no parameter %zu", function->traits.name, index);
    *offset = 0;
    *bytes = function->traits.parameter_bytes[index];
    return CUDA_SUCCESS;
}

static int attribute_of(CUfunction function, CUfunction_attribute attribute)
{
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return function->traits.max_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        return function->traits.static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
        return function->traits.local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return function->traits.registers;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return function->max_shared_bytes;
    }
    return -1;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    *value = attribute_of(function, attribute);
    return *value >= 0 ? CUDA_SUCCESS
                       : sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model function attribute %d",
                                    attribute);
}

/* By threads, registers and shared memory, without the hardware's finer roundings. */
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    if (threads < 1)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "blocks of %d threads", threads);
    const sim_chip *chip = sim_current_chip();
    const int64_t lanes = wk_round_up(threads, 32),
                  registers = wk_round_up(wk_max(function->traits.registers, 1), 8);
    const int64_t shared = (int64_t)shared_bytes + function->traits.static_shared_bytes +
                           INT64_C(1024) * (chip->processor_shared_kib - chip->block_shared_kib);
    *blocks = (int)wk_min(wk_min(sim_resident_threads(chip) / lanes, 65536 / (lanes * registers)),
                          INT64_C(1024) * chip->processor_shared_kib / wk_max(shared, 1));
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator cannot set function attribute %d", attribute);
    const sim_chip *chip = sim_current_chip();
    if (value < 0 || value + function->traits.static_shared_bytes > chip->block_shared_kib << 10)
        return sim_report(sim_refuse(
            CUDA_ERROR_INVALID_VALUE, "%s: too much shared memory: %d bytes, and sm_%d gives a block %d",
            function->traits.name, value, chip->capability, chip->block_shared_kib << 10));
    function->max_shared_bytes = value;
    return CUDA_SUCCESS;
}
