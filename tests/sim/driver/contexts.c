/* Devices, their primary contexts, and each thread's stack of current contexts. */
#include "driver/standin.h"

#include <stdio.h>

enum { MAX_DEPTH = 64 };

static struct CUctx_st contexts[SIM_MAX_DEVICES];
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

CUcontext sim_context(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

const sim_chip *sim_current_chip(void)
{
    return sim_settings.chips[sim_context() - contexts];
}

int sim_resident_threads(const sim_chip *chip)
{
    const int capability = chip->capability;
    if (capability == 75)
        return 1024;
    return capability == 80 || (capability >= 90 && capability < 110) ? 2048 : 1536;
}

int sim_context_holds(void)
{
    return contexts[0].holds + contexts[1].holds;
}

static CUresult check_device(CUdevice device)
{
    if (device < 0 || device >= sim_settings.devices)
        return sim_refuse(ERROR_INVALID_DEVICE, "there is no device %d among %d", device,
                          sim_settings.devices);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    ENTER(NOTHING);
    if (flags != 0)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the flags are %u; they must be 0", flags);
    if (sim_settings.devices == 0)
        return sim_refuse(CUDA_ERROR_NO_DEVICE, "WARPKNIT_SIM_DEVICES is 0");
    sim_settings.initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    ENTER(NOTHING);
    *version = 2000000000; /* no older than the NVRTC stand-in, whose version is a hash */
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(INIT);
    *count = sim_settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(INIT);
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    ENTER(INIT);
    TRY(check_device(device));
    snprintf(name, (size_t)size, "Simulated sm_%d", sim_settings.chips[device]->capability);
    return CUDA_SUCCESS;
}

static int attribute_of(const sim_chip *chip, CUdevice_attribute attribute)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return SIM_MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return sim_resident_threads(chip);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return sim_settings.processors;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
        /* In proportion, or the tuner would rotate through hundreds of buffers. */
        return (int)(((int64_t)chip->cache_mib << 20) * sim_settings.processors / 132);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return chip->capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return chip->capability % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
        return chip->processor_shared_kib << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return chip->block_shared_kib << 10;
    }
    return -1;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER(INIT);
    TRY(check_device(device));
    *value = attribute_of(sim_settings.chips[device], attribute);
    if (*value < 0)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model device attribute %d", attribute);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    ENTER(INIT);
    TRY(check_device(device));
    *bytes = SIM_MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER(INIT);
    TRY(check_device(device));
    contexts[device].holds++;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

/* The last release frees nothing, so that a test can count what was left behind. */
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    ENTER(INIT | RELEASES);
    TRY(check_device(device));
    if (contexts[device].holds == 0)
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "the primary context of device %d is not retained",
                          device);
    contexts[device].holds--;
    return sim_released();
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER(INIT);
    *context = sim_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    ENTER(INIT);
    if (context != &contexts[0] && context != &contexts[1])
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%p is not a context", (void *)context);
    if (depth == MAX_DEPTH)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%d contexts were pushed and not popped", depth);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    ENTER(INIT | RELEASES);
    if (depth == 0)
        return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context)
        *context = sim_context();
    depth--;
    return sim_released();
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER(CONTEXT);
    *device = (CUdevice)(sim_context() - contexts);
    return CUDA_SUCCESS;
}
