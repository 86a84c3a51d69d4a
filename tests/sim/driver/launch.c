/* Checks a launch as the driver would, and hands it to the engine. */
#include "driver/standin.h"

#include <string.h>

enum { MAX_ARGS_BYTES = 4096 };

typedef struct {
    CUfunction function;
    sim_launch launch;
    u8 args[MAX_ARGS_BYTES];
} launch_work;

static CUresult run(const void *data)
{
    const launch_work *work = data;
    TRY(sim_check(work->function, FUNCTION)); /* a graph may have outlived the module */
    sim_launch launch = work->launch;
    launch.args = work->args;
    launch.seed = sim_settings.seed;
    char report[SIM_REPORT_BYTES];
    const sim_fault fault = sim_run(&launch, report);
    return fault ? sim_report(sim_refuse((int)fault, "%s", report)) : CUDA_SUCCESS;
}

static CUresult read_attributes(const CUlaunchConfig *config, sim_launch *launch)
{
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch->overlap = attribute->value.programmaticStreamSerializationAllowed != 0;
        else if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
                 attribute->value.clusterDim.y == 1 && attribute->value.clusterDim.z == 1)
            launch->cluster_blocks = (int)attribute->value.clusterDim.x;
        else
            return sim_refuse(ERROR_NOT_SUPPORTED,
                              "%s: the simulator does not model launch attribute %d as given", launch->name,
                              attribute->id);
    }
    if ((launch->overlap || launch->cluster_blocks != 1) && sim_current_chip()->capability < 90)
        return sim_refuse(ERROR_NOT_SUPPORTED, "%s: clusters and overlap need sm_90", launch->name);
    if (launch->cluster_blocks < 1 || launch->cluster_blocks > SIM_MAX_CLUSTER ||
        launch->blocks % launch->cluster_blocks != 0)
        return sim_refuse(ERROR_INVALID_CLUSTER_SIZE,
                          "%s: clusters of %d in a grid of %d; they must divide it and have 1 to %d blocks",
                          launch->name, launch->cluster_blocks, launch->blocks, SIM_MAX_CLUSTER);
    return CUDA_SUCCESS;
}

static CUresult read_config(const CUlaunchConfig *config, CUfunction function, sim_launch *launch)
{
    const char *name = function->name;
    const sim_kernel *kernel = function->kernel;
    if (!kernel)
        return sim_refuse(
            ERROR_NOT_SUPPORTED,
            "%s is machine code, which the simulator cannot run; set WARPKNIT_NVRTC to its compiler", name);
    if (config->gridDimY != 1 || config->gridDimZ != 1 || config->blockDimY != 1 || config->blockDimZ != 1)
        return sim_refuse(ERROR_NOT_SUPPORTED, "%s: the simulator models grids and blocks of one axis", name);
    if (config->gridDimX < 1 || config->gridDimX > INT32_MAX)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s: a grid of %u blocks", name, config->gridDimX);
    if (config->blockDimX < 1 || config->blockDimX > (unsigned)kernel->threads ||
        config->blockDimX > SIM_MAX_THREADS)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s: blocks of %u threads, and it is built for %d", name,
                          config->blockDimX, kernel->threads);
    if (config->sharedMemBytes > (unsigned)function->max_shared_bytes)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE,
                          "%s: too much shared memory: %u bytes, and its limit is %d", name,
                          config->sharedMemBytes, function->max_shared_bytes);
    if (kernel->args_bytes > MAX_ARGS_BYTES)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s: a parameter of %u bytes, and the limit is %d", name,
                          kernel->args_bytes, MAX_ARGS_BYTES);

    *launch = (sim_launch){.kernel = kernel,
                           .name = name,
                           .owner = sim_context(),
                           .blocks = (int)config->gridDimX,
                           .threads = (int)config->blockDimX,
                           .cluster_blocks = 1,
                           .shared_bytes = config->sharedMemBytes};
    return read_attributes(config, launch);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    if (!parameters || extra)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator takes the parameter through kernelParams");
    launch_work work = {.function = function};
    const CUresult result = read_config(config, function, &work.launch);
    if (result)
        return sim_report(result);
    memcpy(work.args, parameters[0], function->kernel->args_bytes);
    return sim_enqueue(config->hStream, run, &work,
                       offsetof(launch_work, args) + function->kernel->args_bytes);
}
