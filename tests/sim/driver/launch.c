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
    const char *name = function->traits.name;
    const sim_kernel *kernel = function->traits.kernel;
    if (!kernel)
        return sim_refuse(
            ERROR_NOT_SUPPORTED,
            "%s is machine code, which the simulator cannot run; set WARPKNIT_NVRTC to its compiler", name);
    const u64 rows = (u64)config->gridDimY * config->gridDimZ, blocks = rows * config->gridDimX;
    const u64 threads = (u64)config->blockDimX * config->blockDimY * config->blockDimZ;
    if (!function->traits.is_users && (rows != 1 || threads != config->blockDimX))
        return sim_refuse(ERROR_NOT_SUPPORTED, "%s: a KERNEL has grids and blocks of one axis", name);
    if (blocks < 1 || blocks > INT32_MAX)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s: a grid of %llu blocks", name, blocks);
    if (threads < 1 || threads > (unsigned)kernel->threads || threads > SIM_MAX_THREADS)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s: blocks of %llu threads, and it is built for %d",
                          name, threads, kernel->threads);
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
                           .blocks = (int)blocks,
                           .threads = (int)threads,
                           .cluster_blocks = 1,
                           .shared_bytes = config->sharedMemBytes};
    return read_attributes(config, launch);
}

static void pack_args(const CUlaunchConfig *config, const sim_traits *traits, void **parameters, u8 *args)
{
    if (!traits->is_users) {
        memcpy(args, parameters[0], traits->kernel->args_bytes);
        return;
    }
    sim_user_args packed = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                            .block = {config->blockDimX, config->blockDimY, config->blockDimZ}};
    for (int i = 0; i < traits->parameter_count; i++)
        memcpy(packed.slots[i], parameters[i], traits->parameter_bytes[i]);
    memcpy(args, &packed, sizeof packed);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra)
{
    ENTER(CONTEXT);
    TRY(sim_check(function, FUNCTION));
    if ((!parameters && (!function->traits.is_users || function->traits.parameter_count > 0)) || extra)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator takes the parameter through kernelParams");
    launch_work work = {.function = function};
    const CUresult result = read_config(config, function, &work.launch);
    if (result)
        return sim_report(result);
    pack_args(config, &function->traits, parameters, work.args);
    return sim_enqueue(config->hStream, run, &work,
                       offsetof(launch_work, args) + function->traits.kernel->args_bytes);
}
